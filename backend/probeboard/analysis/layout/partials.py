"""Finds the values of one rank that are only its term of a sum over ranks."""

import numpy as np

from probeboard.analysis.flow import Flow
from probeboard.analysis.layout.survey import digests_of
from probeboard.core.operators import Family, family_of
from probeboard.trace import CallKind, Phase, Role, SlotForm, Trace, ValueKind
from probeboard.trace.arrays import Bools

_LINEAR = (Family.COPY, Family.MOVE, Family.SUM, Family.PRODUCT)


def is_declared_partial(form: SlotForm) -> bool:
    return form.sharding is not None and any("partial" in one for one in form.sharding.placements)


class Partials:
    """Follows values back through linear calls by their digests, since DTensors lose edges."""

    def __init__(self, trace: Trace) -> None:
        self._trace, slots = trace, trace.slots
        self._digests = digests_of(slots)
        self._is_tensor: Bools = slots.kind == ValueKind.TENSOR
        self._is_output: Bools = self._is_tensor & (slots.role == Role.OUTPUT)

    def gradients(self) -> Bools:
        """Of parameters, wherever they are recorded."""
        calls, slots = self._trace.calls, self._trace.slots
        found = set(self._digests[self._is_output & (calls.kind[slots.call] == CallKind.GRADIENTS)])
        for call in np.flatnonzero(calls.phase == Phase.BACKWARD)[::-1].tolist():
            sizes = {slots.size[slot] for slot in self._passed_on(call, found)}
            found.update(self._digests[s] for s in self._inputs(call) if slots.size[s] in sizes)
        among = np.isin(self._digests, list(found)) & self._is_tensor
        gradients: Bools = among & (calls.phase[slots.call] == Phase.BACKWARD)
        return gradients

    def partial_sums(self) -> Bools:
        """Values on their way to a reduction, and those that a DTensor declares to be partial."""
        calls, slots, digests = self._trace.calls, self._trace.slots, self._digests
        declared = slots.by_form(is_declared_partial, bool)
        found, made = set(digests[declared]), set(digests[self._is_output])
        # Autograd adds up unseen. Then any result of that size in the module may be a term.
        unseen_sizes: set[float] = set()
        scope, of_buckets = "", Flow(self._trace).bookkeeping
        for call in reversed(range(len(calls))) if calls.communication else ():
            exchanges = () if of_buckets[call] else calls.communication.get(call, ())
            reduces = any("reduce" in one.operation for one in exchanges)
            if reduces:
                unseen_sizes, scope = set(), calls.module[call] or ""
            elif unseen_sizes and (calls.module[call] or "").startswith(scope):
                results = (slot for slot in self._trace.slots_of(call) if self._is_output[slot])
                found.update(digests[slot] for slot in results if slots.size[slot] in unseen_sizes)
            if reduces or self._passed_on(call, found):
                inputs = self._inputs(call)
                found.update(digests[inputs])
                if calls.parent[call] >= 0:
                    unseen_sizes.update(slots.size[s] for s in inputs if digests[s] not in made)
        partial_sums: Bools = np.isin(digests, list(found)) & self._is_tensor
        partial_sums &= (calls.kind[slots.call] != CallKind.UPDATE) & (slots.role != Role.PARAMETER)
        partial_sums |= declared
        return partial_sums

    def _passed_on(self, call: int, found: set[int]) -> list[int]:
        """A linear operator's results that are among these digests."""
        calls = self._trace.calls
        if calls.kind[call] != CallKind.OPERATOR or call in calls.communication:
            return []
        if family_of(calls.operator[call]) not in _LINEAR:
            return []
        slots = self._trace.slots_of(call)
        return [slot for slot in slots if self._is_output[slot] and self._digests[slot] in found]

    def _inputs(self, call: int) -> list[int]:
        slots = self._trace.slots_of(call)
        return [slot for slot in slots if self._is_tensor[slot] and not self._is_output[slot]]
