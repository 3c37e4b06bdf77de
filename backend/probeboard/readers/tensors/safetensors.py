"""The safetensors format: a length, a JSON header of that length, then the tensors' bytes."""

import json
from functools import partial
from typing import Any

from probeboard.readers.limits import MAX_HEADER_BYTES
from probeboard.readers.tensors.buffers import Buffer, check_shape, dense_view
from probeboard.readers.tensors.bundle import Bundle, Stored

_LENGTH_BYTES = 8
_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    "C64": "complex64",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2",
    "F8_E8M0": "float8_e8m0fnu",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}


def recognises(start: bytes) -> bool:
    return start[4 : _LENGTH_BYTES + 1] == b"\0\0\0\0{"


def parse(buffer: Buffer, verify: bool) -> Bundle:
    data = _LENGTH_BYTES + int.from_bytes(buffer[:_LENGTH_BYTES], "little")
    if data > MAX_HEADER_BYTES:
        raise ValueError(f"its header is larger than {MAX_HEADER_BYTES >> 20} MiB")
    if data > len(buffer):
        raise ValueError("it is cut off within its header")
    try:
        header = json.loads(buffer[_LENGTH_BYTES:data])
        header.pop("__metadata__", None)
        return Bundle({name: _stored(buffer, data, entry) for name, entry in header.items()})
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ValueError(f"its header is damaged ({error})") from None


def _stored(buffer: Buffer, data: int, entry: dict[str, Any]) -> Stored:
    dtype = _DTYPES.get(entry["dtype"], f"safetensors {entry['dtype']}")
    shape, span = check_shape(entry["shape"]), range(*entry["data_offsets"])
    if span.start < 0:
        raise ValueError("an offset is negative")
    span = range(data + span.start, data + span.stop)
    return Stored(dtype, shape, partial(dense_view, buffer, span, dtype, shape))
