"""The jobs table. `done`, `failed` and `cancelled` are final, until a job's input grows."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timezone
from enum import Enum
from typing import Any, NamedTuple, TypedDict

from sqlalchemy import (
    ColumnElement,
    Connection,
    case,
    delete,
    exists,
    func,
    insert,
    or_,
    select,
    update,
)
from sqlalchemy.exc import IntegrityError

from probeboard.store.database import Database, insert_row
from probeboard.store.schema import analyses, jobs, runs, task_summaries


class JobKind(str, Enum):
    IMPORT = "import"
    COMPARISON = "comparison"
    ANALYSIS = "analysis"
    CHECK = "check"  # an analysis of a new run that nobody asked for


class JobStatus(str, Enum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (JobStatus.QUEUED.value, JobStatus.RUNNING.value)
STATE_COLUMNS = jobs.c["status", "error", "tasks_done", "tasks_total", "created_at", "live_until"]

_QUEUED = {"status": JobStatus.QUEUED.value, "lease_owner": None}
_STRAGGLE_SECONDS = 2.0
_CHECK_DELAY_SECONDS = 30.0
_LONG_JOB_SECONDS = 2.0
_LIVE_SECONDS = 100.0  # a collector that is heard from less often has died


@dataclass(frozen=True)
class Progress:
    done: int
    total: int  # 0 until the job has been planned


class _StateFields(TypedDict):
    status: JobStatus
    error: str | None
    progress: Progress
    created_at: datetime


@dataclass(frozen=True, kw_only=True)
class JobState:
    """What a run or an analysis shows of the job that makes it."""

    status: JobStatus
    error: str | None  # why it failed, or what it is waiting for
    progress: Progress
    created_at: datetime

    @staticmethod
    def fields_of(row: Any) -> _StateFields:
        return {
            "status": JobStatus(row.status),
            "error": row.error,
            "progress": Progress(row.tasks_done, row.tasks_total),
            "created_at": datetime.fromtimestamp(row.created_at, timezone.utc),
        }


def is_live(row: Any) -> bool:
    """Whether a collector is still sending steps to the run that this job imports."""
    return bool(row.live_until > time.time())


class Claim(NamedTuple):
    id: int
    kind: JobKind
    attempts: int  # this one included
    at: float


def create(connection: Connection, kind: JobKind) -> int:
    counters = {"tasks_done": 0, "tasks_total": 0, "attempts": 0, "lease_until": 0}
    new = insert(jobs).values(kind=kind.value, created_at=time.time(), **_QUEUED, **counters)
    return insert_row(connection, new)


def claim(
    database: Database, owner: str, seconds: float, held: Collection[int], *, retries: bool
) -> Claim | None:
    """Lease the job that has been free longest. Without `retries`, none that has died before."""
    now = time.time()
    is_free = jobs.c.status.in_(ACTIVE) & (jobs.c.lease_until < now)
    wanted = select(jobs.c.id).where(is_free, jobs.c.id.not_in(list(held)), ~_waits_for_import())
    wanted = wanted.where(~_gives_way(now))
    if not retries:
        wanted = wanted.where(jobs.c.attempts == 0)
    order = jobs.c.kind == JobKind.CHECK.value, jobs.c.lease_until, jobs.c.id
    with database.reading() as connection:
        job = connection.scalar(wanted.order_by(*order).limit(1))
    if job is None:
        return None
    lease = update(jobs).where(jobs.c.id == job, is_free)
    with database.writing() as connection:
        leased = connection.execute(
            lease.values(
                status=JobStatus.RUNNING.value,
                error=None,
                again=False,
                lease_owner=owner,
                lease_until=time.time() + seconds,
                attempts=jobs.c.attempts + 1,
            )
        )
        if not leased.rowcount:
            return None
        won = connection.execute(select(jobs.c.kind, jobs.c.attempts).filter_by(id=job)).one()
    return Claim(job, JobKind(won.kind), won.attempts, now)


def _gives_way(now: float) -> ColumnElement[bool]:
    """An automatic check waits a while for idle workers, so that it slows nobody's comparison.

    A comparison tends to follow an import, and a page a comparison. So a long one counts as busy
    for a third as long again as it took.
    """
    other = jobs.alias("other").c
    is_running = (other.status == JobStatus.RUNNING.value) & (other.lease_until > now)
    is_recent = (other.status == JobStatus.DONE.value) & (other.kind != JobKind.CHECK.value)
    took = other.lease_until - other.covered_at
    is_recent &= (took > _LONG_JOB_SECONDS) & (other.lease_until + took / 3 > now)
    is_new = jobs.c.created_at > now - _CHECK_DELAY_SECONDS
    return (jobs.c.kind == JobKind.CHECK.value) & is_new & exists().where(is_running | is_recent)


def _waits_for_import() -> ColumnElement[bool]:
    """An analysis waits for what had arrived when it was asked for, and for nothing later."""
    imports = jobs.alias("imports")
    inputs = (key.parent for key in analyses.foreign_keys if key.references(runs))
    return exists().where(
        analyses.c.job_id == jobs.c.id,
        or_(*(runs.c.id == column for column in inputs)),
        imports.c.id == runs.c.job_id,
        imports.c.status.in_(ACTIVE),
        imports.c.covered_at < jobs.c.created_at,
    )


def renew(connection: Connection, held: Collection[int], owner: str, seconds: float) -> None:
    ours = update(jobs).where(jobs.c.id.in_(held), jobs.c.lease_owner == owner)
    connection.execute(ours.values(lease_until=time.time() + seconds))


def release(
    connection: Connection,
    job: int,
    owner: str,
    *,
    excused: bool,
    pause: float = 0.0,
    note: str | None = None,
) -> None:
    """Put a job back in the queue. An excused attempt does not count against it."""
    ours = update(jobs).where(jobs.c.id == job, jobs.c.lease_owner == owner)
    attempts = jobs.c.attempts - int(excused)
    connection.execute(
        ours.values(**_QUEUED, lease_until=time.time() + pause, attempts=attempts, error=note)
    )


def is_held(connection: Connection, job: int, owner: str) -> bool:
    holder: str | None = connection.scalar(select(jobs.c.lease_owner).where(jobs.c.id == job))
    return holder == owner


def begin(connection: Connection, job: int, tasks: int) -> set[str]:
    """Note how many tasks there are, and return those that are already finished."""
    connection.execute(update(jobs).where(jobs.c.id == job).values(tasks_total=tasks))
    return set(connection.scalars(select(task_summaries.c.task).filter_by(job_id=job)))


def record_task(connection: Connection, job: int, task: str, summary: str) -> bool:
    """False, with nothing changed, if the task is already done or its job has ended."""
    if connection.scalar(select(jobs.c.status).where(jobs.c.id == job)) not in ACTIVE:
        return False
    try:
        with connection.begin_nested():
            new = insert(task_summaries).values(job_id=job, task=task, summary=summary)
            connection.execute(new)
    except IntegrityError:
        return False
    return True


def count_task(connection: Connection, job: int) -> None:
    """This locks the job's row, so it comes last in a task's transaction."""
    # A job that gets somewhere is not the kind that kills every worker.
    attempts = case((jobs.c.attempts > 1, 1), else_=jobs.c.attempts)
    progress = update(jobs).where(jobs.c.id == job)
    connection.execute(progress.values(tasks_done=jobs.c.tasks_done + 1, attempts=attempts))


def summaries(connection: Connection, job: int) -> dict[str, str]:
    query = select(*task_summaries.c["task", "summary"]).filter_by(job_id=job)
    return {row.task: row.summary for row in connection.execute(query)}


def complete(connection: Connection, job: Claim, owner: str, pause: float) -> bool:
    """False if the job is no longer the owner's. A growing run's import rests for `pause`."""
    ours = update(jobs).where(jobs.c.id == job.id, jobs.c.lease_owner == owner)
    completed = connection.execute(
        ours.values(
            status=case((jobs.c.again, JobStatus.QUEUED.value), else_=JobStatus.DONE.value),
            attempts=0,
            covered_at=job.at,
            lease_owner=None,
            lease_until=time.time() + pause,
        )
    ).rowcount
    if completed and not is_growing(connection, job.id):
        forget_tasks(connection, job.id)
    return completed > 0


def end(connection: Connection, job: int, status: JobStatus, error: str | None = None) -> bool:
    """Fail or cancel a job. False, with nothing changed, if it had already ended."""
    active = update(jobs).where(jobs.c.id == job, jobs.c.status.in_(ACTIVE))
    ended = active.values(status=status.value, error=error, lease_owner=None, lease_until=0)
    return connection.execute(ended).rowcount > 0


def grow(connection: Connection, job: int, *, live: bool, has_grown: bool = True) -> None:
    """Queue an import again, or have it run again if it is running."""
    this = update(jobs).where(jobs.c.id == job)
    grown_at = time.time() if has_grown else jobs.c.grown_at
    connection.execute(this.values(grown_at=grown_at, again=True))
    connection.execute(
        this.where(jobs.c.status.not_in(ACTIVE)).values(**_QUEUED, error=None, attempts=0)
    )
    if not live:  # the first rank has ended, so let the others' last steps into the same round
        ending = this.where(jobs.c.lease_owner.is_(None), jobs.c.live_until > time.time())
        connection.execute(ending.values(lease_until=time.time() + _STRAGGLE_SECONDS))
    set_live(connection, job, live)


def set_live(connection: Connection, job: int, live: bool) -> None:
    growing = update(jobs).where(jobs.c.id == job, jobs.c.grown_at.is_not(None))
    connection.execute(growing.values(live_until=time.time() + _LIVE_SECONDS if live else 0))


def gone_silent(connection: Connection) -> list[int]:
    """The imports of live runs whose collector died without ending them."""
    silent = (jobs.c.live_until > 0) & (jobs.c.live_until < time.time())
    return list(connection.scalars(select(jobs.c.id).where(silent)))


def is_growing(connection: Connection, job: int) -> bool:
    return connection.scalar(select(jobs.c.grown_at).where(jobs.c.id == job)) is not None


def restart(connection: Connection, job: int) -> None:
    """Queue a job to be done from its first task, unless it was cancelled."""
    forget_tasks(connection, job)
    wanted = update(jobs).where(jobs.c.id == job, jobs.c.status != JobStatus.CANCELLED.value)
    counters = {"tasks_done": 0, "attempts": 0, "lease_until": 0, "covered_at": 0}
    connection.execute(wanted.values(**_QUEUED, **counters, error=None))


def forget_tasks(connection: Connection, job: int) -> None:
    connection.execute(delete(task_summaries).filter_by(job_id=job))


def remove(connection: Connection, job: int) -> None:
    forget_tasks(connection, job)
    connection.execute(delete(jobs).where(jobs.c.id == job))


def count_active(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(jobs.c.status.in_(ACTIVE))).scalar_one()


def census(connection: Connection) -> list[tuple[str, str, int]]:
    """How many jobs there are of each kind and status."""
    groups = jobs.c.kind, jobs.c.status
    return [(*row,) for row in connection.execute(select(*groups, func.count()).group_by(*groups))]
