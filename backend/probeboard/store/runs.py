"""The runs table."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, delete, func, insert, select, update

from probeboard.analysis.registry import COMPARISON, RUN_ANALYSES
from probeboard.analysis.results import Verdict
from probeboard.core import messages
from probeboard.core.masking import mask_environment, mask_message
from probeboard.core.warnings import Warn
from probeboard.store import briefs, jobs
from probeboard.store.database import insert_row
from probeboard.store.errors import ConflictError, NotFoundError
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import analyses, notes, runs, snapshots, tags
from probeboard.store.schema import jobs as jobs_table
from probeboard.store.schema.trace_tables import is_recorded
from probeboard.store.search import has_every_word
from probeboard.trace import Content, Dump

DEFAULT_PROJECT = "default"

_TAG_SEPARATOR = "\n"  # no tag holds one


@dataclass(frozen=True, kw_only=True)
class Run(jobs.JobState):
    id: int
    name: str
    live: bool  # a collector is still sending steps
    growing: bool  # it began as a live run, so later uploads can add to it
    project: str
    pinned: bool  # as its project's golden run
    tags: list[str]
    format: str | None
    framework: str | None
    content: list[Content]
    steps: int
    ranks: int
    values: int
    disk_bytes: int  # of its files in the data folder
    environment: dict[str, Any]
    analyses: list[str]  # the kinds that suit it
    warnings: list[str]
    commit: str | None  # of the code that was run
    answers: list[briefs.AnalysisBrief]  # its latest of each kind. The first has its verdict


@dataclass(frozen=True)
class RunFilter:
    search: str | None = None  # each word in the name, the project, a tag or an answer
    project: str | None = None
    tag: str | None = None
    verdict: Verdict | None = None
    module: str | None = None  # of any suspect among its answers


@dataclass(frozen=True)
class Dependents:
    """What goes when a run is deleted."""

    pin: bool
    comparisons: int
    other_analyses: int
    notes: int


class Origin(NamedTuple):
    label: str
    path: Path | None  # None if its files lie in the data folder
    is_live: bool


def _over_snapshots(aggregate: Any, name: str) -> Any:
    return (
        select(aggregate)
        .where(snapshots.c.run_id == runs.c.id, is_recorded)
        .scalar_subquery()
        .label(name)
    )


_QUERY = select(
    runs,
    *jobs.STATE_COLUMNS,
    jobs_table.c.grown_at,
    _over_snapshots(func.count(snapshots.c.step.distinct()), "steps"),
    _over_snapshots(func.count(snapshots.c.rank.distinct()), "ranks"),
    _over_snapshots(func.sum(snapshots.c.slot_count), "slots"),
    select(func.aggregate_strings(tags.c.tag, _TAG_SEPARATOR))
    .where(tags.c.run_id == runs.c.id)
    .scalar_subquery()
    .label("tags"),
).join(jobs_table)


def create(
    connection: Connection,
    name: str,
    label: str,
    path: Path | None,
    upload: str | None,
    project: str | None = None,
) -> int:
    new = insert(runs).values(
        job_id=jobs.create(connection, jobs.JobKind.IMPORT),
        name=name,
        label=label,
        path=path and str(path),
        upload_id=upload,
        project=project or DEFAULT_PROJECT,
        pinned=False,
        disk_bytes=0,
        content=[],
        environment={},
        warnings=[],
    )
    return insert_row(connection, new)


def get(connection: Connection, run: int) -> Run:
    return _view(_row(connection, run), briefs.answers(connection, [run])[run])


def page(connection: Connection, window: Window, wanted: RunFilter | None = None) -> Page[Run]:
    """Newest first."""

    def has_word(word: str) -> ColumnElement[bool]:
        return briefs.is_named(runs, word) | briefs.has_answer_with(word)

    wanted = wanted or RunFilter()
    query = _QUERY.where(has_every_word(wanted.search, has_word))
    if wanted.project:
        query = query.where(runs.c.project == wanted.project)
    if wanted.tag:
        query = query.where(briefs.has_tag(runs, tags.c.tag == wanted.tag))
    if wanted.verdict:
        query = query.where(briefs.has_verdict(wanted.verdict))
    if wanted.module:
        query = query.where(briefs.has_suspect(wanted.module))
    rows = fetch_page(connection, query, [runs.c.id], window, lambda row: row, descending=True)
    answers = briefs.answers(connection, [row.id for row in rows.items])
    return Page([_view(row, answers[row.id]) for row in rows.items], rows.next_cursor)


def pinned_in(connection: Connection, project: str) -> int | None:
    run: int | None = connection.scalar(select(runs.c.id).filter_by(project=project, pinned=True))
    return run


def dependents(connection: Connection, run: int) -> Dependents:
    kinds = connection.scalars(select(analyses.c.kind).where(briefs.reads(run))).all()
    comparisons = kinds.count(COMPARISON.name)
    noted = connection.execute(select(func.count(notes.c.id)).filter_by(run_id=run)).scalar_one()
    return Dependents(_row(connection, run).pinned, comparisons, len(kinds) - comparisons, noted)


def holds_no_data(connection: Connection, run: int) -> bool:
    """Whether its import failed or was cancelled, and left nothing. False for an unknown run."""
    ended = jobs_table.c.status.in_((jobs.JobStatus.FAILED.value, jobs.JobStatus.CANCELLED.value))
    query = select(runs.c.id).join(jobs_table).where(ended, jobs_table.c.grown_at.is_(None))
    return connection.scalar(query.where(runs.c.id == run)) is not None


def origin(connection: Connection, run: int) -> Origin:
    """Raises ConflictError if the run's import failed or was cancelled."""
    row = _row(connection, run)
    if row.status not in (*jobs.ACTIVE, jobs.JobStatus.DONE):
        raise ConflictError(f"Run {run} ({row.name}) holds no data: {row.error or row.status}")
    return Origin(row.label, Path(row.path) if row.path else None, jobs.is_live(row))


def job_of(connection: Connection, run: int) -> int:
    return int(_row(connection, run).job_id)


def of_job(connection: Connection, job: int) -> int:
    run: int | None = connection.scalar(select(runs.c.id).where(runs.c.job_id == job))
    if run is None:
        raise NotFoundError("The run was deleted.")
    return run


def of_upload(connection: Connection, upload: str) -> int | None:
    run: int | None = connection.scalar(select(runs.c.id).where(runs.c.upload_id == upload))
    return run


def uploaded_as(connection: Connection, name: str, project: str | None) -> list[int]:
    """Those that do not grow, newest first."""
    query = select(runs.c.id).filter_by(name=name, project=project or DEFAULT_PROJECT)
    query = query.join(jobs_table).where(runs.c.path.is_(None), jobs_table.c.grown_at.is_(None))
    return list(connection.scalars(query.order_by(runs.c.id.desc())))


def set_upload(connection: Connection, run: int, upload: str) -> None:
    connection.execute(update(runs).where(runs.c.id == run).values(upload_id=upload))


def with_files(connection: Connection) -> set[int]:
    """The runs that should have files in the data folder."""
    has_data = jobs_table.c.status.in_((*jobs.ACTIVE, jobs.JobStatus.DONE.value))
    kept = runs.c.path.is_(None) & (has_data | jobs_table.c.grown_at.is_not(None))
    return set(connection.scalars(select(runs.c.id).join(jobs_table).where(kept)))


def rename(connection: Connection, run: int, name: str) -> None:
    connection.execute(update(runs).where(runs.c.id == run).values(name=name))


def set_tags(connection: Connection, run: int, given: Iterable[str]) -> None:
    connection.execute(delete(tags).filter_by(run_id=run))
    for tag in set(given):
        connection.execute(insert(tags).values(run_id=run, tag=tag))


def describe(
    connection: Connection, run: int, dump: Dump, warnings: list[str], disk_bytes: int = 0
) -> None:
    described = update(runs).values(
        format=dump.format,
        framework=dump.framework,
        content=sorted(content.value for content in dump.content),
        environment=dict(dump.environment),
        warnings=[*map(messages.to_json, warnings)],
        disk_bytes=disk_bytes,
    )
    connection.execute(described.where(runs.c.id == run))


def tells_of_a_lost_step(warning: str) -> bool:
    """Of a live run. The first release stored only the text."""
    if isinstance(warning, messages.Message):
        return warning.code == Warn.STEP_LEFT_OUT.code
    return warning.endswith("Its step is left out.")


def _row(connection: Connection, run: int) -> Any:
    row = connection.execute(_QUERY.where(runs.c.id == run)).first()
    if row is None:
        raise NotFoundError(f"There is no run {run}.")
    return row


def _warning(stored: Any) -> str:
    """The first release stored only the text, unmasked."""
    return mask_message(stored) if isinstance(stored, str) else messages.from_json(stored)


def _view(row: Any, answers: list[briefs.AnalysisBrief]) -> Run:
    environment = mask_environment(row.environment)
    return Run(
        **jobs.JobState.fields_of(row),
        id=row.id,
        name=row.name,
        live=jobs.is_live(row),
        growing=row.grown_at is not None,
        project=row.project,
        pinned=row.pinned,
        tags=sorted(row.tags.split(_TAG_SEPARATOR)) if row.tags else [],
        format=row.format,
        framework=row.framework,
        content=[Content(value) for value in row.content],
        steps=row.steps,
        ranks=row.ranks,
        values=row.slots or 0,
        disk_bytes=row.disk_bytes,
        environment=environment,
        analyses=[name for name, one in RUN_ANALYSES.items() if one.suits(row.format, row.ranks)],
        warnings=[*map(_warning, row.warnings)],
        commit=environment.get("code.commit"),
        answers=answers,
    )
