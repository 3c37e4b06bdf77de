"""Takes back pairs that differ only because the two sides reach one result by different steps.

Scaling the query or scaling the scores gives the same attention, yet the two `matmul` calls pair
by name and their values differ. So where code was rewritten, a pair that disagrees is kept only
if the disagreement lasts until the next point that both sides pass. That point always stays
paired, so whatever does last is still judged.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from probeboard.analysis.align.conventions import REARRANGING, WEIGHTED, value_name
from probeboard.analysis.align.pins import Pins
from probeboard.analysis.align.sides import Body, Sides, indices
from probeboard.trace import CallKind, Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Ints


class Rewrites:
    """`partner` is the golden slot of each target slot. It is changed in place."""

    def __init__(self, sides: Sides, partner: Ints, reworded: Bools, pins: Pins) -> None:
        self._sides, self._ours, self._likeness = sides, sides.ours, sides.likeness
        self._partner, self._reworded, self._pins = partner, reworded.tolist(), pins
        self._doubtful: set[int] = set()  # forward calls whose gradients may differ harmlessly
        self._relaid: set[tuple[str | None, str]] = set()  # parameters in another layout
        self.bridged: tuple[list[int], list[int]] = ([], [])  # each side's calls in such code

    def settle(self, bodies: Iterable[Body]) -> None:
        for body in bodies:
            if touched := self._touched(body):
                self._settle_body(body, touched)
            if body.owner != ABSENT and body.owner in self._ours.holders:
                self._settle_children(body)
        for call in indices(np.array(self._reworded, bool) & self._ours.is_original):
            if self._ours.partner[call] != ABSENT and self._ours.phase[call] == Phase.FORWARD:
                self._settle_conventions(call)
        if self._doubtful or self._relaid:
            self._settle_backward()

    def _touched(self, body: Body) -> set[int]:
        """Our calls that are written otherwise, or that follow golden calls which we lack.

        ABSENT stands for the end of the body.
        """
        ours, theirs = self._ours, self._sides.theirs
        in_their_order = [theirs.partner[call] for call in body.theirs]
        touched = {call for call in body.ours if self._reworded[call] and ours.job[call]}
        if in_their_order != body.ours:
            touched.update(call for call in body.ours if ours.partner[call] == ABSENT)
            previous = dict(zip([*body.ours, ABSENT], [None, *body.ours], strict=True))
            for before, call in zip([None, *in_their_order], [*in_their_order, None], strict=True):
                if call != ABSENT and previous.get(ABSENT if call is None else call) != before:
                    touched.add(ABSENT if call is None else call)
        return touched

    def _settle_body(self, body: Body, touched: set[int]) -> None:
        place = {call: at for at, call in enumerate(body.theirs)}
        start = 0
        for stretch, end, level in self._stretches(body):
            stop = len(body.theirs) if end == ABSENT else place.get(self._ours.partner[end], -1) + 1
            if end in touched or not touched.isdisjoint(stretch):
                self._doubtful.update(stretch)
                if level is not None:
                    self._bridge(
                        stretch if end == ABSENT else [*stretch, end], body.theirs[start:stop]
                    )
                    self._part_disagreeing(stretch, level)
            start = max(start, stop)

    def _bridge(self, our_calls: list[int], their_calls: list[int]) -> None:
        """What one side merely left out of its dump is missing evidence, unless it only moves."""
        ours, theirs = self._ours, self._sides.theirs
        both = (ours, our_calls), (theirs, their_calls)
        is_rewritten = all(any(map(side.is_free, calls)) for side, calls in both) or any(
            ours.job[call] and self._reworded[call] for call in our_calls
        )
        for (side, calls), bridged in zip(both, self.bridged, strict=True):
            bridged += (call for call in calls if is_rewritten or side.job[call] in REARRANGING)

    def _stretches(self, body: Body) -> Iterator[tuple[list[int], int, float | None]]:
        """The operators between points that both sides pass, the call that ends them, and the
        error there, or None if that error is new."""
        ours, tolerance = self._ours, self._likeness.tolerance
        level = _finite(self._distance(ours.main_input, body.owner))
        seen = {self._input_value(body.owner)}
        stretch: list[int] = []
        for call in body.ours:
            if not self._is_checkpoint(call):
                stretch.append(call)
                continue
            taken, given = (
                self._distance(main, call) for main in (ours.main_input, ours.main_output)
            )
            value = self._input_value(call)
            # A key's input says nothing of the query's operators before it, unless it is at fault.
            if value in seen and given > tolerance(max(level, taken)):
                yield stretch, call, level
                stretch = []
            elif value not in seen and not math.isnan(outcome := float(np.fmin(taken, given))):
                yield stretch, call, max(level, outcome) if outcome <= tolerance(level) else None
                stretch = []
            seen.add(value)
            level = max(level, _finite(given))
        outcome = self._outcome(body, stretch)
        yield stretch, ABSENT, max(level, outcome) if outcome <= tolerance(level) else None

    def _is_checkpoint(self, call: int) -> bool:
        ours = self._ours
        if ours.partner[call] == ABSENT:
            return False
        jobs = ours.job[call], self._sides.theirs.job[ours.partner[call]]
        return ours.kind[call] == CallKind.MODULE or not WEIGHTED.isdisjoint(jobs)

    def _outcome(self, body: Body, last: list[int]) -> float:
        """The error at the end of a body."""
        ours = self._ours
        if not math.isnan(own := self._distance(ours.main_output, body.owner)):
            return own
        alike = [call for call in last if ours.partner[call] != ABSENT and not self._reworded[call]]
        if ours.phase[body.ours[0]] == Phase.OPTIMIZER:
            # Two implementations of a step share no intermediate. The next step's weights tell.
            return 0.0 if 2 * len(alike) < max(len(body.ours), len(body.theirs)) else math.nan
        results = (self._distance(ours.main_output, call) for call in reversed(last))
        return next((distance for distance in results if not math.isnan(distance)), math.nan)

    def _part_disagreeing(self, operators: list[int], level: float) -> None:
        ours = self._ours
        for call in operators:
            if ours.partner[call] == ABSENT or call in self._pins.calls:
                continue
            result = ours.main_output[call]
            if self._disagrees(result, level) and call not in self._pins.operators:
                self._part(call)
                continue
            for slot in ours.trace.slots_of(call):
                if slot != result and self._is_convention(slot, level):
                    self._partner[slot] = ABSENT

    def _settle_children(self, body: Body) -> None:
        """A module that only seemed to be the same one, or that ends a residual sum later."""
        ours = self._ours
        for call in filter(self._is_guessed_container, body.ours):
            outcome = self._distance(ours.main_output, body.owner)
            level = _finite(self._distance(ours.main_input, body.owner))
            if outcome <= self._likeness.tolerance(level):
                for slot in (ours.main_input[call], ours.main_output[call]):
                    if self._disagrees(slot, max(level, outcome)):
                        self._partner[slot] = ABSENT
                        self._doubtful.add(call)

    def _is_guessed_container(self, call: int) -> bool:
        """Layers that hold a weight and no other module are the evidence, and stay."""
        ours, theirs = self._ours, self._sides.theirs
        if ours.kind[call] != CallKind.MODULE or ours.calls.module[call] in self._pins.paths:
            return False
        other = ours.partner[call]
        same_path = ours.calls.module[call] == theirs.calls.module[other]
        if same_path and ours.calls.operator[call] == theirs.calls.operator[other]:
            return False
        roles = ours.slots.role[ours.trace.slots_of(call)]
        return Role.PARAMETER not in roles or call in ours.holders or other in theirs.holders

    def _settle_conventions(self, call: int) -> None:
        """A call that gives the same result was given the same thing, however that is spelled."""
        ours = self._ours
        taken, given = (self._distance(main, call) for main in (ours.main_input, ours.main_output))
        if not given <= self._likeness.tolerance(taken):
            if ours.job[call] in REARRANGING and call not in self._pins.calls:
                self._part(call)  # another order of axes; what is computed from it tells
            return
        self.bridged[0].append(call)
        for slot in ours.trace.slots_of(call):
            is_main = slot in (ours.main_input[call], ours.main_output[call])
            if not is_main and self._is_convention(slot, given):
                if ours.slots.role[slot] == Role.PARAMETER:
                    self._relaid.add(self._parameter_name(slot))
                self._partner[slot] = ABSENT
                self._doubtful.add(call)

    def _is_convention(self, slot: int, level: float) -> bool:
        """Whether a value that changed no result differs in a way that conventions do."""
        ours, theirs, other = self._ours.slots, self._sides.theirs.slots, self._partner[slot]
        if other == ABSENT:
            return False
        form, its_form = ours.form_of(slot), theirs.form_of(other)
        if form.kind is its_form.kind is ValueKind.TENSOR:
            may_be = form.role is not Role.PARAMETER or self._likeness.same_elements(slot, other)
            return may_be and self._disagrees(slot, level)
        if form.kind is ValueKind.TENSOR or its_form.kind is ValueKind.TENSOR:
            return True
        # A named constant or switch, such as an epsilon, matters even where rounding hides it.
        is_setting = form.dtype == its_form.dtype != "int" and (
            form.dtype == "float" or not form.key[:1].isdigit()
        )
        return not is_setting and bool(ours.value[slot] != theirs.value[other])

    def _settle_backward(self) -> None:
        """Gradients in rewritten code are held to those of the next call that is not in it."""
        ours = self._ours
        twins, repeats = ours.calls.twin.tolist(), ours.calls.repeats.tolist()
        trusted = ABSENT
        for call in reversed(indices((ours.calls.phase != Phase.FORWARD) | ~ours.is_original)):
            source = max(twins[call], repeats[call])
            if ours.partner[call] == ABSENT:
                continue
            if source != ABSENT and ours.partner[source] == ABSENT:
                self._part(call)
            elif source in self._doubtful and trusted != ABSENT:
                level = max(map(_finite, self._distances(trusted)), default=0.0)
                for slot in ours.trace.slots_of(call):
                    if self._is_convention(slot, level):
                        self._partner[slot] = ABSENT
            elif ours.kind[call] in (CallKind.GRADIENTS, CallKind.UPDATE) and self._relaid:
                for slot in ours.trace.slots_of(call):
                    if self._parameter_name(slot) in self._relaid:
                        self._partner[slot] = ABSENT
            if (
                source not in self._doubtful
                and self._partner[ours.trace.slots_of(call)].max(initial=ABSENT) != ABSENT
            ):
                trusted = call

    def _parameter_name(self, slot: int) -> tuple[str | None, str]:
        slots = self._ours.slots
        name = value_name(slots.form_of(slot).key.partition(".")[0])
        return self._ours.calls.module[slots.call[slot]], name

    def _part(self, call: int) -> None:
        self._sides.part(call)
        self._partner[self._ours.trace.slots_of(call)] = ABSENT
        self._doubtful.add(call)

    def _distance(self, main: list[int], call: int) -> float:
        slot = ABSENT if call == ABSENT else main[call]
        return math.nan if slot == ABSENT else self._likeness.distance(slot, self._tensor_of(slot))

    def _distances(self, call: int) -> Iterator[float]:
        for slot in self._ours.trace.slots_of(call):
            if self._ours.slots.kind[slot] == ValueKind.TENSOR:
                yield self._likeness.distance(slot, self._tensor_of(slot))

    def _disagrees(self, slot: int, level: float) -> bool:
        return slot != ABSENT and self._likeness.disagree(slot, self._tensor_of(slot), level)

    def _tensor_of(self, slot: int) -> int:
        other = int(self._partner[slot])
        is_tensor = other != ABSENT and self._sides.theirs.slots.kind[other] == ValueKind.TENSOR
        return other if is_tensor else ABSENT

    def _input_value(self, call: int) -> bytes | None:
        slot = ABSENT if call == ABSENT else self._ours.main_input[call]
        return None if slot == ABSENT else self._ours.slots.statistics[slot].tobytes()


def _finite(distance: float) -> float:
    return distance if math.isfinite(distance) else 0.0
