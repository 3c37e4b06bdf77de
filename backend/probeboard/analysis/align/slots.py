"""Pairs the slots of paired calls: by key where both are written alike, else by meaning."""

import numpy as np

from probeboard.analysis.align.meanings import Meanings
from probeboard.analysis.align.pins import Pins
from probeboard.analysis.align.sides import Side, Sides, indices
from probeboard.core.operators import Trait, has_trait
from probeboard.trace import MAX, MIN, Role, SlotForm, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, take


def pair_slots(sides: Sides, pins: Pins) -> tuple[Ints, Bools]:
    """Each target slot's partner, and whether each target call is written otherwise."""
    calls = np.array(sides.ours.partner, np.int64)
    partner = _pair_by_key(sides, calls)
    reworded = _written_otherwise(sides, calls)
    reworded[_swapped_operands(sides, partner)] = True
    if pins.arguments:
        reworded |= (calls != ABSENT) & np.isin(sides.ours.calls.operator, list(pins.arguments))
    twin = sides.ours.calls.twin
    reworded |= take(reworded, twin, False) & (calls != ABSENT)
    partner[reworded[sides.ours.slots.call]] = ABSENT
    for call in indices(reworded):  # forward comes first, and backward follows it
        Meanings(sides, call, partner).pair(pins)
    return partner, reworded


def _pair_by_key(sides: Sides, calls: Ints) -> Ints:
    numbers: dict[tuple[Role, str], int] = {}

    def number(form: SlotForm) -> int:
        return numbers.setdefault((form.role, form.key), len(numbers))

    def places(side: Side, nodes: Ints) -> Ints:
        slots = side.slots
        # The outputs of a partial record are comparable only with those of another.
        partial = side.calls.partial[slots.call] & (slots.role == Role.OUTPUT)
        place: Ints = nodes[slots.call] << 32 | slots.by_form(number, np.int64) << 1 | partial
        return place

    ours = places(sides.ours, calls)
    theirs = places(sides.theirs, np.arange(len(sides.theirs.calls)))
    if np.array_equal(ours, theirs):
        return np.arange(len(ours))
    _, our_slots, their_slots = np.intersect1d(ours, theirs, return_indices=True)
    partner = np.full(len(ours), ABSENT)
    partner[our_slots] = their_slots
    return partner


def _written_otherwise(sides: Sides, calls: Ints) -> Bools:
    """Paired calls of another operator or class, or with other keys, or another kind of mask."""

    def outline(form: SlotForm) -> int:
        return hash((form.role, form.key, form.kind is ValueKind.TENSOR and form.dtype == "bool"))

    ours, theirs = (
        side.sum_by_call(side.slots.by_form(outline, np.int64))
        for side in (sides.ours, sides.theirs)
    )
    differ: Bools = ours != take(theirs, calls, 0)
    left, right = (np.array(side.calls.operator, object) for side in (sides.ours, sides.theirs))
    differ |= left != take(right, calls, None)
    differ &= calls != ABSENT
    return differ


@np.errstate(invalid="ignore", over="ignore")
def _swapped_operands(sides: Sides, partner: Ints) -> list[int]:
    """The calls that are `b + a` where the golden run has `a + b`."""
    ours, theirs = sides.ours.slots, sides.theirs.slots
    is_second = ours.by_form(lambda f: f.role is Role.INPUT and f.key == "1", bool)
    second = np.flatnonzero(is_second & (ours.kind == ValueKind.TENSOR) & (partner != ABSENT))
    second = second[(second > 0) & (partner[second - 1] != ABSENT)]

    def gap(our_slots: Ints, their_slots: Ints) -> Floats:
        apart = ours.statistics[our_slots] - theirs.statistics[partner[their_slots]]
        gaps: Floats = np.nan_to_num(np.abs(apart[:, [MAX, MIN]]), nan=0, posinf=1e300).sum(axis=1)
        return gaps

    straight = gap(second - 1, second - 1) + gap(second, second)
    crossed = gap(second - 1, second) + gap(second, second - 1)
    swapped: list[int] = ours.call[second[4 * crossed < straight]].tolist()
    return [call for call in swapped if has_trait(sides.ours.calls.operator[call], Trait.COMMUTES)]
