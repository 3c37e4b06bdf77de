"""Reads a run's dump into the database."""

from functools import partial

from pydantic import TypeAdapter

from probeboard.analysis.results import abridge
from probeboard.jobs.tasks import Plan, Work, Write
from probeboard.store import Store, runs
from probeboard.store.traces import write_trace
from probeboard.trace import Snapshot

_WARNINGS = TypeAdapter(list[str])


def plan(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        run = runs.of_job(connection, job)
    dump = store.open_arrived(run)

    def reduce(summaries: list[str]) -> Write:
        found = [text for summary in summaries for text in _WARNINGS.validate_json(summary)]
        return partial(runs.describe, run=run, dump=dump, warnings=abridge(dump.warnings + found))

    work: list[Work] = [partial(_import, run, snapshot) for snapshot in dump.snapshots]
    return Plan(work, reduce, [f"{one.step} {one.rank} {one.size}" for one in dump.snapshots])


def _import(run: int, snapshot: Snapshot) -> tuple[bytes, Write]:
    trace = snapshot.read()
    return _WARNINGS.dump_json(trace.warnings), partial(write_trace, run=run, trace=trace)
