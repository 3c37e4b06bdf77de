"""MindSpore's `.ckpt`: protobuf, walked here by hand so that the tensors' bytes stay mapped.

The file is a list of values. A value has a name (field 1) and a tensor (2); a tensor has
dimensions (1), a type (2) and bytes (3). A large tensor is several values of one name.
"""

import mmap
from collections.abc import Iterator
from functools import partial
from tempfile import TemporaryFile
from typing import NamedTuple

from probeboard.core.warnings import Clause
from probeboard.readers.tensors.buffers import Buffer, check_shape, crc32, dense_view, windows
from probeboard.readers.tensors.bundle import Bundle, Stored
from probeboard.trace import dtypes
from probeboard.trace.arrays import Array

MAGIC = b"\x0a"  # the key of field 1

_CHECKSUM_MARK, _CHECKSUM_BYTES = b"crc_num", 10
_VARINT, _BYTES = 0, 2


class _Piece(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data: range


def parse(buffer: Buffer, verify: bool) -> Bundle:
    bundle = Bundle()
    body = _body(buffer, verify, bundle.gaps)
    pieces: dict[str, list[_Piece]] = {}
    try:
        for _, value in _fields(buffer, body):
            name, piece = _value(buffer, value)
            if piece is None:
                bundle.gaps.append(Clause.MAP_PARAMETER(name=name))
            elif piece.dtype != "str":
                pieces.setdefault(name, []).append(piece)
    except (ValueError, LookupError):
        if not pieces:
            raise ValueError("it is cut off or damaged before its first tensor ends") from None
        bundle.gaps.append(Clause.IS_DAMAGED_AFTER(name=next(reversed(pieces))))
    for name, found in pieces.items():
        bundle.tensors[name] = Stored(found[0].dtype, found[0].shape, partial(_join, buffer, found))
    return bundle


def _body(buffer: Buffer, verify: bool, gaps: list[str]) -> range:
    body = range(len(buffer) - len(_CHECKSUM_MARK) - _CHECKSUM_BYTES)
    if buffer[len(body) : -_CHECKSUM_BYTES] != _CHECKSUM_MARK:
        return range(len(buffer))
    if verify and crc32(buffer, body) != int.from_bytes(buffer[-_CHECKSUM_BYTES:], "big"):
        gaps.append(Clause.FAILS_CHECKSUM())
    return body


def _value(buffer: Buffer, span: range) -> tuple[str, _Piece | None]:
    value = dict(_fields(buffer, span))
    name = _text(buffer, value[1])
    if 2 not in value:
        return name, None
    tensor = list(_fields(buffer, value[2]))
    shape = [n for number, field in tensor if number == 1 for n in _varints(buffer, field)]
    dtype, data = dtypes.normalise(_text(buffer, dict(tensor)[2])), dict(tensor)[3]
    is_scalar = shape == [0] and len(data) > 0
    return name, _Piece(dtype, () if is_scalar else check_shape(shape), data)


def _fields(buffer: Buffer, span: range) -> Iterator[tuple[int, range]]:
    """Each field's number and bytes."""
    at = span.start
    while at < span.stop:
        key, start = _varint(buffer, at)
        number, at = _varint(buffer, start)
        if key & 7 == _BYTES:
            start, at = at, at + number
        if key & 7 not in (_VARINT, _BYTES) or at > span.stop:
            raise ValueError("a field is damaged")
        yield key >> 3, range(start, at)


def _varint(buffer: Buffer, at: int) -> tuple[int, int]:
    """A number, and where it ends."""
    number = 0
    for place, byte in enumerate(buffer[at : at + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    raise ValueError("a number is damaged")


def _varints(buffer: Buffer, span: range) -> Iterator[int]:
    at = span.start
    while at < span.stop:
        number, at = _varint(buffer, at)
        yield number


def _text(buffer: Buffer, span: range) -> str:
    return buffer[span.start : span.stop].decode()


def _join(buffer: Buffer, pieces: list[_Piece]) -> Array:
    dtype, shape, data = pieces[0]
    if len(pieces) > 1:  # each is up to 512 MiB, so they are joined on disk
        with TemporaryFile(prefix="probeboard-") as file:
            for window in (window for piece in pieces for window in windows(buffer, piece.data)):
                file.write(memoryview(buffer)[window.start : window.stop])
            file.flush()
            buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        data = range(len(buffer))
    return dense_view(buffer, data, dtype, shape)
