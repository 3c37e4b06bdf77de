"""The unit of an upload: pieces of files, back to back, behind a table that places them.

    4 bytes   the length of the table, little-endian
    table     JSON: [[file, offset, size], ...], where `file` indexes the manifest
    data      the pieces, in the table's order

The request's `X-Pack-CRC32` header holds the CRC-32 of all that, before any compression.
A browser on plain HTTP has no built-in hash, and this one is a few lines.

A manifest gives each file a stamp. `sha256:` and `crc32:` stamps cover all of its bytes, and the
server holds the file to them.
"""

from __future__ import annotations

import hashlib
import json
import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

PACK_BYTES = 16 << 20  # of data; what clients aim for
MAX_PACK_BYTES = 64 << 20  # what a server accepts
MAX_TABLE_BYTES = 4 << 20  # parsed, a table takes many times its size
OVERLAP_BYTES = 1024  # of a growing file are compared, to see that it is still the same file
CHECKSUM_HEADER = "X-Pack-CRC32"
SHA256, CRC32 = "sha256:", "crc32:"

_CHUNK_BYTES = 1 << 20
_LENGTH = struct.Struct("<I")


class Piece(NamedTuple):
    file: int
    offset: int
    size: int


def checksum(pack: bytes) -> str:
    return f"{zlib.crc32(pack):08x}"


def read_span(path: Path, start: int, stop: int) -> Iterator[bytes]:
    """The chunks are short where the file ends before `stop`."""
    with path.open("rb") as file:
        file.seek(start)
        for offset in range(start, stop, _CHUNK_BYTES):
            yield file.read(min(_CHUNK_BYTES, stop - offset))


def sha256_stamp(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return SHA256 + digest.hexdigest()


def crc32_stamp(chunks: Iterable[bytes]) -> str:
    crc = 0
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
    return f"{CRC32}{crc:08x}"


def build_pack(pieces: Sequence[Piece], data: Sequence[bytes]) -> bytes:
    table = json.dumps(pieces).encode()
    return b"".join([_LENGTH.pack(len(table)), table, *data])


def read_pack(pack: bytes) -> list[tuple[Piece, memoryview]]:
    """Raises ValueError if the pack is malformed."""
    try:
        at = _LENGTH.size + _LENGTH.unpack_from(pack)[0]
        if at > MAX_TABLE_BYTES:
            raise ValueError
        pieces = [Piece(*entry) for entry in json.loads(pack[_LENGTH.size : at])]
    except (struct.error, TypeError, ValueError, RecursionError):
        raise ValueError(f"its table is malformed, or over {MAX_TABLE_BYTES >> 20} MiB") from None
    if not all(type(number) is int and number >= 0 for piece in pieces for number in piece):
        raise ValueError("its table holds something other than counts")
    if at + sum(piece.size for piece in pieces) != len(pack):
        raise ValueError("its length does not match its table")
    contents = []
    for piece in pieces:
        contents.append((piece, memoryview(pack)[at : at + piece.size]))
        at += piece.size
    return contents
