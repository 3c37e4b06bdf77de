"""File bytes as arrays, with every offset checked once."""

import io
import math
import mmap
import stat
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import IO, Any, Literal, TypeAlias, cast

import numpy as np

from probeboard.core.pages import release_pages
from probeboard.core.warnings import Clause
from probeboard.readers.limits import MAX_AXES, MAX_TENSOR_ELEMENTS
from probeboard.trace.arrays import Array

Buffer: TypeAlias = bytes | mmap.mmap

ALWAYS_VERIFIED_BYTES = 256 << 10  # above this a checksum costs more than the comparison

_WINDOW_BYTES = 16 << 20
_MAPPED_FROM_BYTES = 256 << 10  # reading is quicker than mapping below this


class _MappedFile(mmap.mmap):
    def seekable(self) -> Literal[True]:  # zipfile asks, and mmap answers only from Python 3.13
        return True


def as_file(buffer: Buffer) -> IO[bytes]:
    return io.BytesIO(buffer) if isinstance(buffer, bytes) else cast(IO[bytes], buffer)


def map_file(path: Path) -> Buffer:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is not a regular file")
    with path.open("rb", buffering=0) as file:
        if status.st_size < _MAPPED_FROM_BYTES:
            return file.readall()
        return _MappedFile(file.fileno(), 0, access=mmap.ACCESS_READ)


def windows(buffer: Buffer, span: range) -> Iterator[range]:
    """`span` in pieces. Each piece's pages are handed back once the next is asked for."""
    for start in span[::_WINDOW_BYTES]:
        yield range(start, min(start + _WINDOW_BYTES, span.stop))
        if len(span) >= _MAPPED_FROM_BYTES:
            release_pages(buffer)


def crc32(buffer: Buffer, span: range) -> int:
    if len(span) < _MAPPED_FROM_BYTES:
        return zlib.crc32(memoryview(buffer)[span.start : span.stop])
    checksum = 0
    for window in windows(buffer, span):
        checksum = zlib.crc32(memoryview(buffer)[window.start : window.stop], checksum)
    return checksum


@cache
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
    check_shape(shape)
    if len(shape) != len(strides) or any(type(n) is not int or n < 0 for n in strides):
        raise ValueError(f"its strides, {strides}, make no sense")
    if 0 in shape:
        return np.empty(shape, dtype)
    last = sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    needed, present = (last + 1) * dtype.itemsize, min(span.stop, len(buffer)) - span.start
    if needed > present:
        raise ValueError(Clause.LACKS_BYTES(needed=needed, present=max(present, 0)))
    byte_strides = [stride * dtype.itemsize for stride in strides]
    return np.ndarray(shape, dtype, buffer, span.start, byte_strides)


def dense_strides(shape: Sequence[int]) -> list[int]:
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def check_shape(shape: Sequence[object]) -> tuple[int, ...]:
    lengths = tuple(length for length in shape if type(length) is int and length >= 0)
    if len(lengths) != len(shape) or len(lengths) > MAX_AXES:
        raise ValueError(f"its shape, {shape}, makes no sense")
    if math.prod(filter(None, lengths)) > MAX_TENSOR_ELEMENTS:
        raise ValueError(f"it has more than {MAX_TENSOR_ELEMENTS:,} elements")
    return lengths


def dense_view(buffer: Buffer, span: range, dtype: str, shape: Sequence[int]) -> Array:
    return strided_view(buffer, span, numpy_dtype(dtype), shape, dense_strides(shape))
