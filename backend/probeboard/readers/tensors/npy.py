"""NumPy's `.npy` format."""

import io
from tokenize import TokenError

from numpy.lib import format as npy_format

from probeboard.readers.tensors.buffers import Buffer, dense_strides, numpy_dtype, strided_view
from probeboard.readers.tensors.bundle import UNNAMED, Bundle, Stored
from probeboard.trace.arrays import Array

MAGIC = b"\x93NUMPY"

_HEADER_BYTES = 1 << 16


def parse(buffer: Buffer, verify: bool) -> Bundle:
    array = _array(buffer)
    return Bundle({UNNAMED: Stored(array.dtype.name, array.shape, lambda: array)})


def _array(buffer: Buffer) -> Array:
    header = io.BytesIO(buffer[:_HEADER_BYTES])
    major, _ = npy_format.read_magic(header)
    read = npy_format.read_array_header_1_0 if major == 1 else npy_format.read_array_header_2_0
    try:
        shape, fortran_order, dtype = read(header)
    except (SyntaxError, TokenError, TypeError):
        raise ValueError("its header is damaged") from None
    if dtype.kind == "V" and dtype.itemsize == 2 and not dtype.names:
        dtype = numpy_dtype("bfloat16")  # the format has no name for it
    elif dtype.kind not in "biufc":
        raise ValueError(f"it holds {dtype} elements, not numbers")
    strides = dense_strides(shape[::-1])[::-1] if fortran_order else dense_strides(shape)
    return strided_view(buffer, range(header.tell(), len(buffer)), dtype, shape, strides)
