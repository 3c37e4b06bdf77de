"""Reads a run's dump into the database."""

from functools import partial

from pydantic import TypeAdapter
from sqlalchemy import Connection

from probeboard.analysis.results import abridge
from probeboard.core.errors import InputError
from probeboard.core.messages import Coded
from probeboard.core.warnings import Warn
from probeboard.jobs.tasks import Plan, Work, Write
from probeboard.readers.text import printable
from probeboard.store import Store, automatic, jobs, runs
from probeboard.store.traces import prepare_trace
from probeboard.trace import Dump, Snapshot

_WARNINGS = TypeAdapter(list[Coded])


def plan(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        run, is_growing = runs.of_job(connection, job), jobs.is_growing(connection, job)
    dump = store.open_arrived(run)

    def reduce(summaries: list[str]) -> Write:
        found = [text for summary in summaries for text in _WARNINGS.validate_json(summary)]
        found.sort(key=runs.tells_of_a_lost_step, reverse=True)  # these must outlast the cut
        return partial(_describe, run, dump, abridge(found + dump.warnings), store.files.size(run))

    keeping = partial(store.files.parsed.keeping, run)
    work: list[Work] = [partial(_import, run, keeping(one), is_growing) for one in dump.snapshots]
    return Plan(work, reduce, [f"{one.step} {one.rank} {one.size}" for one in dump.snapshots])


def _describe(run: int, dump: Dump, warnings: list[str], size: int, connection: Connection) -> None:
    runs.describe(connection, run, dump, warnings, size)
    automatic.compare_with_pinned(connection, run)
    automatic.check(connection, run)


def _import(run: int, snapshot: Snapshot, is_growing: bool) -> tuple[bytes, Write | None]:
    try:
        trace = snapshot.read()
    except InputError as error:
        if not is_growing:  # one bad step of a live run must not hold back all that follow
            raise
        lost = Warn.STEP_LEFT_OUT.about(printable(error.file), cause=printable(error.cause))
        return _WARNINGS.dump_json([lost]), None
    return _WARNINGS.dump_json(trace.warnings), prepare_trace(run, trace)
