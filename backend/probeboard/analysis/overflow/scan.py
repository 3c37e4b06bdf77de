"""Follows each non-finite value of a trace from where it appears to where it ends."""

from dataclasses import replace

import numpy as np

from probeboard.analysis.causality import events_of
from probeboard.analysis.flow import Flow
from probeboard.analysis.overflow.births import Births
from probeboard.analysis.overflow.flaws import MASK_LIKE, NONFINITE, Flaw, flaws_of
from probeboard.analysis.overflow.origins import Nature, Origin, OverflowSummary
from probeboard.analysis.overflow.sinks import find_sinks
from probeboard.analysis.results import Hop, Site
from probeboard.core.warnings import Warn
from probeboard.trace import MAX, CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT

MAX_HOPS = 40  # of one origin on one rank
MAX_HARMLESS = 50
_INERT = (Nature.MASK, Nature.UNINITIALISED)


def scan_trace(trace: Trace) -> OverflowSummary:
    scan = _Scan(trace)
    origins = scan.run()
    is_minor = [
        not (one.harmful or one.sent_by or one.nature is Nature.RECEIVED) for one in origins
    ]
    listed = [
        origin
        for origin, minor, count in zip(origins, is_minor, np.cumsum(is_minor), strict=True)
        if not minor or count <= MAX_HARMLESS
    ]
    tensors = (trace.slots.kind == ValueKind.TENSOR) & (trace.slots.size > 0)
    known, total = int(trace.slots.known[tensors, MAX].sum()), int(tensors.sum())
    enough = 0 < total <= 2 * known
    warnings = list(trace.warnings)
    if not enough:
        warnings.append(Warn.FEW_STATISTICS.about(trace.label, count=known, total=total))
    elif unread := scan.unread_outcomes():
        name = trace.slot_name(unread[0])
        warnings.append(Warn.RESULT_UNMEASURED.about(trace.label, name=name))
        enough = False
    return OverflowSummary(
        trace.step,
        trace.rank,
        listed,
        len(origins) - len(listed),
        events_of(trace),
        trace.complete and enough,
        warnings,
    )


class _Scan:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._flow = Flow(trace)
        self._flaws = flaws_of(trace.slots)
        self._births = Births(self._flow, self._flaws)
        self._origins: list[Origin] = []
        self._origin_of: dict[int, Origin] = {}  # by slot
        self._by_fingerprint: dict[int, Origin] = {}
        self._made_inside: dict[int, Origin] = {}  # by call: the latest that its children gave
        self._unused: dict[int, Origin] = {}  # outputs that no later call has taken, oldest first
        self._joined: list[tuple[Origin, Origin]] = []  # the second carries the first on
        self._latest_hop: dict[int, int] = {}  # a call, by the id of its origin

    def run(self) -> list[Origin]:
        slots = self._trace.slots
        flawed = (self._flaws != 0) & (
            (slots.kind == ValueKind.TENSOR) | (slots.role == Role.OUTPUT)
        )
        for call in np.unique(slots.call[flawed]).tolist():
            self._visit(call, [slot for slot in self._trace.slots_of(call) if flawed[slot]])
        if self._origins:
            self._mark_harm()
        return [origin for origin in self._origins if not self._fold_into_forward(origin)]

    def unread_outcomes(self) -> list[int]:
        """A NaN in any other unread tensor would still show in these."""
        if not self._births.unread.any():
            return []
        sinks, slots = find_sinks(self._trace), self._trace.slots
        is_result = sinks.final & (self._trace.calls.phase[slots.call] == Phase.FORWARD)
        return np.flatnonzero(self._births.unread & (sinks.fatal | is_result)).tolist()

    def _visit(self, call: int, flawed: list[int]) -> None:
        calls, role = self._trace.calls, self._trace.slots.role
        outputs = [slot for slot in flawed if role[slot] == Role.OUTPUT]
        inputs = [slot for slot in flawed if role[slot] != Role.OUTPUT]
        taken = [origin for slot in inputs if (origin := self._trace_input(slot))]
        if call in calls.communication:
            for origin in taken:
                origin.sent_by.append(call)
        taken += self._through_scalars(call)
        made = None
        for slot in outputs:
            made = self._trace_output(slot, [made, *taken] if made else taken) or made
        if self._uses_values(call):
            for slot in inputs:
                self._unused.pop(self._flow.producer[slot], None)

    def _uses_values(self, call: int) -> bool:
        """A test such as `isnan` looks at a value without taking its place."""
        slots = self._trace.slots
        rows = self._trace.slots_of(call)
        return any(slots.role[slot] == Role.OUTPUT and slots.roundoff[slot] for slot in rows)

    def _trace_input(self, slot: int) -> Origin | None:
        flow = self._flow
        if flow.uninitialised[slot]:
            return None
        origin = self._by_edge(slot)
        if origin and origin.nature is not Nature.UNINITIALISED:
            return origin
        origin = self._by_fingerprint.get(int(flow.fingerprint[slot]))
        recorded = self._trace.slots.parameter[slot]
        if (owner := int(flow.parameter[slot] if recorded == ABSENT else recorded)) != ABSENT:
            origin = self._origin_of.get(owner)
            origin = origin or self._add(self._births.of_input(slot, owner), owner)
        elif origin is None or origin.nature is Nature.UNINITIALISED:
            origin = self._through_unrecorded(slot) or self._add(self._births.of_input(slot), slot)
        return origin

    def _by_edge(self, slot: int) -> Origin | None:
        """All NaN tensors of a size look alike, so only a recorded producer tells them apart."""
        return self._origin_of.get(int(self._trace.slots.producer[slot]))

    def _through_unrecorded(self, slot: int) -> Origin | None:
        """A slice, cast or join that was not recorded changes a value's fingerprint."""
        flaw, is_mask_like = self._flaws[slot], not self._flaws[slot] & ~MASK_LIKE
        if not flaw & NONFINITE:
            return None
        for origin in reversed(self._unused.values()):
            if origin.nature not in _INERT or (is_mask_like and origin.nature is Nature.MASK):
                return origin
        latest = next((one for one in reversed(self._origins) if one.nature is Nature.MASK), None)
        return latest if is_mask_like else None

    def _through_scalars(self, call: int) -> list[Origin]:
        """`item()` is not recorded, so a scalar goes back to an unused tensor of one element."""
        slots = self._trace.slots
        flaws = {
            self._flaws[slot]
            for slot in self._trace.slots_of(call)
            if slots.kind[slot] == ValueKind.NUMBER and slots.role[slot] == Role.INPUT
        } - {0}
        return [
            origin
            for slot, origin in (self._unused.items() if flaws else ())
            if slots.size[slot] == 1 and self._flaws[slot] in flaws and origin.nature not in _INERT
        ][-1:]

    def _trace_output(self, slot: int, taken: list[Origin]) -> Origin | None:
        trace, flaw = self._trace, self._flaws[slot]
        call = int(trace.slots.call[slot])
        if self._flow.uninitialised[slot]:
            return self._add(self._births.uninitialised(slot), slot) if flaw & NONFINITE else None
        if handed_on := self._by_edge(slot):
            self._carry(handed_on, call, slot)
            return handed_on
        if inner := self._made_inside.get(call):
            taken = [inner, *taken]
        if trace.calls.kind[call] in (CallKind.GRADIENTS, CallKind.SAVED):
            taken = [origin for origin in [self._through_unrecorded(slot)] if origin]
        live = [origin for origin in taken if origin.nature not in _INERT]
        if flaw & NONFINITE:  # saturated values are finite, so what overflows from them is born
            live = [origin for origin in live if origin.nature is not Nature.SATURATED]
        masks = [origin for origin in taken if origin.nature is Nature.MASK]
        carried = live or (masks if flaw & Flaw.MINUS_INF and not flaw & ~MASK_LIKE else [])
        origin = min(carried, key=lambda one: one.position, default=None)
        self._joined += [(one, origin) for one in live if origin and one is not origin]
        origin = origin or self._add(self._births.of_output(slot, bool(masks)), slot)
        if origin:
            self._carry(origin, call, slot)
        return origin

    def _add(self, origin: Origin | None, slot: int) -> Origin | None:
        if origin:
            self._origins.append(origin)
            self._origin_of[slot] = self._by_fingerprint[int(self._flow.fingerprint[slot])] = origin
        return origin

    def _carry(self, origin: Origin, call: int, slot: int) -> None:
        calls, fingerprint = self._trace.calls, int(self._flow.fingerprint[slot])
        self._origin_of[slot] = self._by_fingerprint[fingerprint] = self._unused[slot] = origin
        self._unused.pop(self._flow.producer[slot], None)  # the same value, handed on
        if calls.parent[call] != ABSENT:
            self._made_inside[int(calls.parent[call])] = origin
        is_landmark = calls.kind[call] != CallKind.OPERATOR or calls.parent[call] == ABSENT
        if not is_landmark or call in (origin.position, self._latest_hop.get(id(origin))):
            return
        self._latest_hop[id(origin)] = call
        if len(origin.path) < MAX_HOPS:
            origin.path.append(Hop(**Site.fields_of(self._trace, call)))
        else:
            origin.path[-1] = replace(origin.path[-1], omitted=origin.path[-1].omitted + 1)

    def _mark_harm(self) -> None:
        sinks, calls = find_sinks(self._trace), self._trace.calls
        for slot, origin in self._origin_of.items():
            is_left_over = sinks.final[slot] and slot in self._unused
            is_left_over |= self._trace.slots.are_only_weights  # and will be used
            if origin.nature is Nature.SATURATED:
                origin.harmful = True  # what follows from it is finite, and cannot be followed
            elif origin.nature is Nature.MASK:
                phase = calls.phase[self._trace.slots.call[slot]]
                origin.harmful |= bool(sinks.fatal[slot] and phase != Phase.OPTIMIZER)
            elif origin.nature is not Nature.UNINITIALISED:
                origin.harmful |= bool(sinks.fatal[slot] or is_left_over)
        for origin, carrier in reversed(self._joined):
            origin.harmful |= carrier.harmful

    def _fold_into_forward(self, origin: Origin) -> bool:
        """Backward reads what its forward call saved, so a harmful value there is the cause."""
        twin = int(self._trace.calls.twin[origin.position])
        if twin == ABSENT or origin.nature is not Nature.BORN:
            return False
        for slot in self._trace.slots_of(twin):
            cause = self._origin_of.get(slot) or self._by_edge(slot)
            if cause and cause.harmful and cause.nature not in _INERT:
                cause.sent_by += origin.sent_by
                cause.path += origin.path[: MAX_HOPS - len(cause.path)]
                return True
        return False
