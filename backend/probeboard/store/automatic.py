"""The analyses that a run gets without being asked: its checks, and one with the pinned run."""

import time
from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection, select, update

from probeboard.analysis.registry import OPERATORS, OVERFLOW, RANKS, RunKind
from probeboard.store import analyses, project_rules, runs, schema
from probeboard.store.jobs import JobKind, JobStatus
from probeboard.trace import Content


def check(connection: Connection, run: int) -> None:
    """See that a finished run has each analysis that needs no golden run and fits its kind."""
    newcomer = runs.get(connection, run)
    for kind in _checks_of(newcomer) if _is_finished(newcomer) else ():
        _keep_up_to_date(connection, kind, run)


def compare_with_pinned(connection: Connection, run: int) -> None:
    """See that a finished run has a comparison of all its steps with its project's golden run."""
    newcomer = runs.get(connection, run)
    golden = runs.pinned_in(connection, newcomer.project)
    if golden is None or golden == run or not _is_finished(newcomer):
        return
    if are_comparable(newcomer, runs.get(connection, golden)):
        _keep_up_to_date(connection, analyses.COMPARISON, run, golden)


def is_automatic(options: Mapping[str, Any]) -> bool:
    """A comparison that was asked for stores every option, given or not."""
    return options.keys() <= {project_rules.OPTION}


def is_whole(options: Mapping[str, Any]) -> bool:
    """Whether it covers every step and rank."""
    return not (options.get("steps") or options.get("ranks"))


def are_comparable(*pair: runs.Run) -> bool:
    """A monitored run has curves, and no steps of calls."""
    are_monitored = all(RunKind.of(run.format) is RunKind.MONITORED for run in pair)
    return are_monitored or all(run.steps for run in pair)


def _is_finished(run: runs.Run) -> bool:
    """If not, the last round of its import comes here again."""
    return run.status is JobStatus.DONE and not run.live


def _checks_of(run: runs.Run) -> list[str]:
    if OPERATORS.name in run.analyses:
        return [OPERATORS.name]
    unfit = {
        OVERFLOW.name: Content.STATISTICS not in run.content or not run.values,
        RANKS.name: run.format == "checkpoint" or not run.values,
    }
    return [kind for kind in run.analyses if not unfit.get(kind)]


def _keep_up_to_date(
    connection: Connection, kind: str, run: int, golden: int | None = None
) -> None:
    job, analysis = schema.jobs.c, schema.analyses.c
    grown_at = connection.scalar(select(job.grown_at).filter_by(id=runs.job_of(connection, run)))
    alike = (
        select(analysis.options, *job["id", "kind", "created_at"])
        .join_from(schema.analyses, schema.jobs)
        .where(analysis.kind == kind, analysis.target_id == run, analysis.golden_id == golden)
    )
    found = connection.execute(
        alike.where(job.status != JobStatus.CANCELLED.value).order_by(analysis.id.desc())
    )
    earlier = [one for one in found if is_whole(one.options)]
    if any(one.created_at >= (grown_at or 0) for one in earlier):
        return
    # Ranks end one by one, so what was started here is done again. A user's is kept.
    if earlier and (
        is_automatic(earlier[0].options) if golden else earlier[0].kind == JobKind.CHECK
    ):
        latest = earlier[0].id
        connection.execute(update(schema.jobs).filter_by(id=latest).values(created_at=time.time()))
        analyses.restart(connection, latest)
    else:
        analyses.create(connection, kind, run, golden, is_automatic=True)
