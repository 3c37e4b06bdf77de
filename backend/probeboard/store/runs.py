"""The runs table."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, delete, exists, func, insert, select, update

from probeboard.analysis.registry import RUN_ANALYSES
from probeboard.core import messages
from probeboard.core.masking import mask_environment, mask_message
from probeboard.core.warnings import Warn
from probeboard.store import jobs
from probeboard.store.database import insert_row
from probeboard.store.errors import ConflictError, NotFoundError
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import jobs as jobs_table
from probeboard.store.schema import runs, snapshots, tags
from probeboard.store.schema.trace_tables import is_recorded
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


@dataclass(frozen=True)
class RunFilter:
    search: str | None = None  # in the name, the project or a tag
    project: str | None = None
    tag: str | None = None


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
    return _view(_row(connection, run))


def page(connection: Connection, window: Window, wanted: RunFilter | None = None) -> Page[Run]:
    """Newest first."""
    query, wanted = _QUERY, wanted or RunFilter()
    has_tag = exists().where(tags.c.run_id == runs.c.id)
    if wanted.search:
        in_name, in_project, in_tag = (
            column.icontains(wanted.search, autoescape=True)
            for column in (runs.c.name, runs.c.project, tags.c.tag)
        )
        query = query.where(in_name | in_project | has_tag.where(in_tag))
    if wanted.project:
        query = query.where(runs.c.project == wanted.project)
    if wanted.tag:
        query = query.where(has_tag.where(tags.c.tag == wanted.tag))
    return fetch_page(connection, query, [runs.c.id], window, _view, descending=True)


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


def _view(row: Any) -> Run:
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
        environment=mask_environment(row.environment),
        analyses=[name for name, one in RUN_ANALYSES.items() if one.suits(row.format, row.ranks)],
        warnings=[*map(_warning, row.warnings)],
    )
