"""Removes what nobody needs: runs past their retention, and files that a crash left."""

import logging
import time
from contextlib import suppress

from sqlalchemy import Connection, func, select

from probeboard.store import jobs, schema
from probeboard.store.errors import NotFoundError
from probeboard.store.jobs import JobStatus
from probeboard.store.store import Store

_log = logging.getLogger(__name__)


def sweep(store: Store) -> None:
    store.files.scratch.sweep()
    store.files.parsed.sweep()
    store.intake.uploads.sweep()
    with store.database.reading() as connection:
        suspects = store.files.runs() - _runs_with_files(connection)
    if not suspects:
        return
    # A new run has its folder before its row. Alone, no such transaction is under way.
    with store.database.writing(alone=True) as connection:
        for run in suspects - _runs_with_files(connection):
            store.files.remove(run)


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


def _runs_with_files(connection: Connection) -> set[int]:
    has_data = schema.jobs.c.status.in_((*jobs.ACTIVE, JobStatus.DONE.value))
    kept = has_data | schema.runs.c.upload_id.is_not(None)
    return set(connection.scalars(select(schema.runs.c.id).join(schema.jobs).where(kept)))
