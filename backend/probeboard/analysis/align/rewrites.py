"""Takes back pairs that differ only because the two sides reach one result by different steps.

Scaling the query or scaling the scores gives the same attention, yet the two `matmul` calls pair
by name and their values differ. So where code was rewritten, a pair that disagrees is kept only
if the disagreement lasts until the next point that both sides pass. That point always stays
paired, so whatever does last is still judged.
"""

from collections.abc import Iterable

from probeboard.analysis.align.pins import Pins
from probeboard.analysis.align.sides import Body, Sides, indices
from probeboard.analysis.align.stretches import stretches
from probeboard.analysis.align.values import PairedValues, finite
from probeboard.core.operators import value_name
from probeboard.trace import CallKind, Phase, Role
from probeboard.trace.arrays import ABSENT, Bools, Ints


class Rewrites:
    """Calls and slots are the target's. `partner` holds each slot's, and is changed in place."""

    def __init__(self, sides: Sides, partner: Ints, reworded: Bools, pins: Pins) -> None:
        self._sides, self._ours, self._tolerance = sides, sides.ours, sides.likeness.tolerance
        self._values, self._pins = PairedValues(sides, partner), pins
        self._reworded = set(indices(reworded))
        self._doubtful: set[int] = set()  # forward calls whose gradients may differ harmlessly
        self._relaid: set[tuple[str | None, str]] = set()  # parameters in another layout
        self.bridged: tuple[list[int], list[int]] = ([], [])  # each side's calls in such code

    def settle(self, bodies: Iterable[Body]) -> None:
        ours = self._ours
        switched: set[int] = set()
        for body in bodies:
            if touched := self._touched(body):
                self._settle_operators(body, touched)
                if body.owner != ABSENT and body.owner not in switched:
                    switched.update([body.owner, *ours.calls.ancestors(body.owner)])
            if body.owner != ABSENT and body.owner in ours.holders:
                self._settle_children(body)
        for call in sorted(self._reworded):
            if ours.partner[call] != ABSENT and ours.phase[call] == Phase.FORWARD:
                self._settle_arguments(call)
        for call in switched:
            self._settle_switches(call)
        if self._doubtful:
            self._settle_backward()

    def _touched(self, body: Body) -> set[int]:
        """Our operators that are written otherwise, and calls that follow others than there.

        ABSENT stands for the end of the body.
        """
        ours, theirs = self._ours, self._sides.theirs
        touched = {call for call in self._reworded.intersection(body.ours) if ours.job[call]}
        in_their_order = [theirs.partner[call] for call in body.theirs]
        if in_their_order != body.ours:
            before = dict(zip([*in_their_order, ABSENT], [None, *in_their_order], strict=True))
            for previous, call in zip([None, *body.ours], [*body.ours, ABSENT], strict=True):
                if before.get(call, ABSENT) != previous:
                    touched.add(call)
        return touched

    def _settle_operators(self, body: Body, touched: set[int]) -> None:
        place = {call: at for at, call in enumerate(body.theirs, 1)}
        start = 0
        for operators, end, level in stretches(self._sides, self._values, body):
            calls = operators if end == ABSENT else [*operators, end]
            stop = len(body.theirs) if end == ABSENT else place.get(self._ours.partner[end], 0)
            if end in touched or not touched.isdisjoint(operators):
                self._doubtful.update(operators)
                if level is not None:
                    self._bridge(body, calls, body.theirs[start:stop])
                self._part_disagreeing(operators, level)
            start = max(start, stop)

    def _bridge(self, body: Body, our_calls: list[int], their_calls: list[int]) -> None:
        """Operators that one dump merely left out are missing evidence, unless they only move
        elements or a module's result vouches for them, as it does for compiled code."""
        ours = self._ours
        both = (ours, our_calls), (self._sides.theirs, their_calls)
        is_rewritten = (
            body.owner != ABSENT
            or all(any(map(side.is_free, calls)) for side, calls in both)
            or any(ours.job[call] for call in self._reworded.intersection(our_calls))
        )
        for (side, calls), bridged in zip(both, self.bridged, strict=True):
            bridged += (call for call in calls if is_rewritten or side.rearranges(call))

    def _part_disagreeing(self, operators: list[int], level: float | None) -> None:
        """With no `level` the fault may be here, so only results of other shapes part."""
        ours, values = self._ours, self._values
        for call in operators:
            if ours.partner[call] == ABSENT or self._is_pinned(call):
                continue
            if level is None:
                if values.gives_other_shapes(call):
                    values.part(call)
            elif values.disagrees(ours.main_output[call], level):
                values.part(call)
            else:
                self._part_conventions(ours.trace.slots_of(call), level)

    def _settle_children(self, body: Body) -> None:
        """A module that only seemed to be the same one, or that ends a residual sum later."""
        ours, values = self._ours, self._values
        for call in filter(self._is_guessed_container, body.ours):
            level, outcome = finite(values.taken(body.owner)), values.given(body.owner)
            if outcome <= self._tolerance(level):
                ends = {ours.main_input[call], ours.main_output[call]} - {ABSENT}
                if self._part_conventions(ends, max(level, outcome)):
                    self._doubtful.add(call)

    def _is_guessed_container(self, call: int) -> bool:
        """Layers that hold a weight and no other module are the evidence, and stay."""
        ours, theirs, other = self._ours, self._sides.theirs, self._ours.partner[call]
        if ours.kind[call] != CallKind.MODULE or ours.calls.module[call] in self._pins.paths:
            return False
        same_path = ours.calls.module[call] == theirs.calls.module[other]
        if same_path and ours.calls.operator[call] == theirs.calls.operator[other]:
            return False
        is_layer = call not in ours.holders and other not in theirs.holders
        return not (is_layer and self._values.slots(call, Role.PARAMETER))

    def _settle_arguments(self, call: int) -> None:
        """A call that gives the same result was given the same thing, however that is spelled."""
        ours, values = self._ours, self._values
        given = values.given(call)
        if given <= self._tolerance(values.taken(call)):
            self.bridged[0].append(call)
            weights = values.slots(call, Role.PARAMETER)
            others = set(values.slots(call, Role.INPUT)) - {ours.main_input[call]}
            if parted := self._part_conventions([*weights, *others], given):
                self._doubtful.add(call)
                self._relaid.update(self._weight_name(slot) for slot in parted if slot in weights)
        elif ours.rearranges(call) and not self._is_pinned(call):
            values.part(call)  # another order of axes; what is computed from it tells
            self._doubtful.add(call)

    def _settle_switches(self, call: int) -> None:
        """A setting such as `use_flash` that chose other code, with the same result."""
        values = self._values
        switches = [slot for slot in values.slots(call, Role.INPUT) if values.is_other_switch(slot)]
        if switches and values.given(call) <= self._tolerance(values.taken(call)):
            values.partner[switches] = ABSENT

    def _settle_backward(self) -> None:
        """Gradients in rewritten code are held to those of the next call that is not in it."""
        ours, values = self._ours, self._values
        twins, repeats = ours.calls.twin.tolist(), ours.calls.repeats.tolist()
        trusted = ABSENT
        for call in reversed(indices((ours.calls.phase != Phase.FORWARD) | ~ours.is_original)):
            if ours.partner[call] == ABSENT:
                continue
            source, slots = max(twins[call], repeats[call]), ours.trace.slots_of(call)
            if source == ABSENT:
                if self._relaid and ours.kind[call] in (CallKind.GRADIENTS, CallKind.UPDATE):
                    relaid = [slot for slot in slots if self._weight_name(slot) in self._relaid]
                    values.partner[relaid] = ABSENT
            elif ours.partner[source] == ABSENT:
                values.part(call)
            elif source not in self._doubtful:
                trusted = call if ours.main_input[call] != ABSENT else trusted
            elif trusted != ABSENT:
                level = max(finite(values.taken(trusted)), finite(values.result(trusted)))
                self._part_conventions(slots, level)

    def _part_conventions(self, slots: Iterable[int], level: float) -> list[int]:
        parted = [slot for slot in slots if self._values.is_convention(slot, level)]
        self._values.partner[parted] = ABSENT
        return parted

    def _is_pinned(self, call: int) -> bool:
        return call in self._pins.calls or call in self._pins.operators

    def _weight_name(self, slot: int) -> tuple[str | None, str]:
        slots = self._ours.slots
        name = value_name(slots.form_of(slot).key.partition(".")[0])
        return self._ours.calls.module[slots.call[slot]], name
