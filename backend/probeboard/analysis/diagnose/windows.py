"""Looks back along a column, without a loop."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from probeboard.trace.arrays import Bools, Floats

_STRIDE = 4  # an order statistic changes slowly, so one answer serves this many places


def recent_largest(values: Floats, rows: Bools, window: int) -> Floats:
    """For every row, the largest value among the last `window` chosen rows before it."""
    largest, covered = np.append(0.0, values[rows]), 1
    while covered < window:
        largest[covered:] = np.maximum(largest[covered:], largest[:-covered])
        covered *= 2
    by_row: Floats = largest[np.cumsum(rows) - rows]
    return by_row


def recent_ranked(values: Floats, rows: Bools, window: int, rank: int) -> Floats:
    """Like `recent_largest`, but the `rank`th largest, so that a few loud rows do not count."""
    padded = np.append(np.zeros(window), values[rows]).astype(np.float32)
    windows = sliding_window_view(padded, window)[::_STRIDE]
    ranked: Floats = np.sort(windows, axis=1)[:, -rank].astype(np.float64)
    by_row: Floats = ranked[(np.cumsum(rows) - rows) // _STRIDE]
    return by_row
