"""Which changed arguments and settings are the user's doing, and could matter."""

import math
from collections.abc import Iterator

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import ACTIVATIONS, Family, plain_name
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE, Noise
from probeboard.trace import MAX, CallKind, Phase, ValueKind, dtypes
from probeboard.trace.arrays import ABSENT, Bools

SETTING_PREFIX = "self."

# Code asks its dtype for these, so they change with it: the epsilon, the largest, the least normal.
_DTYPE_LIMITS = [
    {2 * one.roundoff, one.largest, one.smallest / one.roundoff / 2}
    for one in dtypes.FLOAT_FORMATS.values()
    if one.roundoff < 0.01
]
_UPDATE_SWITCHES = frozenset({"amsgrad", "centered", "maximize", "nesterov"})
_HEED_TRAINING = (Family.UNKNOWN, Family.ATTENTION, Family.NORMALISATION, Family.RANDOM)
_WRITTEN_DIGITS = 6  # a number with more was computed


def changed_arguments(facts: Facts, noise: Noise) -> Bools:
    changed = noise.judged & facts.is_argument & (facts.error > FLOAT32_NOISE)
    for row in np.flatnonzero(changed).tolist():
        ours, theirs = values_of(facts, row)
        if isinstance(ours, float) and isinstance(theirs, float):
            is_measured = is_computed_number(ours) and is_computed_number(theirs)
            is_measured &= facts.error[row] < 4 * noise.blind_level[row] or _was_made(facts, row)
            changed[row] = not (is_measured or _follow_the_dtype(ours, theirs))
        elif _key_of(facts, row) == f"{SETTING_PREFIX}training":
            changed[row] = facts.family[row] in _HEED_TRAINING
    return changed


def argument_alarms(facts: Facts, changed: Bools) -> Iterator[Alarm]:
    """A changed factor or mode is a fault even where rounding hides its effect.

    Integers and most switches are not: many spell one thing in two ways, or come from data.
    """
    passes_input_on = facts.any_by_node(facts.is_output & (facts.origin != ABSENT))
    for row in np.flatnonzero(changed).tolist():
        node, values = facts.node[row], values_of(facts, row)
        if facts.family[row] == Family.RANDOM and passes_input_on[node]:
            continue  # a dropout that is switched off
        if is_setting(facts, row) and facts.node_holds[node]:
            continue  # if it matters, it is an argument of some call within
        is_factor = any(isinstance(value, float) for value in values)
        is_mode = all(isinstance(value, str) for value in values) and not is_setting(facts, row)
        is_mode &= facts.kind[row] == CallKind.OPERATOR
        is_switch = facts.kind[row] == CallKind.UPDATE and _key_of(facts, row) in _UPDATE_SWITCHES
        if is_factor or is_mode or is_switch:
            yield Alarm(row, Sign.SETTING if facts.phase[row] == Phase.OPTIMIZER else Sign.ARGUMENT)


def activation_alarms(facts: Facts) -> Iterator[Alarm]:
    """So is another activation, where that is all that a module does differently."""
    alignment = facts.alignment
    alone = ~facts.node_paired & (facts.node_phase == Phase.FORWARD) & (alignment.parent != ABSENT)
    if not alone.any():
        return
    names = facts.by_operator(plain_name, object)
    swaps = alone & (
        np.bincount(alignment.parent[alone], minlength=facts.nodes)[alignment.parent] == 2
    )
    swaps &= (facts.node_kind == CallKind.OPERATOR) & np.isin(names, list(ACTIVATIONS))
    theirs = {
        alignment.parent[node]: names[node]
        for node in np.flatnonzero(swaps & (alignment.target_call == ABSENT))
    }
    for node in np.flatnonzero(swaps & (alignment.target_call != ABSENT)).tolist():
        if theirs.get(alignment.parent[node], names[node]) != names[node] and facts.rows_of(node):
            yield Alarm(facts.rows_of(node)[-1], Sign.ARGUMENT)


def is_setting(facts: Facts, row: int) -> bool:
    return _key_of(facts, row).startswith(SETTING_PREFIX)


def _key_of(facts: Facts, row: int) -> str:
    slot = int(facts.alignment.target_slot[row])
    return "" if slot == ABSENT else facts.alignment.target.slots.form_of(slot).key


def values_of(facts: Facts, row: int) -> tuple[object, object]:
    alignment = facts.alignment
    return (
        alignment.target.slots.value[alignment.target_slot[row]],
        alignment.golden.slots.value[alignment.golden_slot[row]],
    )


def is_computed_number(number: float) -> bool:
    return float(f"{number:.{_WRITTEN_DIGITS}g}") != number


def _was_made(facts: Facts, row: int) -> bool:
    """Whether some earlier call gave this number, as `item` does."""
    slots, slot = facts.alignment.target.slots, facts.alignment.target_slot[row]
    scalars = (slots.size[:slot] == 1) & (slots.kind[:slot] == ValueKind.TENSOR)
    return bool((slots.statistics[:slot][scalars, MAX] == slots.statistics[slot, MAX]).any())


def _follow_the_dtype(ours: float, theirs: float) -> bool:
    def is_limit(number: float) -> bool:
        limits = (limit for limits in _DTYPE_LIMITS for limit in limits)
        return math.isinf(number) or any(
            math.isclose(abs(number), one, rel_tol=0.02) for one in limits
        )

    are_masks = max(ours, theirs) <= -9900
    return are_masks or (is_limit(ours) and is_limit(theirs))
