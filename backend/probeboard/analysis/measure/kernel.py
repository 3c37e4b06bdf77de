"""`sum_block` as one fused, vectorised pass. Importing this module takes a second or so."""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from probeboard.analysis.measure.sums import FIVE_THOUSANDTHS, THOUSANDTH, Sums
from probeboard.trace.arrays import Array

# numba has no 16-bit floats, so each travels as an integer type that `_widen` recognises.
_CARRIERS = {
    "float64": np.float64,
    "float32": np.float32,
    "bfloat16": np.uint16,
    "float16": np.int16,
}


def supports(array: Array) -> bool:
    return array.dtype.type.__name__ in _CARRIERS and array.dtype.isnative


def fused_sums(target: Array, golden: Array, epsilon: float) -> Sums | None:
    """None if the blocks hold a non-finite value, which this pass does not handle."""
    product, t_squares, g_squares, d_squares, absolute, relative, near, fairly_near = _sum(
        _carry(target), _carry(golden), epsilon
    )
    if not math.isfinite(t_squares + g_squares):
        return None
    largest = np.array([absolute, relative], np.int64).view(np.float64).tolist()
    sums = Sums(product, t_squares, g_squares, d_squares, largest[0], largest[1], near, fairly_near)
    sums.unmasked_golden_squares, sums.unmasked_difference_squares = g_squares, d_squares
    return sums


def _carry(block: Array) -> Array:
    if not (block.flags.c_contiguous and block.flags.aligned):
        block = block.copy()
    carried: Array = block.view(_CARRIERS[block.dtype.type.__name__])  # `dtype.name` is slow
    carried.flags.writeable = False  # numba would compile writable arrays separately
    return carried


def _widen_signature(_: Any, carrier: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        if carrier == types.uint16:
            bits = builder.shl(builder.zext(value, ir.IntType(32)), ir.IntType(32)(16))
            value = builder.bitcast(bits, ir.FloatType())
        elif carrier == types.int16:
            value = builder.fpext(builder.bitcast(value, ir.HalfType()), ir.FloatType())
        return value if carrier == types.float64 else builder.fpext(value, ir.DoubleType())

    return types.float64(carrier), generate


def _bits_signature(_: Any, number: Any) -> Any:
    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.bitcast(arguments[0], ir.IntType(64))

    return types.int64(number), generate


_widen = intrinsic(_widen_signature)
_bits = intrinsic(_bits_signature)


def _compile(function: Callable[..., Any]) -> Any:
    # Never the fast-math flags that assume finite values.
    options = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no folder to cache in
        return numba.njit(**options)(function)


@_compile
def _sum(target: Array, golden: Array, epsilon: float) -> tuple[float, ...]:
    product = t_squares = g_squares = d_squares = 0.0
    absolute = relative = near = fairly_near = 0
    for index in range(target.size):
        t, g = _widen(target[index]), _widen(golden[index])
        difference = abs(t - g)
        ratio = difference / (epsilon if g == 0 else abs(g))
        product += t * g
        t_squares += t * t
        g_squares += g * g
        d_squares += difference * difference
        # Positive floats order as their bits do, and only an integer maximum vectorises.
        absolute = max(absolute, _bits(difference))
        relative = max(relative, _bits(ratio))
        near += ratio < THOUSANDTH
        fairly_near += ratio < FIVE_THOUSANDTHS
    return product, t_squares, g_squares, d_squares, absolute, relative, near, fairly_near
