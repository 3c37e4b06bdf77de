"""A project is a name that runs share. One of them can be pinned as its golden run."""

import time
from dataclasses import dataclass

from sqlalchemy import Connection, case, func, select, update

from probeboard.analysis.registry import RunKind
from probeboard.store import analyses, runs, schema
from probeboard.store.jobs import JobStatus


@dataclass(frozen=True)
class Project:
    name: str
    runs: int
    golden: int | None
    disk_bytes: int


def listing(connection: Connection) -> list[Project]:
    run = schema.runs.c
    golden = func.max(case((run.pinned, run.id)))
    query = select(run.project, func.count(), golden, func.sum(run.disk_bytes))
    rows = connection.execute(query.group_by(run.project).order_by(run.project))
    return [Project(name, count, pinned, int(size)) for name, count, pinned, size in rows]


def move(connection: Connection, run: int, project: str) -> None:
    elsewhere = update(schema.runs).where(schema.runs.c.id == run, schema.runs.c.project != project)
    moved = connection.execute(elsewhere.values(project=project, pinned=False)).rowcount
    if moved:
        compare_with_pinned(connection, run)


def pin(connection: Connection, run: int, *, pinned: bool) -> None:
    if pinned:
        runs.origin(connection, run)  # refuses one that has no data
        neighbours = update(schema.runs).filter_by(project=runs.get(connection, run).project)
        connection.execute(neighbours.values(pinned=schema.runs.c.id == run))
    else:
        connection.execute(update(schema.runs).filter_by(id=run).values(pinned=False))


def compare_with_pinned(connection: Connection, run: int) -> None:
    """See that a finished run has a comparison of all its steps with its project's golden run."""
    newcomer = runs.get(connection, run)
    if newcomer.status is not JobStatus.DONE or newcomer.live:
        return  # the last round of its import comes here again
    pinned = select(schema.runs.c.id).filter_by(project=newcomer.project, pinned=True)
    golden = connection.scalar(pinned)
    if golden in (None, run) or not _are_comparable(newcomer, runs.get(connection, golden)):
        return
    job = schema.jobs.c
    grown_at = connection.scalar(select(job.grown_at).filter_by(id=runs.job_of(connection, run)))
    of_the_pair = select(schema.analyses.c.options, job.id, job.created_at).select_from(
        schema.analyses.join(schema.jobs)
    )
    earlier = connection.execute(
        of_the_pair.where(schema.analyses.c.target_id == run, schema.analyses.c.golden_id == golden)
    ).all()
    if any(one.created_at >= (grown_at or 0) for one in earlier):
        return
    # Ranks end one by one, so the comparison that was made here is done again. A user's is kept.
    ours = next((one.id for one in earlier if not one.options), None)
    if ours is None:
        analyses.create(connection, analyses.COMPARISON, run, golden)
    else:
        connection.execute(update(schema.jobs).filter_by(id=ours).values(created_at=time.time()))
        analyses.restart(connection, ours)


def _are_comparable(*pair: runs.Run) -> bool:
    """A monitored run has curves, and no steps of calls."""
    are_monitored = all(RunKind.of(run.format) is RunKind.MONITORED for run in pair)
    return are_monitored or all(run.steps for run in pair)
