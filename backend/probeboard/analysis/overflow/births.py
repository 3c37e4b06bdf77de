"""Says what kind of origin a fresh non-finite value has, and why."""

import numpy as np

from probeboard.analysis.flow import Flow
from probeboard.analysis.overflow.flaws import (
    MASK_LIKE,
    NONFINITE,
    Flaw,
    spell,
    tally,
    unread_floats,
)
from probeboard.analysis.overflow.origins import Nature, Origin
from probeboard.analysis.reasons import Parameter
from probeboard.analysis.reasons.overflow import OverflowDetail, OverflowReason
from probeboard.analysis.results import Cause, Statement, Suspect
from probeboard.core.operators import Trait, canonical_name, has_trait
from probeboard.trace import MAX, MIN, CallKind, Phase, Role, ValueKind, dtypes
from probeboard.trace.arrays import ABSENT, Ints

# They give infinity at a pole or outside their domain, whatever the dtype's range.
_HARMLESS = {
    Nature.MASK: OverflowReason.HARMLESS_MASK,
    Nature.UNINITIALISED: OverflowReason.HARMLESS_UNINITIALISED,
}


class Births:
    def __init__(self, flow: Flow, flaws: Ints) -> None:
        self._flow, self._trace, self._flaws = flow, flow.trace, flaws
        self.unread = unread_floats(flow)

    def uninitialised(self, slot: int) -> Origin:
        return self._origin(
            Nature.UNINITIALISED, slot, Cause.NONFINITE, OverflowReason.HARMLESS_UNINITIALISED
        )

    def of_input(self, slot: int, parameter: int = ABSENT) -> Origin | None:
        """For a value that no recorded call made. None if it is nothing to report."""
        if not self._flaws[slot] & NONFINITE:
            return None
        if self._is_additive_mask(slot):
            return self._mask(slot)
        if parameter != ABSENT:
            name = self._trace.slots.form_of(parameter).key
            return self._origin(
                Nature.BORN, slot, Cause.PARAMETER, OverflowReason.ARRIVES_IN_PARAMETER, name=name
            )
        holder = self._holder_with_finite_inputs(int(self._trace.slots.call[slot]))
        if holder == ABSENT:
            return self._origin(Nature.BORN, slot, Cause.INPUT, OverflowReason.ARRIVES_IN_INPUT)
        name = self._trace.slot_name(slot)
        return self._origin(
            Nature.BORN, slot, Cause.NONFINITE, OverflowReason.BORN_UNRECORDED, holder, name=name
        )

    def of_output(self, slot: int, takes_mask: bool) -> Origin | None:
        """For a value that its call made from finite inputs, or from a mask."""
        slots, calls = self._trace.slots, self._trace.calls
        call, flaw = int(slots.call[slot]), self._flaws[slot]
        inputs = [other for other in self._trace.slots_of(call) if slots.role[other] != Role.OUTPUT]
        asked_for_mask = any(slots.masked[other] for other in inputs)
        if not flaw & NONFINITE:
            return self._saturation(slot, inputs, asked_for_mask)
        if not flaw & ~MASK_LIKE and (asked_for_mask or self._is_additive_mask(slot)):
            return self._mask(slot)
        if call in calls.communication:
            return self._origin(
                Nature.RECEIVED, slot, Cause.COMMUNICATION, OverflowReason.ARRIVES_FROM_PEER
            )
        if takes_mask:
            return self._origin(Nature.BORN, slot, Cause.NONFINITE, OverflowReason.BORN_FROM_MASK)
        for scalar in inputs:
            if slots.kind[scalar] == ValueKind.NUMBER and self._flaws[scalar] & NONFINITE:
                given = {"argument": slots.form_of(scalar).key, "given": spell(self._flaws[scalar])}
                reason = OverflowReason.BORN_FROM_SCALAR
                return self._origin(Nature.BORN, slot, Cause.NONFINITE, reason, ABSENT, **given)
        if self.unread[inputs].any():
            return self._origin(Nature.BORN, slot, Cause.NONFINITE, OverflowReason.FIRST_SEEN)
        largest = np.abs(slots.statistics[inputs][:, [MAX, MIN]])
        largest = largest[np.isfinite(largest)].max(initial=0.0)
        is_pole = has_trait(calls.operator[call], Trait.POLE) or calls.phase[call] == Phase.BACKWARD
        if flaw & Flaw.NAN or is_pole or largest <= 1:
            return self._origin(Nature.BORN, slot, Cause.NONFINITE, OverflowReason.BORN)
        sizes: dict[str, Parameter] = {"largest": float(largest), "limit": self._limit(slot)}
        return self._origin(
            Nature.BORN, slot, Cause.NONFINITE, OverflowReason.BORN_TOO_LARGE, ABSENT, **sizes
        )

    def _saturation(self, slot: int, inputs: list[int], asked_for_mask: bool) -> Origin | None:
        slots, limit = self._trace.slots, self._limit(slot)
        operator = canonical_name(self._trace.calls.operator[slots.call[slot]])
        asked_for_limit = has_trait(operator, Trait.CLIPS) or any(
            self._flaws[other] & Flaw.AT_LARGEST
            or (
                slots.kind[other] == ValueKind.NUMBER
                and slots.statistics[other, MAX] >= 0.99 * limit
            )
            for other in inputs
        )
        is_mask = self._flaws[slot] == Flaw.AT_LOWEST and (
            asked_for_mask or slots.statistics[slot, MAX] == 0
        )
        if asked_for_limit or is_mask:
            return None
        return self._origin(
            Nature.SATURATED, slot, Cause.NONFINITE, OverflowReason.SATURATED, limit=limit
        )

    def _is_additive_mask(self, slot: int) -> bool:
        """Nothing but -inf and values up to zero, or a value that its name calls a mask."""
        slots = self._trace.slots
        if (
            self._flaws[slot] & ~MASK_LIKE
            or self._trace.calls.phase[slots.call[slot]] != Phase.FORWARD
        ):
            return False
        return (
            bool(slots.statistics[slot, MAX] in (0, -np.inf)) or "mask" in slots.form_of(slot).key
        )

    def _holder_with_finite_inputs(self, call: int) -> int:
        """The module whose own code must have made what `call` took; in backward, `call`."""
        calls, slots = self._trace.calls, self._trace.slots
        if calls.phase[call] == Phase.BACKWARD:
            return call
        for outer in calls.ancestors(call):
            inputs = [
                slot for slot in self._trace.slots_of(outer) if slots.role[slot] == Role.INPUT
            ]
            if inputs and not any(self._flaws[slot] & NONFINITE & ~MASK_LIKE for slot in inputs):
                return outer if calls.kind[outer] == CallKind.MODULE else ABSENT
        return ABSENT

    def _limit(self, slot: int) -> float:
        return dtypes.float_format(self._trace.slots.dtype[slot]).largest

    def _mask(self, slot: int) -> Origin:
        return self._origin(Nature.MASK, slot, Cause.NONFINITE, OverflowReason.MASK_ESCAPES)

    def _origin(
        self,
        nature: Nature,
        slot: int,
        cause: Cause,
        reason: OverflowReason,
        blamed: int = ABSENT,
        /,
        **more: Parameter,
    ) -> Origin:
        trace, form = self._trace, self._trace.slots.form_of(slot)
        call = int(trace.slots.call[slot])
        parameters = {
            "value": spell(self._flaws[slot]),
            "dtype": form.dtype,
            "name": form.key,
            **more,
        }
        blamed = call if blamed == ABSENT else blamed
        harmless = _HARMLESS.get(nature, OverflowReason.HARMLESS_GONE)
        suspect = Suspect.at(trace, blamed, cause, reason, parameters, slot)
        if counts := tally(trace.slots, slot):
            suspect = suspect.detailed(Statement.of(OverflowDetail.NONFINITE_COUNT, **counts))
        return Origin(
            nature,
            call,
            suspect,
            Suspect.at(trace, blamed, cause, harmless, parameters, slot),
        )
