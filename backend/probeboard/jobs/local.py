"""Runs an analysis to its end in this process and its children, with no database."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from probeboard.analysis import compare, overflow
from probeboard.analysis.align import align, export_mapping, mapping_text
from probeboard.analysis.options import NO_OPTIONS, CompareOptions
from probeboard.analysis.parallel.comparison import compare_snapshots
from probeboard.analysis.parallel.rosters import Roster, pair_runs
from probeboard.analysis.results import ComparisonResult, OverflowResult, Result
from probeboard.analysis.snapshots import pair_snapshots
from probeboard.core.errors import ProbeboardError
from probeboard.reports.table import Table, TableWriter, build_table, shared_content
from probeboard.trace import Content, Dump, Snapshot, Trace
from probeboard.trace.garbage import collection_paused
from probeboard.trace.history import snapshots_of
from probeboard.trace.shares import cores

if TYPE_CHECKING:
    from concurrent.futures import Executor

Progress: TypeAlias = Callable[[int, int], None]  # done, total
_T = TypeVar("_T")

_PARALLEL_FROM_BYTES = 4 << 20  # less is parsed before a second process has started


class Observer(Protocol):
    """Keeps a little of each step and rank's comparison, as a report does."""

    @staticmethod
    def digest(comparison: compare.TraceComparison) -> Any:
        """Runs in a worker, so what it returns must pickle."""

    def collect(self, digest: Any) -> None:
        """Runs in the calling process, in order of step and rank."""


def compare_dumps(
    target: Dump,
    golden: Dump,
    writers: Sequence[TableWriter] = (),
    progress: Progress | None = None,
    *,
    options: CompareOptions = NO_OPTIONS,
    baseline: Dump | None = None,
    observer: Observer | None = None,
    parallel: bool = True,
    scheduler: str | None = None,
) -> ComparisonResult:
    """Compare two dumps, and give every row to each of the writers."""
    paired = pair_runs(target, golden, baseline, join=options.layout_file is not None)
    parallel = parallel and _is_worth_processes([one for pair in paired.pairs for one in pair])
    alone = len(paired.pairs) == 1
    task = _CompareTask(
        options,
        content=shared_content(target, golden) if writers else None,
        digest=observer.digest if observer else None,
        reads_in_parallel=parallel and alone and not scheduler,
    )
    snapshots = zip(paired.pairs, paired.baselines, strict=True)
    tasks = [partial(task, *pair, known_good) for pair, known_good in snapshots]
    summaries = []
    for summary, table, digest in _run(tasks, progress, parallel and not alone, scheduler):
        summaries.append(summary)
        with collection_paused():
            for writer in writers:
                writer.write(table)
        if observer:
            observer.collect(digest)
    return compare.conclude(paired, summaries)


def export_alignment(target: Dump, golden: Dump, options: CompareOptions = NO_OPTIONS) -> str:
    """A mapping file with the names that are paired in the first step, on any rank."""
    pairs = pair_snapshots(target, golden).pairs
    lines: dict[str, str] = {}
    for ours, theirs in pairs:
        if ours.step == pairs[0][0].step:
            with collection_paused():
                lines |= export_mapping(align(ours.read(), theirs.read(), options.mappings))
    # These hold what the alignment does not show: unpaired calls, and pairs within one operator.
    given = {rule.target: rule.golden for rule in options.mappings.names}
    return mapping_text({name: lines[name] for name in lines if name not in given} | given)


def find_overflow(dump: Dump, progress: Progress | None = None) -> OverflowResult:
    return overflow.conclude(dump, _scan_all(dump, overflow.scan_trace, progress))


def check_ranks(dump: Dump, progress: Progress | None = None) -> Result:
    from probeboard.analysis import agreement

    return agreement.conclude(dump, _scan_all(dump, agreement.scan_trace, progress))


@dataclass(frozen=True)
class _CompareTask:
    options: CompareOptions
    content: Content | None  # of the table; None if no table is wanted
    digest: Callable[[compare.TraceComparison], Any] | None
    reads_in_parallel: bool

    def __call__(
        self, target: Snapshot, golden: Snapshot, baseline: Snapshot | None
    ) -> tuple[compare.ComparisonSummary, Table, Any]:
        with collection_paused():
            comparison = self._compare(target, golden, baseline)
            table = build_table(comparison, self.content) if self.content else {}
            return comparison.summary(), table, self.digest(comparison) if self.digest else None

    def _compare(
        self, target: Snapshot, golden: Snapshot, baseline: Snapshot | None
    ) -> compare.TraceComparison:
        if not self.reads_in_parallel or isinstance(golden, Roster):
            return compare_snapshots(target, golden, self.options, baseline)
        from probeboard.jobs.pools import process_pool

        with process_pool(1) as pool:
            pending = pool.submit(golden.read)
            ours, theirs = target.read(), pending.result()
        known_good = baseline.read() if baseline else None
        return compare.compare_traces(ours, theirs, self.options, known_good)


def _scan_all(dump: Dump, scan: Callable[[Trace], _T], progress: Progress | None) -> list[_T]:
    tasks = [partial(_scan, scan, snapshot) for snapshot in snapshots_of(dump)]
    return list(_run(tasks, progress, len(tasks) > 1 and _is_worth_processes(dump.snapshots)))


def _scan(scan: Callable[[Trace], _T], snapshot: Snapshot) -> _T:
    return scan(snapshot.read())


def _is_worth_processes(snapshots: Sequence[Snapshot]) -> bool:
    return sum(one.size for one in snapshots) >= _PARALLEL_FROM_BYTES and cores() > 1


def _run(
    tasks: Sequence[Callable[[], _T]],
    progress: Progress | None,
    parallel: bool,
    scheduler: str | None = None,
) -> Iterator[_T]:
    outcomes = _in_workers(tasks, scheduler) if parallel or scheduler else (t() for t in tasks)
    for done, outcome in enumerate(outcomes, 1):
        yield outcome
        if progress:
            progress(done, len(tasks))


def _in_workers(tasks: Sequence[Callable[[], _T]], scheduler: str | None) -> Iterator[_T]:
    """In order, and only a little ahead of the consumer, so that memory stays bounded."""
    with _workers(len(tasks), scheduler) as (pool, size):
        pending = deque(pool.submit(task) for task in tasks[: size + 1])
        for task in tasks[size + 1 :]:
            yield pending.popleft().result()
            pending.append(pool.submit(task))
        while pending:
            yield pending.popleft().result()


@contextmanager
def _workers(tasks: int, scheduler: str | None) -> Iterator[tuple["Executor", int]]:
    if scheduler is None:
        from probeboard.jobs.pools import process_pool

        size = min(cores(), tasks)
        with process_pool(size) as pool:
            yield pool, size
    else:
        from probeboard.jobs.cluster import Cluster

        with Cluster(scheduler) as cluster:
            if not (size := cluster.size):
                raise ProbeboardError(f"{scheduler}: the Dask cluster has no workers.")
            yield cluster, size
