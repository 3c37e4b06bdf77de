"""File bytes as arrays, with every offset checked once."""

import math
import mmap
import os
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from probeboard.readers.limits import MAX_TENSOR_ELEMENTS
from probeboard.trace.arrays import Array

Buffer: TypeAlias = bytes | mmap.mmap

_MAPPED_FROM_BYTES = 256 << 10  # reading is quicker than mapping below this


def map_file(path: Path) -> Buffer:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file")
    with path.open("rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < _MAPPED_FROM_BYTES:
            return file.readall()
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name.startswith(("bfloat", "float8")):
        import ml_dtypes  # noqa: F401  (registers these names with NumPy)
    try:
        return np.dtype(name)
    except TypeError:
        raise ValueError(f"its element type, {name}, is not supported") from None


def strided_view(
    buffer: Buffer, span: range, dtype: np.dtype[Any], shape: Sequence[int], strides: Sequence[int]
) -> Array:
    """An array over the bytes `span` of `buffer`. `strides` count elements."""
    if len(shape) != len(strides) or any(type(n) is not int or n < 0 for n in (*shape, *strides)):
        raise ValueError(f"its shape {shape} or strides {strides} make no sense")
    if math.prod(shape) > MAX_TENSOR_ELEMENTS:
        raise ValueError(f"it has more than {MAX_TENSOR_ELEMENTS:,} elements")
    if 0 in shape:
        return np.empty(shape, dtype)
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    needed, present = (last + 1) * dtype.itemsize, min(span.stop, len(buffer)) - span.start
    if needed > present:
        raise ValueError(f"it needs {needed:,} bytes of data and has {max(present, 0):,}")
    byte_strides = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype, buffer, span.start, byte_strides)


def dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
