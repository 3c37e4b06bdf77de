"""Tells whether values have passed through a narrower dtype."""

import numpy as np

from probeboard.trace import dtypes
from probeboard.trace.arrays import Array, Bools

_NARROWEST_FIRST = ("float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "float32")


def narrower_dtype(target: Array, golden: Array, error: float) -> str | None:
    """One that holds all of the target's values, not the golden ones, and explains the error."""
    for dtype in _NARROWEST_FIRST:
        roundoff = dtypes.float_format(dtype).roundoff
        explains = roundoff / 10 < error < 2 * roundoff
        if explains and fits(target, roundoff).all() and not fits(golden, roundoff).all():
            return dtype
    return None


def fits(values: Array, roundoff: float) -> Bools:
    """Which values have no more digits than a dtype with this roundoff keeps."""
    significand = np.frexp(values)[0] / roundoff
    whole: Bools = significand == np.round(significand)
    return whole
