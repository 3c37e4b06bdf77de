"""Holds a result against its reference.

Rounding the right answer to the result's dtype is free. What is left of each element's error is
counted in *steps*, a step being what one more rounding inside the operator could do to it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probeboard.core.dtypes import FloatFormat, float_format
from probeboard.core.opcheck.blocks import Array, blocks, is_discrete
from probeboard.core.opcheck.records import Element, Flaw, Measure, Status

# Vendors' float32 functions are approximations, so a step is never finer than this. Four of them
# are msprobe's limit for float32.
FINEST_UNIT = 2.0**-16

BIAS_STEPS = 2.0

_ELEMENT_STEPS = 4.0
_CHANCE = 3.0  # standard errors by which an average over few values may stray
_FLUSHED = 2.0**-126  # accelerators flush float32's subnormals to zero
_EXPONENT_BITS = np.int64(0x7FF << 52)
_SAMPLE = 256


class Allowance(NamedTuple):
    """What a sound kernel may lose. A step is the largest of the three."""

    relative: float  # of the element itself
    floor: float = 0.0
    noise: Array | None = None  # for each element: what roundings of the inputs and terms do to it
    spread_steps: float = 1.0  # the limit of the root mean square
    bias_steps: float = BIAS_STEPS  # the limit of the error that scales the whole result
    saw_nonfinite: bool = False  # in the inputs: then where NaN appears is anyone's guess


def unit_of(dtype: str) -> float:
    return max(float_format(dtype).roundoff, FINEST_UNIT)


def small_value(expected: Array) -> float:
    """The lower quartile of the sizes, which neither masks nor outliers move."""
    flat = expected.reshape(-1)
    sizes = np.sort(np.abs(flat[:: flat.size // _SAMPLE | 1]))
    found = float(sizes[sizes.size // 4]) if sizes.size else 0.0
    return found if found < 1e4 else 0.0


def measure(actual: Array, expected: Array, dtype: str, allowance: Allowance) -> Measure:
    """`dtype` is the one that `actual` was computed in. Both arrays are real."""
    if actual.shape != expected.shape:
        return Measure(Status.FAILED, Flaw.SHAPE, math.inf)
    if is_discrete(actual):
        excused = False if allowance.noise is None else allowance.noise > 0
        return mismatch(actual, expected, (actual != expected) & np.logical_not(excused))
    tally = _Tally(float_format(dtype), allowance)
    arrays = (actual, expected) if allowance.noise is None else (actual, expected, allowance.noise)
    with np.errstate(all="ignore"):
        for start, pieces in blocks(*arrays):
            tally.add(start, *pieces)
    return tally.conclude(actual, expected)


def mismatch(actual: Array, expected: Array, differs: Array, flaw: Flaw = Flaw.UNEQUAL) -> Measure:
    """For results that are either equal or wrong. The error is the share that is wrong."""
    wrong = int(np.count_nonzero(differs))
    if not wrong:
        return Measure(Status.PASSED, ratio=0.0, error=0.0)
    worst = _element(actual, expected, int(differs.argmax()))
    return Measure(Status.FAILED, flaw, math.inf, wrong / actual.size, wrong=wrong, worst=worst)


@dataclass
class _Tally:
    format: FloatFormat
    allowance: Allowance
    count: int = 0  # of elements that are not plainly zero
    wrong: int = 0
    unjudged: int = 0
    nonfinite: int = 0
    first_nonfinite: int = 0
    worst_steps: float = -1.0
    worst_index: int = 0
    squared_steps: float = 0.0
    aligned_steps: float = 0.0  # along the reference, with the weights that follow
    squared_weights: float = 0.0
    squared_error: float = 0.0
    aligned_error: float = 0.0
    squared_size: float = 0.0

    def add(self, start: int, ours: Array, theirs: Array, noise: Array | None = None) -> None:
        error, size = ours - theirs, np.abs(theirs)
        if not (math.isfinite(error @ error) and size.max() < self.format.largest / 2):
            ours, theirs = self._without_extremes(start, ours, theirs, noise)
            error, size = ours - theirs, np.abs(theirs)
        half_gap = (size.view(np.int64) & _EXPONENT_BITS).view(np.float64) * self.format.roundoff
        half_gap = np.maximum(half_gap, self.format.smallest / 2)
        floor = max(self.allowance.floor, self.format.smallest, _FLUSHED)
        step = np.maximum(size * self.allowance.relative, floor)
        if noise is not None:
            step = np.fmax(step, noise)
        steps = np.maximum(np.abs(error) - half_gap, 0) / step
        at = int(steps.argmax())
        if steps[at] > self.worst_steps:
            self.worst_steps, self.worst_index = float(steps[at]), start + at
        if steps[at] > _ELEMENT_STEPS:
            self.wrong += int(np.count_nonzero(steps > _ELEMENT_STEPS))
        weights = theirs * self.allowance.relative / step
        self.count += int(np.count_nonzero((size > 0) | (steps > 0)))
        self.squared_steps += float(steps @ steps)
        self.aligned_steps += float(np.copysign(steps, error) @ weights)
        self.squared_weights += float(weights @ weights)
        self.squared_error += float(error @ error)
        self.aligned_error += float(error @ theirs)
        self.squared_size += float(theirs @ theirs)

    def _without_extremes(
        self, start: int, ours: Array, theirs: Array, noise: Array | None
    ) -> tuple[Array, Array]:
        """Count what is not finite, and leave zeros in its place and in that of masks."""
        largest, relative = self.format.largest, self.allowance.relative
        at_limit = np.abs(theirs) >= largest * (1 - _ELEMENT_STEPS * relative)
        is_finite, is_nan = np.isfinite(ours), np.isnan(theirs)
        is_saturated = np.sign(theirs) * ours >= largest * (1 - 2 * _ELEMENT_STEPS * relative)
        agrees = (at_limit & is_saturated) | (is_nan & ~is_finite)
        agrees |= np.isnan(ours) & (np.abs(theirs) > largest)
        odd = ~agrees & ~(is_finite & np.isfinite(theirs))
        excused = is_nan | self.allowance.saw_nonfinite
        if noise is not None:  # terms of this size overflow on the way
            excused |= ~is_finite & ~(noise * _ELEMENT_STEPS < largest * relative)
        self.unjudged += int(np.count_nonzero(odd & excused))
        if (bad := odd & ~excused).any():
            self.first_nonfinite = self.first_nonfinite or start + int(bad.argmax())
            self.nonfinite += int(np.count_nonzero(bad))
        return np.where(agrees | odd, 0, ours), np.where(agrees | odd, 0, theirs)

    def conclude(self, actual: Array, expected: Array) -> Measure:
        size = self.squared_size
        error = math.sqrt(self.squared_error / size) if size else float(self.squared_error > 0)
        if self.nonfinite:
            first = _element(actual, expected, self.first_nonfinite)
            return Measure(
                Status.FAILED, Flaw.NONFINITE, math.inf, error, None, self.nonfinite, first
            )
        ratios = self._ratios(self.count)
        if max(ratios.values()) > 1 >= ratios[Flaw.ELEMENTS]:
            ratios = self._ratios(min(self.count, np.unique(expected).size))  # equals err alike
        flaw = next((flaw for flaw, ratio in ratios.items() if ratio > 1), None)
        return Measure(
            Status.FAILED if flaw else Status.UNCHECKED if self.unjudged else Status.PASSED,
            flaw,
            round(max(ratios.values()), 4),
            error,
            self.aligned_error / size if size else None,
            self.wrong,
            _element(actual, expected, self.worst_index) if actual.size else None,
        )

    def _ratios(self, independent: int) -> dict[Flaw, float]:
        ratios = {Flaw.ELEMENTS: max(self.worst_steps, 0) / _ELEMENT_STEPS}
        if self.squared_weights:
            bias = abs(self.aligned_steps) / self.squared_weights
            rest = max(0, self.squared_steps - bias * abs(self.aligned_steps)) / self.count
            scatter = min(1, math.sqrt(rest) + 2 / math.sqrt(independent))
            chance = _CHANCE * scatter / math.sqrt(self.squared_weights * independent / self.count)
            ratios[Flaw.BIAS] = bias / (self.allowance.bias_steps + chance)
        if self.count:
            limit = self.allowance.spread_steps
            limit += _CHANCE * min(1, 3 * limit) / math.sqrt(independent)
            ratios[Flaw.SPREAD] = math.sqrt(self.squared_steps / self.count) / limit
        return ratios


def _element(actual: Array, expected: Array, index: int) -> Element:
    return Element(index, float(actual.flat[index]), float(expected.flat[index]))
