"""Groups each step's calls by operator, then joins the steps and ranks."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from probeboard.analysis.opcheck import explain
from probeboard.analysis.opcheck.results import (
    CallCounts,
    CheckedCall,
    CheckResult,
    CheckSummary,
    OperatorGroup,
)
from probeboard.analysis.reasons.opcheck import CheckDetail
from probeboard.analysis.results import (
    MAX_SUSPECTS,
    JsonNumber,
    Statement,
    Suspect,
    Verdict,
    abridge,
)
from probeboard.core.opcheck.records import Check, Status
from probeboard.core.warnings import Warn
from probeboard.trace import Dump, Trace
from probeboard.trace.checks import CheckedTrace

_T = TypeVar("_T")

_MAX_EXAMPLES = 5  # of one operator's calls
_SEVERITY = {status: rank for rank, status in enumerate(Status)}


def scan_trace(trace: Trace) -> CheckSummary:
    """A trace of another kind has no checks. `conclude` refuses its dump."""
    if not isinstance(trace, CheckedTrace):
        return CheckSummary(
            operators=[], first_failures=[], skipped={}, warnings=[], complete=False
        )
    by_operator: dict[str, list[int]] = defaultdict(list)
    first_failures: dict[str, int] = {}
    for call, check in enumerate(trace.checks):
        by_operator[check.operator].append(call)
        if check.status is Status.FAILED:
            first_failures.setdefault(check.operator, call)
    return CheckSummary(
        operators=[_group(trace, calls) for calls in by_operator.values()],
        first_failures=[explain.suspect_at(trace, call) for call in first_failures.values()],
        skipped=trace.skipped,
        warnings=abridge(trace.warnings),
        complete=trace.complete,
    )


def conclude(dump: Dump, summaries: Sequence[CheckSummary]) -> CheckResult:
    parts: dict[str, list[OperatorGroup]] = defaultdict(list)
    skipped: Counter[str] = Counter()
    for summary in summaries:
        skipped.update(summary.skipped)
        for group in summary.operators:
            parts[group.operator].append(group)
    firsts = {one.call: one for summary in reversed(summaries) for one in summary.first_failures}
    joined = (_joined(groups, firsts.get(operator)) for operator, groups in parts.items())
    groups = sorted(joined, key=lambda one: _badness(one.status, one.ratio))
    failed, unchecked = (sum(getattr(g, name) for g in groups) for name in ("failed", "unchecked"))
    passed = sum(group.calls for group in groups) - failed - unchecked
    suspects = [
        firsts[group.operator].detailed(
            *[Statement.of(CheckDetail.OP_CALLS, failed=group.failed, calls=group.calls)]
            * (group.calls > 1)
        )
        for group in groups[:MAX_SUSPECTS]
        if group.failed
    ]
    warnings = [*dump.warnings, *(text for summary in summaries for text in summary.warnings)]
    is_covered = passed >= max(unchecked, 1)
    if not (is_covered or failed):
        warnings.append(
            Warn.FEW_CALLS_CHECKED.about(dump.label, count=passed, total=passed + unchecked)
        )
    is_whole = is_covered and dump.complete and all(summary.complete for summary in summaries)
    return CheckResult(
        verdict=Verdict.FAILED if failed else Verdict.CLEAN if is_whole else Verdict.INCONCLUSIVE,
        suspects=suspects,
        warnings=abridge(warnings),
        calls=CallCounts(passed=passed, failed=failed, unchecked=unchecked, skipped=dict(skipped)),
        operators=groups,
    )


def _badness(status: Status, ratio: JsonNumber | None) -> tuple[int, float]:
    """The worst sorts first. A failure that has no ratio, such as a NaN, is beyond any bound."""
    size = math.nan if ratio is None else float(ratio)
    if math.isnan(size):
        size = math.inf if status is Status.FAILED else 0.0
    return _SEVERITY[status], -size


def _examples(
    calls: Sequence[_T], badness: Callable[[_T], tuple[int, float]], is_saved: Callable[[_T], bool]
) -> list[_T]:
    """The worst first. The first failure and the worst that can be inspected are always there."""
    ranked = sorted(range(len(calls)), key=lambda place: badness(calls[place]))
    failed = [place for place in ranked if badness(calls[place])[0] == _SEVERITY[Status.FAILED]]
    saved = [place for place in failed if is_saved(calls[place])]
    kept = list(dict.fromkeys([*ranked[:1], *sorted(failed)[:1], *saved[:1], *ranked]))
    return [calls[place] for place in ranked if place in kept[:_MAX_EXAMPLES]]


def _group(trace: CheckedTrace, calls: list[int]) -> OperatorGroup:
    checks = {call: trace.checks[call] for call in calls}
    ratios = {call: explain.ratio_of(check) for call, check in checks.items()}
    statuses = Counter(check.status for check in checks.values())
    worst = _examples(
        calls, lambda c: _badness(checks[c].status, ratios[c]), lambda c: _is_saved(checks[c])
    )
    return OperatorGroup(
        operator=checks[worst[0]].operator,
        status=checks[worst[0]].status,
        ratio=explain.number(ratios[worst[0]]),
        calls=len(calls),
        failed=statuses[Status.FAILED],
        unchecked=statuses[Status.UNCHECKED],
        msprobe_failed=sum(check.passes_msprobe is False for check in checks.values()),
        worst=[explain.call_at(trace, call) for call in worst],
    )


def _is_saved(check: Check) -> bool:
    return any(output.actual.saved for output in check.outputs)


def _joined(groups: list[OperatorGroup], first: Suspect | None) -> OperatorGroup:
    calls = [call for group in groups for call in group.worst]
    worst = _examples(
        sorted(calls, key=lambda call: not _is_suspect(call, first)),
        lambda call: _badness(call.status, call.ratio),
        lambda call: any(output.saved for output in call.outputs),
    )
    return OperatorGroup(
        operator=groups[0].operator,
        status=worst[0].status,
        ratio=worst[0].ratio,
        calls=sum(group.calls for group in groups),
        failed=sum(group.failed for group in groups),
        unchecked=sum(group.unchecked for group in groups),
        msprobe_failed=sum(group.msprobe_failed for group in groups),
        worst=worst,
    )


def _is_suspect(call: CheckedCall, suspect: Suspect | None) -> bool:
    """A suspect's `call` is its operator. The call's own name begins that of its slot."""
    if suspect is None or (suspect.step, suspect.rank) != (call.step, call.rank):
        return False
    return (suspect.slot or "").startswith(f"{call.call}.")
