"""Patterns that statistics show, and that sketches confirm where there are any."""

import numpy as np

from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.narrowing import narrower_dtype
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE
from probeboard.analysis.measure import Evidence
from probeboard.analysis.measure.sketches import mask_counts, sketches_of
from probeboard.analysis.measure.statistics import estimate_error
from probeboard.analysis.reasons import Detail
from probeboard.analysis.results import Statement
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Count, Role, Trace
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints


class Summaries:
    def __init__(self, facts: Facts, row: int, tolerance: float) -> None:
        self.facts, self.row, self.tolerance = facts, row, tolerance
        self.target, self.golden = facts.alignment.target, facts.alignment.golden
        self.ours = int(facts.alignment.target_slot[row])
        self.theirs = int(facts.alignment.golden_slot[row])
        scale = facts.measures.scale[row]
        self.statistics = self.target.slots.statistics[self.ours] / scale
        self.sketch: Floats | None = None
        if facts.measures.evidence[row] >= Evidence.SKETCH and ABSENT not in (
            self.target.slots.sketch[self.ours],
            self.golden.slots.sketch[self.theirs],
        ):
            self.sketch = sketches_of(self.target.slots, self.ours) / scale

    def exact_pattern(self) -> Statement | None:
        """A rule that makes the target's values from the golden ones."""
        ours, theirs = self.statistics, self.golden.slots.statistics[self.theirs]
        if self.facts.size[self.row] < 2 or not np.isfinite(ours[:2] + theirs[:2]).all():
            return None
        if not ours[:2].any():
            return Statement.of(Detail.ALL_ZERO)
        error = self.facts.error[self.row]
        is_wide = self.target.slots.roundoff[self.ours] < FLOAT32_NOISE  # else chance would do it
        elementwise = error * (3 if self.facts.is_blind[self.row] else 1)
        if is_wide and (dtype := narrower_dtype(ours[:2], theirs[:2], elementwise)):
            return Statement.of(Detail.ROUNDED_THROUGH, dtype=dtype)
        factor = float(ours[NORM] / theirs[NORM])
        if self._is_scaled_by(-1.0):
            return Statement.of(Detail.SIGN_FLIPPED)
        for signed in (factor, -factor):
            if self._is_scaled_by(signed):
                return Statement.of(Detail.SCALED, factor=signed)
        shifts = (ours - theirs)[[MAX, MIN, MEAN]]
        if (
            np.ptp(shifts) < 0.3 * abs(shifts[2])
            and abs(shifts[2]) > 0.6 * error * self.facts.magnitude[self.row]
        ):
            return Statement.of(Detail.OFFSET, offset=float(shifts[2]))
        return None

    def loose_pattern(self) -> Statement | None:
        theirs = self.golden.slots.statistics[self.theirs]
        if self.sketch is not None and self._statistics_match(theirs[None], self._rounding())[0]:
            return Statement.of(Detail.REORDERED) if self.facts.error[self.row] > 0.2 else None
        return self._zeros()

    def masks(self) -> Statement | None:
        ours = int(mask_counts(self.target.slots)[self.ours])
        theirs = int(mask_counts(self.golden.slots)[self.theirs])
        if min(ours, theirs) < 0 or ours == theirs:
            return None
        return Statement.of(Detail.MASKED_OTHERWISE, target=ours, golden=theirs)

    def other_tensor(self) -> Statement | None:
        """Whether the target's value is one that the golden run has elsewhere."""
        slots = self.golden.slots
        if self.facts.size[self.row] < 8 or self.statistics[MAX] == self.statistics[MIN]:
            return None
        is_weight = self.facts.golden_flow.parameter != ABSENT
        alike = (slots.size == self.facts.size[self.row]) & slots.known[:, MAX]
        alike &= is_weight if self.facts.is_parameter[self.row] else slots.role == Role.OUTPUT
        fingerprint = self.facts.golden_flow.fingerprint
        others = np.flatnonzero(alike & (fingerprint != fingerprint[self.theirs]))
        others = others[self._statistics_match(slots.statistics[others], self._rounding())]
        if self.sketch is not None:
            others = others[slots.sketch[others] != ABSENT]
            others = others[self._sketches_match(sketches_of(slots, others))]
        elif not self.facts.is_parameter[self.row] and self._rounding() > 1e-4:
            return None  # four rounded numbers can agree by chance
        if len(set(fingerprint[others])) != 1:
            return None
        return Statement.of(Detail.OTHER_TENSOR, other=_name(self.golden, others))

    def _rounding(self) -> float:
        """How far the statistics of equal values can be apart."""
        if self.facts.is_parameter[self.row]:
            return min(self.tolerance, max(1.5 * self.facts.roundoff[self.row], FLOAT32_NOISE))
        return self.tolerance / 2

    def _is_scaled_by(self, factor: float) -> bool:
        expected = self.golden.slots.statistics[self.theirs] * [factor, factor, factor, abs(factor)]
        expected[:2] = np.sort(expected[:2])[::-1]
        if not self._statistics_match(expected[None], self.tolerance)[0]:
            return False
        if self.sketch is None:
            return True
        return bool(self._sketches_match(factor * sketches_of(self.golden.slots, self.theirs)))

    def _statistics_match(self, candidates: Floats, tolerance: float) -> Bools:
        count = len(candidates)
        ours = np.broadcast_to(self.statistics, candidates.shape)
        size = np.full(count, self.facts.size[self.row])
        known = np.isfinite(candidates)
        error = estimate_error(ours, candidates, known, size, np.zeros(count, bool))
        return known[:, MAX] & known[:, MIN] & (error <= tolerance)

    def _sketches_match(self, candidates: Floats) -> Bools:
        assert self.sketch is not None
        apart = np.linalg.norm(candidates - self.sketch, axis=-1)
        match: Bools = apart <= self.tolerance * np.linalg.norm(self.sketch)
        return match

    def _zeros(self) -> Statement | None:
        ours = self.target.slots.counts[self.ours, Count.ZERO] / self.facts.size[self.row]
        theirs = self.golden.slots.counts[self.theirs, Count.ZERO] / self.facts.size[self.row]
        if min(ours, theirs) < 0 or abs(ours - theirs) < max(0.5 * max(ours, theirs), 0.005):
            return None
        return Statement.of(Detail.ZEROS, target=float(ours), golden=float(theirs))


def _name(trace: Trace, slots: Ints) -> str:
    """As the user knows it: a weight by its path, another value by the call that gave it."""
    calls = trace.calls
    of_modules = slots[calls.kind[trace.slots.call[slots]] == CallKind.MODULE]
    slot = int(of_modules[0] if len(of_modules) else slots[0])
    if trace.slots.role[slot] != Role.PARAMETER:
        return trace.slot_name(slot)
    return f"{calls.module[trace.slots.call[slot]]}.{trace.slots.form_of(slot).key}".lstrip(".")
