"""Compares two stored runs."""

from functools import partial

from pydantic import TypeAdapter

from probeboard.analysis import compare
from probeboard.analysis.curves.pairs import is_monitored
from probeboard.analysis.options import CompareOptions
from probeboard.analysis.parallel.comparison import compare_snapshots
from probeboard.analysis.parallel.rosters import pair_runs
from probeboard.core.errors import InputError
from probeboard.jobs.plans import curves
from probeboard.jobs.tasks import Plan, Write
from probeboard.store import Store, analyses
from probeboard.store.joined import prepare_joined
from probeboard.store.pairings import prepare_pairing
from probeboard.trace import Dump, Snapshot

_SUMMARY = TypeAdapter(compare.ComparisonSummary)


def plan(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        inputs = analyses.of_job(connection, job)
    target, golden, known_good = open_dumps(store, inputs)
    if is_monitored(target, golden):
        if known_good or any(inputs.options.values()):
            raise InputError(
                target.label, "monitored runs take no baseline, mapping, rules or layout"
            )
        return curves.plan(inputs.id, target, golden)
    options = CompareOptions.from_json(inputs.options)
    paired = pair_runs(target, golden, known_good, join=options.layout_file is not None)
    task = partial(_compare, inputs.id, options)

    def reduce(summaries: list[str]) -> Write:
        result = compare.conclude(paired, [*map(_SUMMARY.validate_json, summaries)])
        return partial(analyses.save_result, analysis=inputs.id, result=result)

    work = zip(paired.pairs, paired.baselines, strict=True)
    return Plan([partial(task, *pair, baseline) for pair, baseline in work], reduce)


def open_dumps(store: Store, inputs: analyses.Inputs) -> tuple[Dump, Dump, Dump | None]:
    """The target, the golden run, and any baseline."""
    assert inputs.golden is not None
    baseline = None if inputs.baseline is None else store.open_dump(inputs.baseline)
    return store.open_dump(inputs.target), store.open_dump(inputs.golden), baseline


def _compare(
    analysis: int,
    options: CompareOptions,
    target: Snapshot,
    golden: Snapshot,
    baseline: Snapshot | None,
) -> tuple[bytes, Write]:
    comparison = compare_snapshots(target, golden, options, baseline)
    prepare = prepare_joined if comparison.layout else prepare_pairing
    return _SUMMARY.dump_json(comparison.summary()), prepare(analysis, comparison)
