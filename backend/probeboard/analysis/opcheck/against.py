"""Holds one device's report against another's, to find where the first is the worse one."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from functools import partial

from probeboard.core.opcheck.bounds import unit_of
from probeboard.core.opcheck.records import Check, Excuse, Flaw, Output, Status, worst_status
from probeboard.core.warnings import Warn
from probeboard.trace import Dump, Snapshot
from probeboard.trace.checks import CheckedTrace, read_checks

_WORSE = 4.0  # times the other's error
_MIN_ELEMENTS = 64  # with fewer, two sound errors often differ by that much


def reads_against(dump: Dump, other: Dump | None) -> list[Callable[[], CheckedTrace]]:
    """One for each step and rank."""
    if other is None:
        return [partial(read_checks, snapshot) for snapshot in dump.snapshots]
    theirs = {(one.step, one.rank): one for one in other.snapshots}
    return [partial(_read_against, one, theirs.get((one.step, one.rank))) for one in dump.snapshots]


def _read_against(snapshot: Snapshot, other: Snapshot | None) -> CheckedTrace:
    return held_against(read_checks(snapshot), read_checks(other) if other else None)


def held_against(trace: CheckedTrace, other: CheckedTrace | None) -> CheckedTrace:
    """The same calls with new verdicts. `other` is None if it lacks this step and rank."""
    theirs = dict(_keyed(other.checks)) if other else {}
    checks = [_rejudged(check, theirs.get(key)) for key, check in _keyed(trace.checks)]
    warnings = trace.warnings + (other.warnings if other else [])
    shared = sum(
        ours.status is Status.FAILED and now.status is Status.PASSED
        for ours, now in zip(trace.checks, checks, strict=True)
    )
    if shared:
        warnings.append(Warn.FAIL_ALIKE.about(trace.label, count=shared))
    is_complete = trace.complete and other is not None and other.complete
    return replace(trace, checks=checks, warnings=warnings, complete=is_complete)


def _keyed(checks: list[Check]) -> Iterator[tuple[Hashable, Check]]:
    """Counted within a module, so that one extra call shifts little."""
    seen: Counter[Hashable] = Counter()
    for check in checks:
        shapes = tuple(output.actual.shape for output in check.outputs)
        kind = (check.origin or check.module, check.phase, check.operator, shapes)
        seen[kind] += 1
        yield (kind, seen[kind]), check


def _rejudged(check: Check, other: Check | None) -> Check:
    """A failure that nothing in the other report excuses stands."""
    if other is None or other.status is Status.UNCHECKED:
        is_passed = check.status is Status.PASSED
        return (
            replace(check, status=Status.UNCHECKED, excuse=Excuse.UNPAIRED) if is_passed else check
        )
    outputs = list(map(_rejudged_output, check.outputs, other.outputs))
    return replace(check, outputs=outputs, status=worst_status(o.measure.status for o in outputs))


def _rejudged_output(output: Output, other: Output) -> Output:
    ours, theirs = output.measure, other.measure
    floor = unit_of(output.actual.dtype) / _WORSE
    ratio = (ours.error or 0) / (_WORSE * max(theirs.error or 0, floor))
    is_large = math.prod(output.actual.shape) >= _MIN_ELEMENTS
    if ours.status is Status.FAILED and theirs.flaw is ours.flaw and ratio <= 1:
        ours = replace(ours, status=Status.PASSED, flaw=None, ratio=ratio)
    elif ours.status is Status.PASSED and ratio > 1 and is_large:
        ours = replace(ours, status=Status.FAILED, flaw=Flaw.WORSE, ratio=ratio)
    return replace(output, measure=ours)
