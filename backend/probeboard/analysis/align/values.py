"""The paired values of paired calls, while pairs may still be taken back."""

import math

from probeboard.analysis.align.likeness import same_order
from probeboard.analysis.align.sides import Sides
from probeboard.core.operators import argument_name
from probeboard.trace import Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT, Ints

_REORDERED = 0.01  # a few elements that drifted leave the statistics alone too, but stay nearer


class PairedValues:
    """Calls and slots are the target's. `partner` holds each slot's, and is changed in place."""

    def __init__(self, sides: Sides, partner: Ints) -> None:
        self._sides, self._ours, self._likeness = sides, sides.ours, sides.likeness
        self.partner = partner

    def taken(self, call: int) -> float:
        """The distance at the call's first tensor input. NaN if there is none to compare."""
        return math.nan if call == ABSENT else self._distance(self._ours.main_input[call])

    def given(self, call: int) -> float:
        """The largest distance among the call's outputs."""
        outputs = self.slots(call, Role.OUTPUT) if call != ABSENT else []
        return max((d for d in map(self._distance, outputs) if d >= 0), default=math.nan)

    def result(self, call: int) -> float:
        """The distance at the call's first tensor output."""
        return self._distance(self._ours.main_output[call])

    def gives_other_shapes(self, call: int) -> bool:
        slot = self._ours.main_output[call]
        other = ABSENT if slot == ABSENT else self.partner[slot]
        return other != ABSENT and not same_order(
            self._ours.slots.form_of(slot).shape, self._sides.theirs.slots.form_of(other).shape
        )

    def slots(self, call: int, role: Role) -> list[int]:
        return [slot for slot in self._ours.trace.slots_of(call) if self._ours.role[slot] == role]

    def disagrees(self, slot: int, level: float) -> bool:
        return self._distance(slot) > self._likeness.tolerance(level)

    def is_convention(self, slot: int, level: float) -> bool:
        """Whether a value that changed no result differs in a way that conventions do."""
        ours, theirs, other = self._ours.slots, self._sides.theirs.slots, self.partner[slot]
        if other == ABSENT:
            return False
        form, its_form = ours.form_of(slot), theirs.form_of(other)
        if form.kind is its_form.kind is ValueKind.TENSOR:
            # A weight may be laid out otherwise, but other numbers in it are worth knowing.
            may_be = not self._is_weight(slot) or (
                self._distance(slot) > _REORDERED and self._likeness.same_elements(slot, other)
            )
            return may_be and self.disagrees(slot, level)
        kinds = form.kind, its_form.kind
        if ValueKind.TENSOR in kinds or ValueKind.NONE in kinds:
            return ValueKind.TENSOR in kinds  # None may be an object that was not described
        # A constant or a named switch, such as an epsilon, matters even where rounding hides it.
        is_setting = form.dtype == its_form.dtype != "int" and (
            form.dtype == "float" or not form.key[:1].isdigit()
        )
        return not is_setting and bool(ours.value[slot] != theirs.value[other])

    def is_other_switch(self, slot: int) -> bool:
        """Whether it is a flag, a name or a count that differs."""
        ours, theirs, other = self._ours.slots, self._sides.theirs.slots, self.partner[slot]
        if other == ABSENT or self._ours.is_tensor[slot] or ours.form_of(slot).dtype == "float":
            return False
        return bool(ours.value[slot] != theirs.value[other])

    def part(self, call: int) -> None:
        self._sides.part(call)
        self.partner[self._ours.trace.slots_of(call)] = ABSENT

    def _is_weight(self, slot: int) -> bool:
        """A module's parameter, or that parameter as an operator's argument."""
        ours = self._ours
        form, call = ours.slots.form_of(slot), ours.slots.call[slot]
        if form.role is Role.INPUT and ours.job[call] and ours.phase[call] == Phase.FORWARD:
            return argument_name(ours.calls.operator[call], form.key) in ("weight", "bias")
        return form.role is Role.PARAMETER

    def _distance(self, slot: int) -> float:
        other = ABSENT if slot == ABSENT else int(self.partner[slot])
        are_tensors = (
            other != ABSENT and self._ours.is_tensor[slot] and self._sides.theirs.is_tensor[other]
        )
        return self._likeness.distance(slot, other) if are_tensors else math.nan


def finite(distance: float) -> float:
    """A distance as a level of error to go on from."""
    return distance if math.isfinite(distance) else 0.0
