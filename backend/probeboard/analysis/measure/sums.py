"""The sums that every tensor metric is made from, and their plain NumPy computation."""

from dataclasses import dataclass, fields

import numpy as np

from probeboard.trace.arrays import Array

THOUSANDTH, FIVE_THOUSANDTHS = 0.001, 0.005
NO_MASKS = (-np.inf, -np.inf)


@dataclass(slots=True)
class Sums:
    """Over pairs of elements (t, g). A pair with a non-finite element counts as (0, 0)."""

    product: float = 0.0
    target_squares: float = 0.0
    golden_squares: float = 0.0
    difference_squares: float = 0.0
    max_absolute: float = 0.0
    max_relative: float = 0.0
    within_thousandth: int = 0
    within_five_thousandths: int = 0
    # The same two sums without the pairs in which both are masks, which would drown the rest.
    unmasked_golden_squares: float = 0.0
    unmasked_difference_squares: float = 0.0
    target_nan: int = 0
    target_inf: int = 0
    golden_nan: int = 0
    golden_inf: int = 0
    misplaced: int = 0  # pairs where only one is NaN, or only one is infinite
    conflicts: int = 0  # pairs, masks aside, where only one is finite or the infinities are opposed

    def add(self, other: "Sums") -> "Sums":
        for name in _NAMES:
            ours, theirs = getattr(self, name), getattr(other, name)
            setattr(self, name, max(ours, theirs) if name.startswith("max_") else ours + theirs)
        return self


_NAMES = [field.name for field in fields(Sums)]


@np.errstate(all="ignore")
def sum_block(
    target: Array, golden: Array, epsilon: float, masks: tuple[float, float] = NO_MASKS
) -> Sums:
    """`epsilon` stands in for a golden zero. Values at or below `masks` are masks."""
    t, g = target.astype(np.float64), golden.astype(np.float64)
    sums = Sums()
    masked = None
    if masks != NO_MASKS or not np.isfinite(_dot(t, t) + _dot(g, g)):
        masked = (t <= masks[0]) & (g <= masks[1])
        _count_and_clear_nonfinite(t, g, masked, sums)
    difference = np.abs(t - g)
    relative = difference / np.where(g == 0, epsilon, np.abs(g))
    sums.product, sums.target_squares = _dot(t, g), _dot(t, t)
    sums.max_absolute, sums.max_relative = float(difference.max()), float(relative.max())
    sums.within_thousandth = int(np.count_nonzero(relative < THOUSANDTH))
    sums.within_five_thousandths = int(np.count_nonzero(relative < FIVE_THOUSANDTHS))
    sums.golden_squares = sums.unmasked_golden_squares = _dot(g, g)
    sums.difference_squares = sums.unmasked_difference_squares = _dot(difference, difference)
    if masked is not None:
        g[masked] = difference[masked] = 0
        sums.unmasked_golden_squares = _dot(g, g)
        sums.unmasked_difference_squares = _dot(difference, difference)
    return sums


def _dot(left: Array, right: Array) -> float:
    return float(np.einsum("i,i", left, right))  # BLAS would start threads that fight with ours


def _count_and_clear_nonfinite(t: Array, g: Array, masked: Array, sums: Sums) -> None:
    t_nan, t_inf, g_nan, g_inf = np.isnan(t), np.isinf(t), np.isnan(g), np.isinf(g)
    t_bad, g_bad = t_nan | t_inf, g_nan | g_inf
    sums.target_nan, sums.target_inf = int(t_nan.sum()), int(t_inf.sum())
    sums.golden_nan, sums.golden_inf = int(g_nan.sum()), int(g_inf.sum())
    sums.misplaced = int(((t_nan != g_nan) | (t_inf != g_inf)).sum())
    sums.conflicts = int((((t_bad != g_bad) & ~masked) | (t_inf & g_inf & (t != g))).sum())
    t[t_bad | g_bad] = g[t_bad | g_bad] = 0
