"""Searches a stored run for the birth of NaN or Inf."""

from functools import partial

from pydantic import TypeAdapter

from probeboard.analysis import overflow
from probeboard.jobs.tasks import Plan, Write
from probeboard.store import Store, analyses
from probeboard.trace import Snapshot

_SUMMARY = TypeAdapter(overflow.OverflowSummary)


def plan(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        analysis, (run,) = analyses.of_job(connection, job)
    dump = store.open_dump(run)

    def reduce(summaries: list[str]) -> Write:
        result = overflow.conclude(dump, [*map(_SUMMARY.validate_json, summaries)])
        return partial(analyses.save_result, analysis=analysis, result=result)

    return Plan([partial(_scan, snapshot) for snapshot in dump.snapshots], reduce)


def _scan(snapshot: Snapshot) -> tuple[bytes, None]:
    return _SUMMARY.dump_json(overflow.scan_trace(snapshot.read())), None
