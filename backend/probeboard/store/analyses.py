"""Comparisons and overflow analyses, with their results."""

from dataclasses import asdict, dataclass
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import Connection, Select, insert, or_, select, update

from probeboard.analysis.results import ComparisonResult, OverflowResult, Result
from probeboard.store import jobs, runs, schema
from probeboard.store.errors import NotFoundError
from probeboard.store.jobs import JobKind
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import analyses

_COMPARISON_RESULT = TypeAdapter(ComparisonResult)
_OVERFLOW_RESULT = TypeAdapter(OverflowResult)
_NOUNS = {JobKind.COMPARISON: "comparison", JobKind.OVERFLOW: "overflow analysis"}


@dataclass(frozen=True, kw_only=True)
class Comparison(jobs.JobState):
    id: int
    target: int
    target_name: str
    golden: int
    golden_name: str
    result: ComparisonResult | None


@dataclass(frozen=True, kw_only=True)
class OverflowAnalysis(jobs.JobState):
    id: int
    run: int
    run_name: str
    result: OverflowResult | None


def create(connection: Connection, kind: JobKind, target: int, golden: int | None = None) -> int:
    for run in (target,) if golden is None else (target, golden):
        runs.origin(connection, run)  # refuses a run that does not exist or has no data
    job = jobs.create(connection, kind)
    new = insert(analyses).values(job_id=job, target_id=target, golden_id=golden)
    analysis: int = connection.execute(new.returning(analyses.c.id)).scalar_one()
    return analysis


def get_comparison(connection: Connection, analysis: int) -> Comparison:
    return _comparison(_row(connection, JobKind.COMPARISON, analysis))


def get_overflow(connection: Connection, analysis: int) -> OverflowAnalysis:
    return _overflow(_row(connection, JobKind.OVERFLOW, analysis))


def comparison_page(connection: Connection, window: Window, run: int | None) -> Page[Comparison]:
    query = _query(JobKind.COMPARISON, run)
    return fetch_page(connection, query, [analyses.c.id], window, _comparison, descending=True)


def overflow_page(
    connection: Connection, window: Window, run: int | None
) -> Page[OverflowAnalysis]:
    query = _query(JobKind.OVERFLOW, run)
    return fetch_page(connection, query, [analyses.c.id], window, _overflow, descending=True)


def job_of(connection: Connection, kind: JobKind, analysis: int) -> int:
    return int(_row(connection, kind, analysis).job_id)


def of_job(connection: Connection, job: int) -> tuple[int, list[int]]:
    """The analysis that a job makes, and the runs that it reads: the target, then any golden."""
    row = connection.execute(select(analyses).where(analyses.c.job_id == job)).first()
    if row is None:
        raise NotFoundError("The analysis was deleted.")
    return row.id, [run for run in (row.target_id, row.golden_id) if run is not None]


def jobs_reading(connection: Connection, run: int) -> list[int]:
    return list(connection.scalars(select(analyses.c.job_id).where(_reads(run))))


def save_result(connection: Connection, analysis: int, result: Result) -> None:
    connection.execute(update(analyses).filter_by(id=analysis).values(result=asdict(result)))


def _reads(run: int) -> Any:
    return or_(analyses.c.target_id == run, analyses.c.golden_id == run)


def _query(kind: JobKind, run: int | None = None) -> Select[Any]:
    target, golden = schema.runs.alias("target"), schema.runs.alias("golden")
    names = target.c.name.label("target_name"), golden.c.name.label("golden_name")
    query = (
        select(analyses, *jobs.STATE_COLUMNS, *names)
        .join(schema.jobs, schema.jobs.c.id == analyses.c.job_id)
        .join(target, target.c.id == analyses.c.target_id)
        .outerjoin(golden, golden.c.id == analyses.c.golden_id)
        .where(schema.jobs.c.kind == kind.value)
    )
    return query if run is None else query.where(_reads(run))


def _row(connection: Connection, kind: JobKind, analysis: int) -> Any:
    row = connection.execute(_query(kind).where(analyses.c.id == analysis)).first()
    if row is None:
        raise NotFoundError(f"There is no {_NOUNS[kind]} {analysis}.")
    return row


def _comparison(row: Any) -> Comparison:
    return Comparison(
        **jobs.JobState.fields_of(row),
        id=row.id,
        target=row.target_id,
        target_name=row.target_name,
        golden=row.golden_id,
        golden_name=row.golden_name,
        result=row.result and _COMPARISON_RESULT.validate_python(row.result),
    )


def _overflow(row: Any) -> OverflowAnalysis:
    return OverflowAnalysis(
        **jobs.JobState.fields_of(row),
        id=row.id,
        run=row.target_id,
        run_name=row.target_name,
        result=row.result and _OVERFLOW_RESULT.validate_python(row.result),
    )
