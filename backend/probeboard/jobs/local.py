"""Runs an analysis to its end in this process and its children, with no database."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from probeboard.analysis.align import align, export_mapping, mapping_text
from probeboard.analysis.diagnose.rewrites import find_rewrites
from probeboard.analysis.layout.pairing import WorldSnapshot
from probeboard.analysis.measure import measure
from probeboard.analysis.narrowing import narrowed
from probeboard.analysis.options import NO_OPTIONS, CompareOptions
from probeboard.analysis.pair_task import PairTask
from probeboard.analysis.registry import Analysis, Runs
from probeboard.analysis.results import Result
from probeboard.analysis.snapshots import pair_snapshots
from probeboard.core.errors import ProbeboardError
from probeboard.core.process import cores, owns_process
from probeboard.reports.table import Table, TableWriter, build_table, shared_content
from probeboard.trace import Dump, Trace
from probeboard.trace.garbage import collection_paused

if TYPE_CHECKING:
    from concurrent.futures import Executor

Progress: TypeAlias = Callable[[int, int], None]  # done, total
_T = TypeVar("_T")

_PARALLEL_FROM_BYTES = 4 << 20  # less is parsed before a second process has started


class Observer(Protocol):
    """Keeps a little of each part of an analysis, as a table or a report does."""

    @property
    def digest(self) -> Callable[[Any], Any]:
        """Runs in a worker, so it and what it returns must pickle."""

    def collect(self, digest: Any) -> None:
        """Runs in the calling process, in order of step and rank."""


@dataclass(frozen=True)
class Tables:
    """An observer that gives the rows of each part to the writers."""

    digest: Callable[[Any], Table]
    writers: Sequence[TableWriter]

    @classmethod
    def of_comparison(cls, target: Dump, golden: Dump, writers: Sequence[TableWriter]) -> "Tables":
        return cls(partial(build_table, content=shared_content(target, golden)), writers)

    def collect(self, digest: Table) -> None:
        for writer in self.writers:
            writer.write(digest)


def run(
    analysis: Analysis,
    runs: Runs,
    observers: Sequence[Observer] = (),
    progress: Progress | None = None,
    *,
    parallel: bool = True,
    scheduler: str | None = None,
) -> Result:
    """Worker processes are started only from a process that is our own."""
    work = analysis.plan(runs)
    tasks, size = work.tasks, sum(one.size for dump in runs.dumps for one in dump.snapshots)
    parallel = parallel and owns_process() and size >= _PARALLEL_FROM_BYTES and cores() > 1
    if parallel and len(tasks) == 1 and not scheduler:
        tasks, parallel = [_with_golden_read_ahead(tasks[0])], False
    digests = [work.summarise, *(observer.digest for observer in observers)]
    digesting = [partial(_digest, task, digests) for task in tasks]
    summaries = []
    for summary, *digested in _run(digesting, progress, parallel, scheduler):
        summaries.append(summary)
        with collection_paused():
            for observer, digest in zip(observers, digested, strict=True):
                observer.collect(digest)
    return work.conclude(summaries)


def export_alignment(target: Dump, golden: Dump, options: CompareOptions = NO_OPTIONS) -> str:
    """A mapping file with the names that are paired in the first step, on any rank."""
    pairs = pair_snapshots(*narrowed([target, golden], options.steps, options.ranks)).pairs
    lines: dict[str, str] = {}
    for ours, theirs in pairs:
        if ours.step == pairs[0][0].step:
            with collection_paused():
                alignment = align(ours.read(), theirs.read(), options.mappings)
            lines |= export_mapping(alignment, find_rewrites(alignment, measure(alignment)).excused)
    # These hold what the alignment does not show: unpaired calls, and pairs within one operator.
    given = {rule.target: rule.golden for rule in options.mappings.names}
    return mapping_text({name: lines[name] for name in lines if name not in given} | given)


def _digest(task: Callable[[], Any], digests: Sequence[Callable[[Any], Any]]) -> list[Any]:
    with collection_paused():
        part = task()
        return [digest(part) for digest in digests]


def _with_golden_read_ahead(task: Callable[[], _T]) -> Callable[[], Any]:
    """A lone pair can use a second core only by reading its two sides at once."""
    if not isinstance(task, PairTask) or isinstance(task.golden, WorldSnapshot):
        return task
    return partial(_read_ahead_and_compare, task)


def _read_ahead_and_compare(task: PairTask) -> Any:
    from probeboard.trace.pools import process_pool

    with process_pool(1) as pool:  # also shut down if the target cannot be read
        pending = [pool.submit(task.golden.read)]

        def read() -> Trace:
            with pool:
                return pending.pop().result()  # the task must not keep the trace alive

        return replace(task, golden=replace(task.golden, read=read))()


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
        from probeboard.trace.pools import process_pool

        size = min(cores(), tasks)
        with process_pool(size) as pool:
            yield pool, size
    else:
        from probeboard.jobs.cluster import Cluster

        with Cluster(scheduler) as cluster:
            if not (size := cluster.size):
                raise ProbeboardError(f"{scheduler}: the Dask cluster has no workers.")
            yield cluster, size
