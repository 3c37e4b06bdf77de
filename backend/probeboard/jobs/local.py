"""Runs an analysis to its end in this process and its children, with no database."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TypeAlias, TypeVar

from probeboard.analysis import compare, overflow
from probeboard.analysis.results import ComparisonResult, OverflowResult
from probeboard.analysis.snapshots import pair_snapshots
from probeboard.reports.table import Table, TableWriter, build_table, shared_content
from probeboard.trace import Content, Dump, Snapshot, Trace
from probeboard.trace.garbage import collection_paused

Progress: TypeAlias = Callable[[int, int], None]  # done, total
_T = TypeVar("_T")

_PARALLEL_FROM_BYTES = 4 << 20  # less is parsed before a second process has started
_MAX_WORKERS = 8


def compare_dumps(
    target: Dump,
    golden: Dump,
    writers: Sequence[TableWriter] = (),
    progress: Progress | None = None,
    *,
    parallel: bool = True,
) -> ComparisonResult:
    """Compare two dumps, and give every row to each of the writers."""
    paired = pair_snapshots(target, golden)
    content = shared_content(target, golden) if writers else None
    parallel = parallel and _is_worth_processes([one for pair in paired.pairs for one in pair])
    alone = len(paired.pairs) == 1
    tasks = [partial(_compare, *pair, content, parallel and alone) for pair in paired.pairs]
    summaries = []
    for summary, table in _run(tasks, parallel and not alone, progress):
        summaries.append(summary)
        with collection_paused():
            for writer in writers:
                writer.write(table)
    return compare.conclude(paired, summaries)


def find_overflow(dump: Dump, progress: Progress | None = None) -> OverflowResult:
    tasks = [partial(_scan, snapshot) for snapshot in dump.snapshots]
    parallel = len(tasks) > 1 and _is_worth_processes(dump.snapshots)
    return overflow.conclude(dump, list(_run(tasks, parallel, progress)))


def _compare(
    target: Snapshot, golden: Snapshot, content: Content | None, read_in_parallel: bool
) -> tuple[compare.ComparisonSummary, Table]:
    with collection_paused():
        traces = (
            _read_together(target, golden) if read_in_parallel else (target.read(), golden.read())
        )
        comparison = compare.compare_traces(*traces)
        return comparison.summary(), build_table(comparison, content) if content else {}


def _scan(snapshot: Snapshot) -> overflow.OverflowSummary:
    return overflow.scan_trace(snapshot.read())


def _read_together(target: Snapshot, golden: Snapshot) -> tuple[Trace, Trace]:
    from probeboard.jobs.pools import process_pool

    with process_pool(1) as pool:
        pending = pool.submit(golden.read)
        return target.read(), pending.result()


def _is_worth_processes(snapshots: Sequence[Snapshot]) -> bool:
    return sum(one.size for one in snapshots) >= _PARALLEL_FROM_BYTES and (os.cpu_count() or 1) > 1


def _run(
    tasks: Sequence[Callable[[], _T]], parallel: bool, progress: Progress | None
) -> Iterator[_T]:
    outcomes = _in_processes(tasks) if parallel else (task() for task in tasks)
    for done, outcome in enumerate(outcomes, 1):
        yield outcome
        if progress:
            progress(done, len(tasks))


def _in_processes(tasks: Sequence[Callable[[], _T]]) -> Iterator[_T]:
    """In order, and only a little ahead of the consumer, so that memory stays bounded."""
    from probeboard.jobs.pools import process_pool

    workers = min(os.cpu_count() or 1, _MAX_WORKERS, len(tasks))
    with process_pool(workers) as pool:
        pending = deque(pool.submit(task) for task in tasks[: workers + 1])
        for task in tasks[workers + 1 :]:
            yield pending.popleft().result()
            pending.append(pool.submit(task))
        while pending:
            yield pending.popleft().result()
