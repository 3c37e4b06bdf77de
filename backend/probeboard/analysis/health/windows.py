"""Extremes over sliding windows of rows. NaN stands for no value, and is passed over."""

from collections.abc import Iterator

import numpy as np

from probeboard.trace.arrays import Array, Bools

_BLOCK_CELLS = 1 << 21


def shifted(values: Array, rows: int) -> Array:
    """Row `i` holds what row `i - rows` did."""
    moved = np.full_like(values, np.nan)
    moved[rows:] = values[: max(len(values) - rows, 0)]
    return moved


def behind(extreme: np.ufunc, values: Array, window: int, lag: int = 1) -> Array:
    """Over the `window` rows that end `lag` rows before each. `window` is a power of two."""
    found, span = shifted(values, lag), 1
    while span < window:
        found[span:] = extreme(found[span:], found[:-span])
        span *= 2
    return found


def ahead(extreme: np.ufunc, values: Array, window: int, least: int) -> Array:
    """Over the `window` rows that begin with each. NaN where fewer than `least` rows are left."""
    found = behind(extreme, values[::-1], window, lag=0)[::-1]
    found[max(len(found) - least + 1, 0) :] = np.nan
    return found


def column_blocks(values: Array) -> Iterator[slice]:
    """So that the arrays that a rule makes stay small, however long the run."""
    width = _BLOCK_CELLS // (len(values) or 1) + 1
    return (slice(start, start + width) for start in range(0, values.shape[1], width))


def start_of_last_run(chosen: Bools) -> int:
    """The row from which all are chosen; the length if the last is not."""
    others = np.flatnonzero(~chosen)
    return int(others[-1]) + 1 if len(others) else 0
