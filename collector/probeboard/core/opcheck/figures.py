"""msprobe's single-benchmark standard, flaws included, for those who must report it."""

from __future__ import annotations

import math

import numpy as np

from probeboard.core.opcheck.blocks import Array, blocks, is_discrete
from probeboard.core.opcheck.records import Figures

# By dtype: the limits of the error balance and of the largest errors.
_LIMITS = {"float16": (2.0**-10, 2.0**-11), "bfloat16": (2.0**-7, 2.0**-8)}
_WIDE_LIMITS = (2.0**-14, 2.0**-14)
_GUARD = 2.0**-23


@np.errstate(all="ignore")
def single_benchmark(actual: Array, expected: Array, dtype: str) -> Figures:
    """`dtype` is that of the result under test."""
    if actual.shape != expected.shape:
        return Figures(False)
    if is_discrete(actual) or not actual.size:
        return Figures(bool(np.array_equal(actual, expected)))
    total = 0.0
    absolute, relative = _Peak(), _Peak()
    for start, (ours, theirs) in blocks(actual, expected):
        difference, size = ours - theirs, np.abs(theirs)
        is_large = size >= 1
        if is_large.any():
            absolute.see(start, difference, is_large)
            difference = np.where(is_large, difference / (size + _GUARD), difference)
            relative.see(start, difference, is_large)
        total += float(difference.sum())
    if not math.isfinite(total):
        return Figures(not np.isfinite(expected).all())
    balance = total / actual.size
    balance_limit, error_limit = _LIMITS.get(dtype, _WIDE_LIMITS)
    return Figures(
        balance <= balance_limit and max(absolute.value, relative.value) <= error_limit,
        balance,
        absolute.value,
        absolute.index,
        relative.value,
        relative.index,
        balance_limit,
        error_limit,
    )


class _Peak:
    def __init__(self) -> None:
        self.value = 0.0
        self.index: int | None = None

    def see(self, start: int, errors: Array, counted: Array) -> None:
        sizes = np.abs(errors) * counted
        at = int(sizes.argmax())
        if self.index is None or sizes[at] > self.value:
            self.value, self.index = float(sizes[at]), start + at
