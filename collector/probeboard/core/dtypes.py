"""Element types under one spelling, with the limits that analysis needs."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple


class FloatFormat(NamedTuple):
    roundoff: float  # the largest relative error of one rounding
    largest: float
    smallest: float  # the smallest subnormal


_FLOAT32 = FloatFormat(2.0**-24, 3.4028234663852886e38, 2.0**-149)
_FLOAT64 = FloatFormat(2.0**-53, 1.7976931348623157e308, 5e-324)
FLOAT_FORMATS = {
    "float64": _FLOAT64,
    "float32": _FLOAT32,
    "float16": FloatFormat(2.0**-11, 65504.0, 2.0**-24),
    "bfloat16": FloatFormat(2.0**-8, 3.3895313892515355e38, 2.0**-133),
    "float8_e4m3fn": FloatFormat(2.0**-4, 448.0, 2.0**-9),
    "float8_e4m3fnuz": FloatFormat(2.0**-4, 240.0, 2.0**-10),
    "float8_e5m2": FloatFormat(2.0**-3, 57344.0, 2.0**-16),
    "float8_e5m2fnuz": FloatFormat(2.0**-3, 57344.0, 2.0**-17),
    "complex64": _FLOAT32,
    "complex128": _FLOAT64,
}
EXACT = FloatFormat(0.0, float("inf"), 0.0)  # integers, booleans and unknown types

_ALIASES = {
    "half": "float16",
    "double": "float64",
    "long": "int64",
    "bool_": "bool",
    "float8e4m3fn": "float8_e4m3fn",
    "float8e5m2": "float8_e5m2",
}


@cache
def normalise(spelling: str) -> str:
    """`torch.bfloat16` and MindSpore's `BFloat16` both give `bfloat16`."""
    name = spelling.rpartition(".")[2].lower()
    return _ALIASES.get(name, name)


def float_format(dtype: str) -> FloatFormat:
    return FLOAT_FORMATS.get(dtype, EXACT)


def mask_threshold(dtype: str) -> float:
    """Values at or below this stand for minus infinity, as attention masks use them."""
    if dtype.startswith("float8"):  # scaled fp8 data fills its whole range
        return -float("inf")
    return -0.9 * float_format(dtype).largest
