"""What the maximum, minimum, mean and norm can tell about a pair of values."""

from collections.abc import Callable

import numpy as np

from probeboard.trace import MAX, MEAN, MIN, NORM
from probeboard.trace.arrays import Bools, Floats

# An extreme is a single element, whose error is often this many times the typical one.
_EXTREME_SPREAD = 2.0


def same(target: Floats, golden: Floats) -> Bools:
    """Equality, with NaN equal to NaN."""
    equal: Bools = (target == golden) | (np.isnan(target) & np.isnan(golden))
    return equal


@np.errstate(all="ignore")
def statistic_differences(target: Floats, golden: Floats) -> tuple[Floats, Floats]:
    """msprobe's figures: signed differences, and their sizes as ratios of the golden values."""
    equal = same(target, golden)
    difference = np.where(equal, 0.0, target - golden)
    return difference, np.where(equal, 0.0, np.abs(difference / golden))


@np.errstate(all="ignore")
def estimate_error(
    target: Floats, golden: Floats, known: Bools, size: Floats, masked: Bools
) -> Floats:
    """The largest change in a statistic, relative to the size of the values.

    It understates the element-wise error, and is blind to a permutation. Statistics that are
    not finite, and those that a mask dominates, are left out.
    """
    ours, theirs = np.ascontiguousarray(target.T), np.ascontiguousarray(golden.T)  # by statistic
    usable = known.T & np.isfinite(ours) & np.isfinite(theirs)
    usable[[MIN, MEAN, NORM]] &= ~masked
    usable[MAX] &= ~(masked & (theirs[MAX] == theirs[MIN]))
    ours, theirs = np.where(usable, ours, 0.0), np.where(usable, theirs, 0.0)
    change = np.abs(ours - theirs)

    def scale(of: Callable[[Floats], Floats]) -> Floats:
        golden_scale = of(theirs)
        return np.where(golden_scale > 0, golden_scale, of(ours))

    peak = scale(lambda side: np.maximum(np.abs(side[MAX]), np.abs(side[MIN])))
    norm = scale(lambda side: np.abs(side[NORM]))
    spread = np.where(usable[NORM] & (size > 1), _EXTREME_SPREAD, 1)
    of_extremes = np.maximum(change[MAX], change[MIN]) / peak / spread
    of_sums = np.fmax(
        change[MEAN] / np.where(norm > 0, norm / np.sqrt(size), peak), change[NORM] / norm
    )
    worst = np.fmax(np.fmax(of_extremes, of_sums - summation_error(size)), 0)
    error: Floats = np.minimum(worst, np.finfo(np.float64).max)
    return error


def summation_error(size: Floats) -> Floats:
    """How far a float32 sum of this many terms can be off, with no fault.

    It wanders with the root of their number, and stalls as the total outgrows the terms: torch's
    norm of 39 million float16 weights is 5% short.
    """
    error: Floats = np.sqrt(size - 1) * (2.0**-23 + 0.03 * 2.0**-36 * size)
    return error
