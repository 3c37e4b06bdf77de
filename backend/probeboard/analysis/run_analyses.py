"""The analyses of one run. An entry here gives one its job, its storage and its routes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from probeboard.analysis import agreement, health, opcheck, overflow
from probeboard.analysis.results import OverflowResult, Result
from probeboard.core.opcheck.records import KIND as OPERATOR_CHECK
from probeboard.trace import Dump, Snapshot, Trace, history

_Summary = TypeVar("_Summary")


@dataclass(frozen=True, kw_only=True)
class RunAnalysis(Generic[_Summary]):
    """A map of tasks that each leave a small summary, and a conclusion drawn from those."""

    name: str  # stored with each analysis, so it never changes
    noun: str
    collection: str  # the path of its routes and its page
    summary: type[_Summary]
    result: type[Result]
    tasks: Callable[[Dump], Sequence[Callable[[], _Summary]]]  # they pickle, in a fixed order
    conclude: Callable[[Dump, Sequence[_Summary]], Result]
    suits: Callable[[str | None, int], bool]  # given a run's format and its number of ranks


def for_each_snapshot(
    scan: Callable[[Trace], _Summary],
) -> Callable[[Dump], list[Callable[[], _Summary]]]:
    return lambda dump: [partial(_read_and_scan, scan, one) for one in history.snapshots_of(dump)]


def _read_and_scan(scan: Callable[[Trace], _Summary], snapshot: Snapshot) -> _Summary:
    return scan(snapshot.read())


_ALL: tuple[RunAnalysis[Any], ...] = (
    RunAnalysis(
        name="overflow",
        noun="overflow analysis",
        collection="overflow-analyses",
        summary=overflow.OverflowSummary,
        result=OverflowResult,
        tasks=for_each_snapshot(overflow.scan_trace),
        conclude=overflow.conclude,
        suits=lambda _format, ranks: ranks > 0,
    ),
    RunAnalysis(
        name="ranks",
        noun="rank check",
        collection="rank-checks",
        summary=agreement.RankSummary,
        result=agreement.RanksResult,
        tasks=for_each_snapshot(agreement.scan_trace),
        conclude=agreement.conclude,
        suits=lambda format, ranks: ranks > 1 and format != OPERATOR_CHECK,
    ),
    RunAnalysis(
        name=OPERATOR_CHECK,
        noun="operator check",
        collection="operator-checks",
        summary=opcheck.CheckSummary,
        result=opcheck.CheckResult,
        tasks=for_each_snapshot(opcheck.scan_trace),
        conclude=opcheck.conclude,
        suits=lambda format, _ranks: format == OPERATOR_CHECK,
    ),
    RunAnalysis(
        name="health",
        noun="health analysis",
        collection="health-analyses",
        summary=health.HealthSummary,
        result=health.HealthResult,
        tasks=health.tasks,
        conclude=health.conclude,
        suits=lambda format, _ranks: format in history.FORMATS,
    ),
)
RUN_ANALYSES = {analysis.name: analysis for analysis in _ALL}
