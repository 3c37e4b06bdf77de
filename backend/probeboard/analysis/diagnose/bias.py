"""Finds errors that are small but one-sided.

Rounding errors point every way, so over many elements they leave the norm and the mean almost
unchanged. Both are recorded exactly, which makes this test finer than the bound on the error.
"""

from collections.abc import Iterator

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.facts import TF32_ROUNDOFF, Facts
from probeboard.analysis.diagnose.families import Family
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE, Noise
from probeboard.analysis.diagnose.windows import recent_largest
from probeboard.analysis.measure.statistics import summation_error
from probeboard.trace import MEAN, NORM, Phase
from probeboard.trace.arrays import Floats, take

_SIGMAS, _BLIND_SIGMAS, _BACKWARD = 4.0, 3.0, 1.5
_INHERITED = 2.0  # two factors add their biases


class Biases:
    """By row: the norm's relative `growth` and the mean's `shift`, each with its bound."""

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
        summing = summation_error(facts.size) * (not is_exact) + 2 * FLOAT32_NOISE
        recording = facts.roundoff * (not is_exact)
        recording += alignment.target.statistics_roundoff + alignment.golden.statistics_roundoff
        # The rows of a result share the errors of a weight, so only those in a row average out.
        breadth = np.minimum(facts.breadth, np.sqrt(facts.width))
        sigmas = np.where(facts.is_blind, _BLIND_SIGMAS, _SIGMAS) * np.where(
            facts.is_backward, _BACKWARD, 1
        )
        off_centre = np.sqrt(1 - 1 / facts.flatness**2)
        # Where a weight's rows point one way, an input's error moves a whole row of the result.
        of_weight = facts.most_by_node(off_centre, facts.is_parameter & (facts.axes > 1))
        in_step = np.maximum(off_centre, of_weight[facts.node])
        in_step *= facts.family == Family.CONTRACTION
        unaveraged = np.hypot(1 / breadth, in_step * np.sqrt(facts.width / facts.size))
        by_chance = sigmas * np.maximum(noise.expected, noise.error) * unaveraged
        by_chance += 2 * noise.expected**2
        # Values that are much alike are all rounded the same way.
        alike = noise.rounding * noise.conditioning.underflow
        alike *= 1 - 1 / facts.flatness**2 + 1 / facts.breadth
        alike += TF32_ROUNDOFF * facts.is_narrowed  # truncation always shrinks

        gain = _INHERITED * noise.conditioning.gain
        shifted = gain * self._inherited(np.abs(self.shift))
        grown = np.maximum(shifted, gain * self._inherited(np.abs(self.growth)))
        self.growth_bound = grown + by_chance + alike + recording + summing
        # A common factor moves the mean only as far as the mean is from zero.
        as_factor = np.minimum(off_centre + 1 / breadth, 1) * (grown - shifted + alike + recording)
        self.shift_bound = shifted + by_chance + as_factor + summing

    def alarms(self) -> Iterator[Alarm]:
        facts, noise = self._facts, self._noise
        tested = self._usable & facts.is_output & ~noise.is_repeat & ~noise.choices.after_flip
        tested &= (facts.family != Family.MOVE) & (facts.phase != Phase.OPTIMIZER)
        # A bias may have arrived with a gradient that has no counterpart.
        unmatched = facts.is_backward & facts.is_tensor & ~facts.is_output & ~facts.alignment.paired
        tested &= ~facts.any_by_node(unmatched)[facts.node]
        # Statistics hide how far weights drift, and the few terms that decide a bias's gradient.
        has_drift = facts.alignment.target.step > 0
        tested &= ~(facts.is_blind & (has_drift | facts.is_backward & (facts.axes <= 1)))
        for sign, change, bound in (
            (Sign.GROWTH, self.growth, self.growth_bound),
            (Sign.SHIFT, self.shift, self.shift_bound),
        ):
            for row in np.flatnonzero(tested & (np.abs(change) > bound)).tolist():
                yield Alarm(row, sign, float(change[row]), float(bound[row]))

    def _finite(self, change: Floats) -> Floats:
        return np.where(self._usable & np.isfinite(change), change, 0.0)

    def _inherited(self, size: Floats) -> Floats:
        """The largest bias in what each value was made from."""
        facts = self._facts
        given = facts.most_by_node(size, self._usable & ~facts.is_output)
        saved = take(facts.most_by_node(size, self._usable), facts.node_forward, 0.0)
        inherited = np.maximum(given, saved)[facts.node]
        lately = recent_largest(size, self._usable & self._noise.flows_on, window=8)
        return np.where(facts.is_computed, inherited, np.maximum(inherited, lately))
