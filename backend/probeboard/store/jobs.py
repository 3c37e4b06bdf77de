"""The jobs table. `done`, `failed` and `cancelled` are final."""

import time
from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timezone
from enum import Enum
from typing import Any, NamedTuple, TypedDict

from sqlalchemy import Connection, delete, exists, func, insert, or_, select, update

from probeboard.store.database import Database
from probeboard.store.schema import analyses, jobs, runs, task_summaries


class JobKind(str, Enum):
    IMPORT = "import"
    COMPARISON = "comparison"
    OVERFLOW = "overflow"


class JobStatus(str, Enum):
    QUEUED = "queued"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (JobStatus.QUEUED.value, JobStatus.RUNNING.value)
STATE_COLUMNS = jobs.c["status", "error", "tasks_done", "tasks_total", "created_at"]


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
    error: str | None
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


class Claim(NamedTuple):
    id: int
    kind: JobKind
    attempts: int  # this one included


def create(connection: Connection, kind: JobKind) -> int:
    counters = {"tasks_done": 0, "tasks_total": 0, "attempts": 0, "lease_until": 0}
    new = insert(jobs).values(kind=kind.value, status=ACTIVE[0], created_at=time.time(), **counters)
    job: int = connection.execute(new.returning(jobs.c.id)).scalar_one()
    return job


def claim(database: Database, owner: str, seconds: float, held: Collection[int]) -> Claim | None:
    """Lease the oldest job that nobody holds and that waits for no import."""
    imports = jobs.alias("imports")
    waits = exists().where(
        analyses.c.job_id == jobs.c.id,
        or_(runs.c.id == analyses.c.target_id, runs.c.id == analyses.c.golden_id),
        imports.c.id == runs.c.job_id,
        imports.c.status.in_(ACTIVE),
    )
    is_free = jobs.c.status.in_(ACTIVE) & (jobs.c.lease_until < time.time())
    oldest = select(jobs.c.id).where(is_free, jobs.c.id.not_in(list(held)), ~waits)
    with database.reading() as connection:
        job = connection.scalar(oldest.order_by(jobs.c.id).limit(1))
    if job is None:
        return None
    lease = update(jobs).where(jobs.c.id == job, is_free)
    with database.writing() as connection:
        won = connection.execute(
            lease.values(
                status=JobStatus.RUNNING.value,
                lease_owner=owner,
                lease_until=time.time() + seconds,
                attempts=jobs.c.attempts + 1,
            ).returning(jobs.c.kind, jobs.c.attempts)
        ).first()
    return None if won is None else Claim(job, JobKind(won.kind), won.attempts)


def renew(connection: Connection, held: Collection[int], owner: str, seconds: float) -> None:
    ours = update(jobs).where(jobs.c.id.in_(held), jobs.c.lease_owner == owner)
    connection.execute(ours.values(lease_until=time.time() + seconds))


def release(connection: Connection, job: int, owner: str, *, excused: bool) -> None:
    """Put a job back in the queue. An excused attempt does not count against it."""
    ours = update(jobs).where(jobs.c.id == job, jobs.c.lease_owner == owner)
    attempts = jobs.c.attempts - int(excused)
    connection.execute(
        ours.values(status=ACTIVE[0], lease_owner=None, lease_until=0, attempts=attempts)
    )


def is_held(connection: Connection, job: int, owner: str) -> bool:
    holder: str | None = connection.scalar(select(jobs.c.lease_owner).where(jobs.c.id == job))
    return holder == owner


def begin(connection: Connection, job: int, tasks: int) -> set[int]:
    """Note how many tasks there are, and return those that an earlier attempt finished."""
    connection.execute(update(jobs).where(jobs.c.id == job).values(tasks_total=tasks))
    return set(
        connection.scalars(select(task_summaries.c.task).where(task_summaries.c.job_id == job))
    )


def record_task(connection: Connection, job: int, task: int, summary: str) -> bool:
    """False, with nothing changed, if the task is already done or its job has ended."""
    state = select(jobs.c.status).where(jobs.c.id == job).with_for_update()
    if connection.scalar(state) not in ACTIVE:
        return False
    if (
        connection.scalar(select(task_summaries.c.task).filter_by(job_id=job, task=task))
        is not None
    ):
        return False
    connection.execute(insert(task_summaries).values(job_id=job, task=task, summary=summary))
    progress = update(jobs).where(jobs.c.id == job)
    # A job that gets somewhere is not the kind that kills every worker.
    connection.execute(progress.values(tasks_done=jobs.c.tasks_done + 1, attempts=1))
    return True


def summaries(connection: Connection, job: int) -> list[str]:
    query = select(task_summaries.c.summary).where(task_summaries.c.job_id == job)
    return list(connection.scalars(query.order_by(task_summaries.c.task)))


def end(connection: Connection, job: int, status: JobStatus, error: str | None = None) -> bool:
    """False, with nothing changed, if it had already ended."""
    active = update(jobs).where(jobs.c.id == job, jobs.c.status.in_(ACTIVE))
    ended = connection.execute(active.values(status=status.value, error=error, lease_owner=None))
    connection.execute(delete(task_summaries).where(task_summaries.c.job_id == job))
    return ended.rowcount > 0


def remove(connection: Connection, job: int) -> None:
    connection.execute(delete(task_summaries).where(task_summaries.c.job_id == job))
    connection.execute(delete(jobs).where(jobs.c.id == job))


def count_active(connection: Connection) -> int:
    return connection.execute(select(func.count()).where(jobs.c.status.in_(ACTIVE))).scalar_one()
