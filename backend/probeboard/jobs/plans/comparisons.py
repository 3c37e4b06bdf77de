"""Compares two stored runs."""

from functools import partial

from pydantic import TypeAdapter

from probeboard.analysis import compare
from probeboard.analysis.snapshots import pair_snapshots
from probeboard.jobs.tasks import Plan, Write
from probeboard.store import Store, analyses
from probeboard.store.pairings import write_pairing
from probeboard.trace import Snapshot

_SUMMARY = TypeAdapter(compare.ComparisonSummary)


def plan(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        analysis, inputs = analyses.of_job(connection, job)
    paired = pair_snapshots(*map(store.open_dump, inputs))

    def reduce(summaries: list[str]) -> Write:
        result = compare.conclude(paired, [*map(_SUMMARY.validate_json, summaries)])
        return partial(analyses.save_result, analysis=analysis, result=result)

    return Plan([partial(_compare, analysis, *pair) for pair in paired.pairs], reduce)


def _compare(analysis: int, target: Snapshot, golden: Snapshot) -> tuple[bytes, Write]:
    comparison = compare.compare_traces(target.read(), golden.read())
    write = partial(write_pairing, analysis=analysis, comparison=comparison)
    return _SUMMARY.dump_json(comparison.summary()), write
