"""Each kind of job, as a map of tasks and a reduce over their summaries."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from probeboard.analysis import compare, overflow
from probeboard.analysis.results import abridge
from probeboard.analysis.snapshots import pair_snapshots
from probeboard.jobs import tasks
from probeboard.readers import find_dump
from probeboard.store import Store, analyses, runs
from probeboard.store.jobs import JobKind
from probeboard.trace import Dump


@dataclass(frozen=True)
class Plan:
    """Planning a job again must give the same tasks in the same order, for it to resume."""

    work: list[tasks.Work]
    reduce: Callable[[list[str]], tasks.Write]


def plan(store: Store, job: int, kind: JobKind) -> Plan:
    return _PLANNERS[kind](store, job)


def open_run(store: Store, run: int) -> Dump:
    with store.database.reading() as connection:
        origin = runs.origin(connection, run)
    if origin.path:
        return find_dump(origin.path, origin.label, confined=True)
    return find_dump(store.files.dump_path(run, origin.label), origin.label)


def _plan_import(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        run = runs.of_job(connection, job)
    dump = open_run(store, run)

    def reduce(summaries: list[str]) -> tasks.Write:
        found = [text for summary in summaries for text in tasks.WARNINGS.validate_json(summary)]
        return partial(runs.describe, run=run, dump=dump, warnings=abridge(dump.warnings + found))

    return Plan([partial(tasks.import_snapshot, run, one) for one in dump.snapshots], reduce)


def _plan_comparison(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        analysis, inputs = analyses.of_job(connection, job)
    paired = pair_snapshots(*(open_run(store, run) for run in inputs))

    def reduce(summaries: list[str]) -> tasks.Write:
        result = compare.conclude(paired, [*map(tasks.COMPARISON_SUMMARY.validate_json, summaries)])
        return partial(analyses.save_result, analysis=analysis, result=result)

    return Plan(
        [partial(tasks.compare_snapshots, analysis, *pair) for pair in paired.pairs], reduce
    )


def _plan_overflow(store: Store, job: int) -> Plan:
    with store.database.reading() as connection:
        analysis, (run,) = analyses.of_job(connection, job)
    dump = open_run(store, run)

    def reduce(summaries: list[str]) -> tasks.Write:
        result = overflow.conclude(dump, [*map(tasks.OVERFLOW_SUMMARY.validate_json, summaries)])
        return partial(analyses.save_result, analysis=analysis, result=result)

    return Plan([partial(tasks.scan_snapshot, one) for one in dump.snapshots], reduce)


_PLANNERS = {
    JobKind.IMPORT: _plan_import,
    JobKind.COMPARISON: _plan_comparison,
    JobKind.OVERFLOW: _plan_overflow,
}
