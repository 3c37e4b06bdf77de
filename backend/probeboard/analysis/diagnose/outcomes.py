"""Measures what the run produced, and says why silence has not earned a pass, if it has not.

Local bounds follow the errors that a call was given, so they can grow until they mean nothing.
Outcomes are therefore also held to a ceiling that only the precision and the weights' drift set.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from probeboard.analysis.align.outcomes import outcome_slots
from probeboard.analysis.diagnose.bounds import ALL_ERROR, Case
from probeboard.analysis.diagnose.origins import of_shared_weights
from probeboard.analysis.diagnose.rows import FLOAT32_NOISE, UNDERSTATED, Rows
from probeboard.analysis.measure import Evidence
from probeboard.analysis.reasons.outcomes import Doubt
from probeboard.analysis.results import Outcome, Statement, json_number
from probeboard.core.operators import Family, is_in_place
from probeboard.trace import MAX, CallKind, Phase, Role
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, take

_BUILT_UP = 6.0  # times the root of the roundoff: 1% in float32, 13% in float16, 38% in bfloat16
_IN_GRADIENTS = 3.0  # times more: they pass every layer twice, and cross its kinks
_PER_DRIFT = 10.0  # how far a model may enlarge the drift of its weights
_BY_BASELINE = 2.5
_LONGEST_CHAIN = 16
_LISTED = 5


@dataclass
class Outcomes:
    measured: list[Outcome] = field(default_factory=list)
    doubts: list[Statement] = field(default_factory=list)
    weight: Floats = field(default_factory=lambda: np.zeros(0))  # by row, its share of an outcome
    runaway: int = ABSENT  # a row that is beyond the ceiling


def judge_outcomes(case: Case, bound: Floats, is_joined: bool) -> Outcomes:
    """`bound` is what each row would be held to in a healthy run.

    In a trace joined from ranks, the layout leaves some values without a counterpart.
    """
    rows = case.rows
    found = Outcomes(weight=np.zeros(len(rows)))
    ceiling, flips = _ceiling(case), np.flatnonzero(case.errors.choices.flips)
    tolerance = np.minimum(bound, ceiling)
    if len(flips):  # a flipped choice excuses rows, but it earns no pass
        after = case.errors.choices.after_flip & rows.is_float & ~rows.is_parameter
        tolerance[after] = np.minimum(tolerance, case.at_level_of(int(flips[0])))[after]
    # What the user's own rules allow is inherited, and may grow.
    is_allowed = ~np.isnan(case.tolerances) & (rows.measures.differs | np.isinf(case.tolerances))
    is_allowed = np.logical_or.accumulate(is_allowed) if rows.is_ordered else is_allowed

    missing: list[str] = []
    groups = list(_groups(case, missing))
    has_tensors = any(rows.size[members].max() > 1 for _, members in groups)
    is_nonfinite = _is_nonfinite_in_both(rows) & ~np.isinf(case.tolerances)
    for name, members in groups:
        share = _shares(rows, members)
        found.weight[members] = np.maximum(found.weight[members], share)
        error = _combined(rows.measures.error[members], share)
        allowed = min(_combined(tolerance[members], share), float(ceiling[members].max()))
        # A scalar may be a difference of large terms, so tensors vouch for it where there are any.
        is_vouched = error > allowed and has_tensors and rows.size[members].max() == 1
        if is_allowed[members].any() or is_vouched or rows.is_discrete[members].all():
            allowed = _combined(np.maximum(bound[members], tolerance[members]), share)
        elif error > allowed:
            found.runaway = int(members[np.argmax(rows.error[members] * share)])
            found.doubts.append(_excess(case, found.runaway, name, error, allowed))
        if is_nonfinite[members].any():
            found.doubts.append(Statement.of(Doubt.NONFINITE_IN_BOTH, name=name))
        trace = rows.target.trace
        outcome = Outcome(name, json_number(error), json_number(allowed), trace.step, trace.rank)
        found.measured.append(outcome)

    if missing and not (is_joined and groups) and _is_unfiltered(rows):
        names = ", ".join(missing[:_LISTED] + ["..."] * (len(missing) > _LISTED))
        found.doubts.append(Statement.of(Doubt.OUTCOMES_MISSING, count=len(missing), names=names))
    return found


def _ceiling(case: Case) -> Floats:
    """By row, the most error that rounding and drift build up in a model that can be judged."""
    rows = case.rows
    precision = max(float(case.errors.rounding.max(initial=0)), FLOAT32_NOISE)
    ceiling = _BUILT_UP * math.sqrt(precision) + _PER_DRIFT * case.errors.drift.median
    by_row = np.where(rows.phase == Phase.FORWARD, ceiling, _IN_GRADIENTS * ceiling)
    if case.baseline is not None:
        by_row = np.fmax(by_row, _BY_BASELINE * case.baseline)
    capped: Floats = np.minimum(by_row, ALL_ERROR)
    return capped


def _groups(case: Case, missing: list[str]) -> Iterator[tuple[str, Ints]]:
    """Each outcome's name and rows. The names of those without a counterpart go to `missing`."""
    rows, judged = case.rows, case.errors.judged
    golden, is_ignored = rows.golden, np.isinf(case.tolerances)
    if rows.is_checkpoint:
        yield from _group("weights", judged & rows.is_tensor)
        return
    for name, slot in outcome_slots(golden.trace, golden.flow):
        row = int(golden.row_of_slot[slot])
        if (held := _counterpart(rows, judged, row)) != ABSENT:
            yield name, np.array([held])
        elif not is_ignored[row] and not rows.measures.other_checksum[row]:
            missing.append(name)

    tensors = rows.is_tensor & judged
    is_update = rows.kind == CallKind.UPDATE
    taken = is_update & ~rows.is_output & ~rows.is_parameter & ~rows.is_optimizer_state
    left = (rows.kind == CallKind.GRADIENTS) & rows.is_output
    last = np.zeros(len(rows), bool)
    last[np.flatnonzero(tensors & rows.is_backward & rows.is_output)[-1:]] = True
    gradients = next((one for one in (taken, left) if (one & tensors).any()), last)
    yield from _group("gradients", gradients & tensors & rows.is_float)
    yield from _group("updated weights", is_update & rows.is_output & tensors)

    lone = left & rows.is_tensor & (rows.target.slot == ABSENT) & ~is_ignored
    if lone.any() and (paired := set(golden.weight_names(left & rows.paired))):
        for weight in golden.weight_names(of_shared_weights(rows, lone)):
            if weight not in paired:
                missing.append("{}.{}.grad".format(*weight).lstrip("."))


def _group(name: str, members: Bools) -> Iterator[tuple[str, Ints]]:
    if members.any():
        yield name, np.flatnonzero(members)


def _counterpart(rows: Rows, judged: Bools, row: int) -> int:
    """The row, or an earlier one with the same golden value, in which the runs are compared."""
    for _ in range(_LONGEST_CHAIN):
        if row == ABSENT or judged[row]:
            return row
        node = int(rows.node[row])
        if (made := int(rows.golden.producer[row])) != ABSENT:
            row = made
        elif rows.is_computed[row] and rows.node_family[node] in (Family.COPY, Family.MOVE):
            row = rows.of_node(node)[0]
        else:
            break
    return ABSENT


def _shares(rows: Rows, members: Ints) -> Floats:
    """Tensors count as the parts of one vector."""
    squares = np.nan_to_num(rows.norm[members] ** 2, posinf=0)
    shares: Floats = squares / squares.sum() if squares.any() else squares + 1 / len(squares)
    return shares


def _combined(errors: Floats, share: Floats) -> float:
    return math.inf if np.isinf(errors).any() else math.sqrt(float(np.square(errors) @ share))


def _is_nonfinite_in_both(rows: Rows) -> Bools:
    """Minus infinity under a finite maximum is a mask."""
    flawed = []
    for run in rows.runs:
        slots = run.trace.slots
        is_mask = slots.masked & np.isfinite(slots.statistics[:, MAX])
        flawed.append(take(slots.nonfinite & ~is_mask, run.slot, False))
    both: Bools = flawed[0] & flawed[1]
    return both


def _excess(case: Case, row: int, name: str, error: float, allowed: float) -> Statement:
    rows, choices = case.rows, case.errors.choices
    if choices.after_flip[row]:
        where = flip_site(case)
        return Statement.of(Doubt.AFTER_NEAR_TIE, name=name, error=error, where=where)
    far = case.errors.judged & rows.is_output & rows.is_float & (rows.breadth > 3)
    first = np.argmax(far & (rows.error / case.errors.conditioning.cancellation > allowed))
    where = site_name(rows, int(rows.node[min(int(first) or row, row)]))
    return Statement.of(Doubt.AMPLIFIED, name=name, error=error, bound=allowed, where=where)


def flip_site(case: Case) -> str:
    choices = case.errors.choices
    first = int(np.argmax(choices.flips))
    made = np.flatnonzero(choices.made[: first + 1])
    return site_name(case.rows, int(case.rows.node[made[-1] if len(made) else first]))


def site_name(rows: Rows, node: int) -> str:
    run = rows.target if rows.target.call[node] != ABSENT else rows.golden
    calls, call = run.trace.calls, run.call[node]
    is_bare = calls.module[call] and calls.kind[call] == CallKind.OPERATOR
    return f"{calls.name[call]} ({calls.module[call]})" if is_bare else calls.name[call]


def _is_unfiltered(rows: Rows) -> bool:
    """A filter on calls is the user's own narrowing."""
    scope = rows.target.trace.scope
    return scope is None or (scope.all_calls and Phase.FORWARD in scope.phases)


def missing_phase(rows: Rows) -> Phase | None:
    """Backward or the optimizer's step, if the golden run has it and the target should show it."""
    target, golden = rows.target.trace, rows.golden.trace
    if not (_is_unfiltered(rows) and rows.is_ordered):
        return None
    for phase, shows in ((Phase.BACKWARD, _shows_backward), (Phase.OPTIMIZER, _shows_a_step)):
        is_wanted = target.scope is None or phase in target.scope.phases
        if is_wanted and (golden.calls.phase == phase).any() and shows(rows) is False:
            return phase
    return None


def _shows_backward(rows: Rows) -> bool:
    return bool((rows.target.trace.calls.phase == Phase.BACKWARD).any())


def _shows_a_step(rows: Rows) -> bool | None:
    """None for a dump that cannot record one."""
    trace, calls = rows.target.trace, rows.target.trace.calls
    if trace.scope and (rows.node_kind == CallKind.UPDATE).any():
        return bool((calls.kind == CallKind.UPDATE).any())  # clipping alone is no step
    if (calls.phase == Phase.OPTIMIZER).any() or len(trace.slots.sketches):
        return bool((calls.phase == Phase.OPTIMIZER).any())
    # msprobe shows a step only as operators, and records none after one that raised.
    operators = np.flatnonzero((calls.kind == CallKind.OPERATOR) & (calls.phase == Phase.FORWARD))
    if not len(operators) or Role.OUTPUT not in trace.slots.role[trace.slots_of(operators[-1])]:
        return None
    later = operators[operators > np.flatnonzero(calls.phase == Phase.BACKWARD).max(initial=0)]
    return any(is_in_place(calls.operator[call]) for call in later.tolist())  # unmarked, if old


def sensitivity(case: Case, bound: Floats) -> float | None:
    """The size of a random fault, in the median layer's result, that would have been seen."""
    rows = case.rows
    results = case.errors.judged & rows.is_float & (rows.is_computed | rows.stands_alone)
    # Where a difference cancels, agreement was the test, and the bound says nothing.
    results &= ~rows.any_by_node(rows.comparable & rows.is_float & ~case.errors.judged)[rows.node]
    forward = results & (rows.phase == Phase.FORWARD)
    chosen = (forward & (rows.family == Family.CONTRACTION), forward, results)
    if (layers := next((one for one in chosen if one.any()), None)) is None:
        return None
    seen = np.where(rows.stats_only, UNDERSTATED * bound, bound)
    seen = np.where(
        rows.measures.evidence == Evidence.CHECKSUM, np.fmax(bound, rows.roundoff), seen
    )
    return min(float(np.median(seen[layers])), 1.0)
