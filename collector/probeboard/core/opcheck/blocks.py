"""Walks results in pieces that stay in the cache, so that judging makes no large copy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_BLOCK = 1 << 14


def blocks(*arrays: Array) -> Iterator[tuple[int, list[Array]]]:
    """The offset of each piece, and that piece of every array in float64."""
    flat = [array.reshape(-1) for array in arrays]
    for start in range(0, flat[0].size, _BLOCK):
        yield start, [np.asarray(array[start : start + _BLOCK], np.float64) for array in flat]


def is_discrete(array: Array) -> bool:
    return array.dtype.kind in "biu"


def as_real(array: Array) -> Array:
    """A complex number becomes its two parts, along a new last axis."""
    return np.stack([array.real, array.imag], -1) if array.dtype.kind == "c" else array
