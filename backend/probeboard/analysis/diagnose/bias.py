"""Finds errors that are small but one-sided.

Rounding errors point every way, so over many elements they leave the norm and the mean almost
unchanged. Both are recorded exactly, which makes this test finer than the bound on the error.
"""

from collections.abc import Iterator

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import Family
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE, Noise
from probeboard.analysis.diagnose.windows import recent_largest
from probeboard.analysis.measure.statistics import summation_error
from probeboard.trace import MEAN, NORM, Phase
from probeboard.trace.arrays import Floats, take

_SIGMAS, _BLIND_SIGMAS, _BACKWARD = 4.0, 3.0, 1.5
_INHERITED = 2.0  # two factors add their biases


class Biases:
    """By row: the norm's relative `growth`, the mean's `shift`, and the `bound` on both."""

    def __init__(self, facts: Facts, noise: Noise) -> None:
        self._facts, self._noise = facts, noise
        alignment = facts.alignment
        self._usable = noise.judged & facts.is_float & ~alignment.slot_column("masked")
        self.growth = self._finite(np.divide(*facts.statistic(NORM)) - 1)
        self.shift = self._finite(np.subtract(*facts.statistic(MEAN)) / facts.magnitude)

        # msprobe takes statistics in the tensor's own dtype, and a long sum loses bits too.
        is_exact = bool(
            len(alignment.target.slots.sketches) and len(alignment.golden.slots.sketches)
        )
        recording = (facts.roundoff + summation_error(facts.size)) * (not is_exact)
        recording += alignment.target.statistics_roundoff + alignment.golden.statistics_roundoff
        recording += 2 * FLOAT32_NOISE
        # The rows of a result share the errors of a weight, so only those in a row average out.
        breadth = np.minimum(facts.breadth, np.sqrt(facts.width))
        sigmas = np.where(facts.is_blind, _BLIND_SIGMAS, _SIGMAS) * np.where(
            facts.is_backward, _BACKWARD, 1
        )
        by_chance = (
            sigmas * np.maximum(noise.expected, noise.error) / breadth + 2 * noise.expected**2
        )
        # Values that are much alike are all rounded the same way.
        alike = noise.rounding * noise.conditioning.underflow
        alike *= 1 - 1 / facts.flatness**2 + 1 / facts.breadth

        inherited = self._inherited(np.maximum(np.abs(self.growth), np.abs(self.shift)))
        self.bound = (
            _INHERITED * noise.conditioning.gain * inherited + by_chance + alike + recording
        )

    def alarms(self) -> Iterator[Alarm]:
        facts, noise = self._facts, self._noise
        tested = self._usable & facts.is_output & ~noise.is_repeat & ~noise.choices.after_flip
        tested &= (facts.family != Family.MOVE) & (facts.phase != Phase.OPTIMIZER)
        # Statistics hide how far a few rows of a gradient are off, and how far weights drift.
        has_drift = facts.alignment.target.step > 0
        tested &= ~(facts.is_blind & (facts.is_backward | has_drift))
        for sign, change in ((Sign.GROWTH, self.growth), (Sign.SHIFT, self.shift)):
            for row in np.flatnonzero(tested & (np.abs(change) > self.bound)).tolist():
                yield Alarm(row, sign, float(change[row]), float(self.bound[row]))

    def _finite(self, change: Floats) -> Floats:
        return np.where(self._usable & np.isfinite(change), change, 0.0)

    def _inherited(self, size: Floats) -> Floats:
        """The largest bias in what each value was made from."""
        facts = self._facts
        given = facts.most_by_node(size, self._usable & ~facts.is_output)
        saved = take(facts.most_by_node(size, self._usable), facts.node_forward, 0.0)
        inherited = np.maximum(given, saved)[facts.node]
        lately = recent_largest(size, self._usable & facts.is_output, window=8)
        return np.where(facts.is_computed, inherited, np.maximum(inherited, lately))
