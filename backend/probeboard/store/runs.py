"""The runs table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from probeboard.store import jobs
from probeboard.store.errors import ConflictError, NotFoundError
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import jobs as jobs_table
from probeboard.store.schema import runs, snapshots
from probeboard.trace import Content, Dump


@dataclass(frozen=True, kw_only=True)
class Run(jobs.JobState):
    id: int
    name: str
    format: str | None
    framework: str | None
    content: list[Content]
    steps: int
    ranks: int
    values: int
    warnings: list[str]


class Origin(NamedTuple):
    label: str
    path: Path | None  # None if its files lie in the data folder


def _over_snapshots(aggregate: Any, name: str) -> Any:
    return select(aggregate).where(snapshots.c.run_id == runs.c.id).scalar_subquery().label(name)


_QUERY = select(
    runs,
    *jobs.STATE_COLUMNS,
    _over_snapshots(func.count(snapshots.c.step.distinct()), "steps"),
    _over_snapshots(func.count(snapshots.c.rank.distinct()), "ranks"),
    _over_snapshots(func.sum(snapshots.c.slot_count), "slots"),
).join(jobs_table)


def create(
    connection: Connection, name: str, label: str, path: Path | None, upload: str | None
) -> int:
    new = insert(runs).values(
        job_id=jobs.create(connection, jobs.JobKind.IMPORT),
        name=name,
        label=label,
        path=path and str(path),
        upload_id=upload,
        content=[],
        warnings=[],
    )
    run: int = connection.execute(new.returning(runs.c.id)).scalar_one()
    return run


def get(connection: Connection, run: int) -> Run:
    return _view(_row(connection, run))


def page(connection: Connection, window: Window, search: str | None = None) -> Page[Run]:
    """Newest first."""
    query = _QUERY.where(runs.c.name.icontains(search, autoescape=True)) if search else _QUERY
    return fetch_page(connection, query, [runs.c.id], window, _view, descending=True)


def origin(connection: Connection, run: int) -> Origin:
    """Raises ConflictError if the run's import failed or was cancelled."""
    row = _row(connection, run)
    if row.status not in (*jobs.ACTIVE, jobs.JobStatus.DONE):
        raise ConflictError(f"Run {run} ({row.name}) holds no data: {row.error or row.status}")
    return Origin(row.label, Path(row.path) if row.path else None)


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


def rename(connection: Connection, run: int, name: str) -> None:
    connection.execute(update(runs).where(runs.c.id == run).values(name=name))


def describe(connection: Connection, run: int, dump: Dump, warnings: list[str]) -> None:
    content = sorted(content.value for content in dump.content)
    connection.execute(
        update(runs)
        .where(runs.c.id == run)
        .values(format=dump.format, framework=dump.framework, content=content, warnings=warnings)
    )


def _row(connection: Connection, run: int) -> Any:
    row = connection.execute(_QUERY.where(runs.c.id == run)).first()
    if row is None:
        raise NotFoundError(f"There is no run {run}.")
    return row


def _view(row: Any) -> Run:
    return Run(
        **jobs.JobState.fields_of(row),
        id=row.id,
        name=row.name,
        format=row.format,
        framework=row.framework,
        content=[Content(value) for value in row.content],
        steps=row.steps,
        ranks=row.ranks,
        values=row.slots or 0,
        warnings=row.warnings,
    )
