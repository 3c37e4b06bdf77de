"""Analyses in brief: the verdict and the first suspect, for listings and for each run's row."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import ColumnElement, Connection, Select, case, delete, func, insert, or_, select

from probeboard.analysis.registry import ANALYSES, COMPARISON
from probeboard.analysis.results import Outcome, Result, Verdict
from probeboard.store import jobs, schema
from probeboard.store.jobs import JobKind, JobStatus
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import analyses, briefs
from probeboard.store.search import contains, contains_path, has_every_word
from probeboard.store.unmasked_results import masked_result

FINDINGS = (Verdict.DIVERGED, Verdict.OVERFLOW, Verdict.FAILED)
PASSES = (Verdict.IDENTICAL, Verdict.NOISE, Verdict.CLEAN)

_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True, kw_only=True)
class AnalysisBrief(jobs.JobState):
    """Of any kind. `run` is a comparison's target, and the result has only its first suspect."""

    id: int
    kind: str
    path: str  # of its page, and below `/api/v1` of the whole of it
    run: int
    run_name: str
    golden: int | None
    golden_name: str | None
    result: Result | None
    outcomes: list[Outcome]


@dataclass(frozen=True)
class AnalysisFilter:
    run: int | None = None  # in any role
    project: str | None = None  # this and the next are the target's
    tag: str | None = None
    search: str | None = None
    verdict: Verdict | None = None
    module: str | None = None  # of any suspect
    checks: bool = False  # whether to list an automatic check that has found nothing


_TARGET, _GOLDEN = map(schema.runs.alias, ("target", "golden"))
QUERY = (
    select(
        *analyses.c["id", "kind", "target_id", "golden_id"],
        *jobs.STATE_COLUMNS,
        briefs.c.excerpt,
        *(one.c.name.label(f"{one.name}_name") for one in (_TARGET, _GOLDEN)),
    )
    .join_from(analyses, schema.jobs)
    .join(_TARGET, _TARGET.c.id == analyses.c.target_id)
    .outerjoin(_GOLDEN, _GOLDEN.c.id == analyses.c.golden_id)
    .outerjoin(briefs)
)

_HAS_FINDING = briefs.c.verdict.in_([verdict.value for verdict in FINDINGS])
# A pass hides no finding, and a comparison says more than a check that needs no golden run.
_PRECEDENCE = (
    case((_HAS_FINDING, 0), else_=1),
    case((analyses.c.kind == COMPARISON.name, 0), else_=1),
    case((briefs.c.verdict.in_([verdict.value for verdict in PASSES]), 1), else_=0),
    analyses.c.id,
)


def save(connection: Connection, analysis: int, result: Mapping[str, Any]) -> None:
    suspects = result["suspects"]
    excerpt = {"suspects": suspects[:1], "outcomes": result.get("outcomes", [])}
    forget(connection, analysis)
    new = insert(briefs).values(
        analysis_id=analysis,
        verdict=result["verdict"].value,
        modules="\n".join(one["module"] or one["call"] for one in suspects),
        excerpt={**excerpt, "verdict": result["verdict"], "coded_warnings": []},
    )
    connection.execute(new)


def forget(connection: Connection, analysis: int) -> None:
    connection.execute(delete(briefs).filter_by(analysis_id=analysis))


def page(connection: Connection, window: Window, wanted: AnalysisFilter) -> Page[AnalysisBrief]:
    """Newest first."""

    def has_word(word: str) -> ColumnElement[bool]:
        return _says(word) | is_named(_TARGET, word)

    query = QUERY.where(has_every_word(wanted.search, has_word))
    if wanted.run is not None:
        query = query.where(reads(wanted.run))
    if wanted.project:
        query = query.where(_TARGET.c.project == wanted.project)
    if wanted.tag:
        query = query.where(has_tag(_TARGET, schema.tags.c.tag == wanted.tag))
    if wanted.verdict:
        query = query.where(briefs.c.verdict == wanted.verdict.value)
    if wanted.module:
        query = query.where(contains_path(briefs.c.modules, wanted.module))
    if not wanted.checks:
        query = query.where((schema.jobs.c.kind != JobKind.CHECK.value) | _HAS_FINDING)
    return fetch_page(connection, query, [analyses.c.id], window, view, descending=True)


def answers(connection: Connection, runs: Collection[int]) -> dict[int, list[AnalysisBrief]]:
    """By run: its latest analysis of each kind. The first of them gives the run its verdict."""
    found = defaultdict(list)
    query = QUERY.where(analyses.c.target_id.in_(runs), _is_latest()).order_by(*_PRECEDENCE)
    for row in connection.execute(query):
        found[row.target_id].append(view(row))
    return found


def has_verdict(verdict: Verdict) -> ColumnElement[bool]:
    """This and the next two are conditions on `runs`."""
    first = _answers_of_run(briefs.c.verdict).order_by(*_PRECEDENCE).limit(1)
    return first.scalar_subquery() == verdict.value


def has_suspect(module: str) -> ColumnElement[bool]:
    return _answers_of_run(analyses.c.id).where(contains_path(briefs.c.modules, module)).exists()


def has_answer_with(word: str) -> ColumnElement[bool]:
    return _answers_of_run(analyses.c.id).where(_says(word)).exists()


def is_named(run: Any, word: str) -> ColumnElement[bool]:
    """`run` is the runs table, or an alias of it."""
    in_a_tag = has_tag(run, contains(schema.tags.c.tag, word))
    return contains(run.c.name, word) | contains(run.c.project, word) | in_a_tag


def has_tag(run: Any, wanted: ColumnElement[bool]) -> ColumnElement[bool]:
    return select(schema.tags.c.id).where(schema.tags.c.run_id == run.c.id, wanted).exists()


def reads(run: int) -> ColumnElement[bool]:
    return or_(*(column == run for column in analyses.c["target_id", "golden_id", "baseline_id"]))


def view(row: Any) -> AnalysisBrief:
    excerpt = row.excerpt and masked_result(row.excerpt)
    return AnalysisBrief(
        **jobs.JobState.fields_of(row),
        id=row.id,
        kind=row.kind,
        path=f"/{ANALYSES[row.kind].collection}/{row.id}",
        run=row.target_id,
        run_name=row.target_name,
        golden=row.golden_id,
        golden_name=row.golden_name,
        result=_adapter(Result).validate_python(excerpt) if excerpt else None,
        outcomes=_adapter(list[Outcome]).validate_python(excerpt["outcomes"]) if excerpt else [],
    )


def _says(word: str) -> ColumnElement[bool]:
    in_names = contains(briefs.c.modules, word) | contains(_GOLDEN.c.name, word)
    return in_names | (briefs.c.verdict == word.lower())


@cache  # an alias is slow to build, and every look at a run needs this
def _is_latest() -> ColumnElement[bool]:
    """Of its kind and target. One that was cancelled does not count."""
    other, job = analyses.alias("other"), schema.jobs.alias("other_job")
    latest = (
        select(func.max(other.c.id))
        .join_from(other, job, job.c.id == other.c.job_id)
        .where(other.c.target_id == analyses.c.target_id, other.c.kind == analyses.c.kind)
        .where(job.c.status != JobStatus.CANCELLED.value)
    )
    return analyses.c.id == latest.scalar_subquery()


def _answers_of_run(column: ColumnElement[Any]) -> Select[Any]:
    return (
        select(column)
        .select_from(analyses.outerjoin(briefs))
        .outerjoin(_GOLDEN, _GOLDEN.c.id == analyses.c.golden_id)
        .where(analyses.c.target_id == schema.runs.c.id, _is_latest())
    )
