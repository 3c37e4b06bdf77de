"""Reads a run's dump into the database."""

from functools import partial

from pydantic import TypeAdapter
from sqlalchemy import Connection

from probeboard.analysis.results import abridge
from probeboard.jobs.tasks import Plan, Work, Write
from probeboard.store import Store, projects, runs
from probeboard.store.jobs import JobStatus
from probeboard.store.traces import prepare_trace
from probeboard.trace import Dump, Snapshot

_WARNINGS = TypeAdapter(list[str])


def plan(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        run = runs.of_job(connection, job)
    dump = store.open_arrived(run)

    def reduce(summaries: list[str]) -> Write:
        found = [text for summary in summaries for text in _WARNINGS.validate_json(summary)]
        return partial(_describe, run, dump, abridge(dump.warnings + found), store.files.size(run))

    keeping = partial(store.files.parsed.keeping, run)
    work: list[Work] = [partial(_import, run, keeping(snapshot)) for snapshot in dump.snapshots]
    return Plan(work, reduce, [f"{one.step} {one.rank} {one.size}" for one in dump.snapshots])


def _describe(run: int, dump: Dump, warnings: list[str], size: int, connection: Connection) -> None:
    runs.describe(connection, run, dump, warnings, size)
    state = runs.get(connection, run)
    if state.status is JobStatus.DONE and not state.live:
        projects.compare_with_pinned(connection, run)


def _import(run: int, snapshot: Snapshot) -> tuple[bytes, Write]:
    trace = snapshot.read()
    return _WARNINGS.dump_json(trace.warnings), prepare_trace(run, trace)
