"""What the maximum, minimum, mean and norm can tell about a pair of values."""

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
    usable = known & np.isfinite(target) & np.isfinite(golden)
    usable[:, [MIN, MEAN, NORM]] &= ~masked[:, None]
    usable[:, MAX] &= ~(masked & (golden[:, MAX] == golden[:, MIN]))
    change = np.where(usable, np.abs(target - golden), 0.0)
    ours, theirs = (_scales(np.where(usable, np.abs(side), 0.0), size) for side in (target, golden))
    errors = np.where(change > 0, change / np.where(theirs > 0, theirs, ours), 0.0)
    errors[:, [MEAN, NORM]] -= summation_error(size)[:, None]
    errors[:, [MAX, MIN]] /= np.where(usable[:, NORM] & (size > 1), _EXTREME_SPREAD, 1)[:, None]
    worst: Floats = np.minimum(np.fmax.reduce(errors, axis=1), np.finfo(np.float64).max)
    return worst


def summation_error(size: Floats) -> Floats:
    """How far a float32 sum of this many terms can be off, with no fault.

    It wanders with the root of their number, and stalls as the total outgrows the terms: torch's
    norm of 39 million float16 weights is 5% short.
    """
    error: Floats = 2.0**-23 * np.sqrt(size - 1) + 0.03 * (size * 2.0**-24) ** 1.5
    return error


def _scales(magnitudes: Floats, size: Floats) -> Floats:
    scales = magnitudes.copy()
    scales[:, MAX] = scales[:, MIN] = np.maximum(magnitudes[:, MAX], magnitudes[:, MIN])
    typical = magnitudes[:, NORM] / np.sqrt(size)
    scales[:, MEAN] = np.where(typical > 0, typical, scales[:, MAX])
    return scales
