"""Comparisons and the analyses of single runs, with their results."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cache
from typing import Any, Generic, NamedTuple, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import Connection, Select, insert, null, select, update

from probeboard.analysis.elements import TensorResult
from probeboard.analysis.registry import ANALYSES, RunKind
from probeboard.analysis.results import ComparisonResult, Result, Statement
from probeboard.analysis.rules import Rule
from probeboard.store import briefs, jobs, project_rules, runs, schema
from probeboard.store.database import insert_row
from probeboard.store.errors import ConflictError, NotFoundError
from probeboard.store.jobs import JobKind
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.pairings import delete_pairings
from probeboard.store.schema import analyses
from probeboard.store.unmasked_results import masked_result

COMPARISON = "comparison"  # each kind is a name in `ANALYSES`

_Result = TypeVar("_Result", bound=Result)
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True, kw_only=True)
class Comparison(jobs.JobState):
    id: int
    target: int
    target_name: str
    golden: int
    golden_name: str
    baseline: int | None
    baseline_name: str | None
    monitored: bool  # if so, it has curves rather than calls
    project: str  # the target's
    project_rules: list[Rule]  # as they were when it was started
    headline: Statement | None  # the verdict in a sentence
    result: TensorResult | ComparisonResult | None


@dataclass(frozen=True, kw_only=True)
class Analysis(jobs.JobState, Generic[_Result]):
    id: int
    run: int
    run_name: str
    headline: Statement | None  # the verdict in a sentence
    result: _Result | None


class Inputs(NamedTuple):
    id: int
    kind: str
    target: int
    golden: int | None
    baseline: int | None
    options: dict[str, Any]


def create(
    connection: Connection,
    kind: str,
    target: int,
    golden: int | None = None,
    baseline: int | None = None,
    options: dict[str, Any] | None = None,
    *,
    is_automatic: bool = False,
) -> int:
    """A comparison keeps its project's rules as they are now, unless `options` has its own."""
    for run in {target, golden, baseline}:
        if run is not None:
            runs.origin(connection, run)  # refuses a run that does not exist or has no data
    job, options = JobKind.CHECK if is_automatic else JobKind.ANALYSIS, options or {}
    if kind == COMPARISON:
        job, of_target = JobKind.COMPARISON, runs.get(connection, target)
        if RunKind.of(of_target.format) is not RunKind.MONITORED:
            options = {
                project_rules.OPTION: project_rules.stored(connection, of_target.project)
            } | options
    new = insert(analyses).values(
        job_id=jobs.create(connection, job),
        kind=ANALYSES[kind].name,
        target_id=target,
        golden_id=golden,
        baseline_id=baseline,
        options=options,
    )
    return insert_row(connection, new)


def get(connection: Connection, kind: str, analysis: int) -> Any:
    """A `Comparison`, or an `Analysis` with the result of its kind."""
    return _view(_row(connection, kind, analysis))


def finished_comparison(connection: Connection, analysis: int) -> Inputs:
    row = _row(connection, COMPARISON, analysis)
    if row.result is None:
        raise ConflictError(f"Comparison {analysis} is {row.status}, so it has no result.")
    return _inputs(row)


def page(connection: Connection, kind: str, window: Window, run: int | None) -> Page[Any]:
    """Newest first."""
    query = _query(run).where(analyses.c.kind == kind)
    return fetch_page(connection, query, [analyses.c.id], window, _view, descending=True)


def inputs(connection: Connection, kind: str, analysis: int) -> Inputs:
    return _inputs(_row(connection, kind, analysis))


def job_of(connection: Connection, kind: str, analysis: int) -> int:
    return int(_row(connection, kind, analysis).job_id)


def of_job(connection: Connection, job: int) -> Inputs:
    row = connection.execute(select(analyses).where(analyses.c.job_id == job)).first()
    if row is None:
        raise NotFoundError("The analysis was deleted.")
    return _inputs(row)


def jobs_reading(connection: Connection, run: int) -> list[int]:
    return list(connection.scalars(select(analyses.c.job_id).where(briefs.reads(run))))


def restart(connection: Connection, job: int) -> None:
    """Drop what an analysis had stored, and queue it again."""
    analysis = of_job(connection, job).id
    delete_pairings(connection, analysis)
    briefs.forget(connection, analysis)
    connection.execute(update(analyses).filter_by(job_id=job).values(result=null()))
    jobs.restart(connection, job)


def save_result(connection: Connection, analysis: int, result: Result) -> None:
    stored = asdict(result)
    connection.execute(update(analyses).filter_by(id=analysis).values(result=stored))
    briefs.save(connection, analysis, stored)


_TARGET, _GOLDEN, _BASELINE = map(schema.runs.alias, ("target", "golden", "baseline"))


def _query(run: int | None = None) -> Select[Any]:
    names = (one.c.name.label(f"{one.name}_name") for one in (_TARGET, _GOLDEN, _BASELINE))
    query = (
        select(analyses, *jobs.STATE_COLUMNS, *names, *_TARGET.c["format", "project"])
        .join(schema.jobs, schema.jobs.c.id == analyses.c.job_id)
        .join(_TARGET, _TARGET.c.id == analyses.c.target_id)
        .outerjoin(_GOLDEN, _GOLDEN.c.id == analyses.c.golden_id)
        .outerjoin(_BASELINE, _BASELINE.c.id == analyses.c.baseline_id)
    )
    return query if run is None else query.where(briefs.reads(run))


def _row(connection: Connection, kind: str, analysis: int) -> Any:
    query = _query().where(analyses.c.kind == kind, analyses.c.id == analysis)
    row = connection.execute(query).first()
    if row is None:
        noun = ANALYSES[kind].noun
        raise NotFoundError(f"There is no {noun} {analysis}.")
    return row


def _inputs(row: Any) -> Inputs:
    return Inputs(row.id, row.kind, row.target_id, row.golden_id, row.baseline_id, row.options)


def _view(row: Any) -> Any:
    if row.kind == COMPARISON:
        return _comparison(row)
    return Analysis(**_fields(row), run=row.target_id, run_name=row.target_name)


def _fields(row: Any) -> dict[str, Any]:
    kind = ANALYSES[row.kind].result
    result = row.result and _adapter(kind).validate_python(masked_result(row.result))
    headline = result and Statement.of(result.headline)
    return {**jobs.JobState.fields_of(row), "id": row.id, "headline": headline, "result": result}


def _comparison(row: Any) -> Comparison:
    return Comparison(
        **_fields(row),
        target=row.target_id,
        target_name=row.target_name,
        golden=row.golden_id,
        golden_name=row.golden_name,
        baseline=row.baseline_id,
        baseline_name=row.baseline_name,
        monitored=RunKind.of(row.format) is RunKind.MONITORED,
        project=row.project,
        project_rules=project_rules.of_options(row.options),
    )
