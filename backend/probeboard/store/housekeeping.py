"""Tidies up after time and crashes. The files of a run that nobody deleted are never removed."""

import logging
import time
from contextlib import suppress

from sqlalchemy import Connection, func, select

from probeboard.store import jobs, runs, schema
from probeboard.store.errors import NotFoundError
from probeboard.store.jobs import JobStatus
from probeboard.store.store import Store

_DOWNLOAD_SECONDS = 24 * 3600

_log = logging.getLogger(__name__)


def sweep(store: Store) -> None:
    store.files.scratch.sweep()
    store.files.parsed.sweep()
    store.intake.uploads.sweep()
    for path in store.files.downloads.iterdir():
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - _DOWNLOAD_SECONDS:
                path.unlink()
    with store.database.reading() as connection:
        strays = store.files.runs() - runs.with_files(connection)
    if strays and not store.files.is_backing_up():
        # A new run has its folder before its row. Alone, no such transaction is under way.
        with store.database.writing(alone=True) as connection:
            for run in strays - runs.with_files(connection):
                store.files.vacate(run)
    store.files.reserve.hold()


def finish_live_runs(store: Store) -> None:
    """Queue a last round for a run whose script was killed, or whose files the database lags."""
    with store.database.reading() as connection:
        if not _unfinished_imports(store, connection):
            return
    with store.database.writing(alone=True) as connection:
        for job, has_grown in _unfinished_imports(store, connection).items():
            jobs.grow(connection, job, live=False, has_grown=has_grown)


def expire(store: Store, days: float) -> None:
    """Delete the runs to which nothing has been added for that long, but no pinned one."""
    changed_at = func.coalesce(schema.jobs.c.grown_at, schema.jobs.c.created_at)
    query = (
        select(schema.runs.c.id)
        .join(schema.jobs)
        .where(changed_at < time.time() - days * 86400, schema.jobs.c.status.not_in(jobs.ACTIVE))
        .where(schema.jobs.c.live_until < time.time(), ~schema.runs.c.pinned)
    )
    with store.database.reading() as connection:
        expired = list(connection.scalars(query))
    for run in expired:
        with suppress(NotFoundError):  # another server was quicker
            store.delete_run(run)
            _log.info("Deleted a run past its retention", extra={"run": run})


def _unfinished_imports(store: Store, connection: Connection) -> dict[int, bool]:
    """Each with whether its run has more files than the database knows of."""
    job = schema.jobs.c
    ended = select(*schema.runs.c["id", "job_id", "disk_bytes"]).join(schema.jobs)
    ended = ended.where(job.grown_at.is_not(None), job.status == JobStatus.DONE.value)
    lagging = [
        run.job_id
        for run in connection.execute(ended.where(job.live_until < time.time()))
        if store.files.size(run.id) > run.disk_bytes
    ]
    return dict.fromkeys(jobs.gone_silent(connection), False) | dict.fromkeys(lagging, True)
