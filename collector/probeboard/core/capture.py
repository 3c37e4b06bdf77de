"""The capture format: its files, its chunks and its tables. See docs/capture-format.md."""

from __future__ import annotations

import json
import re
import struct
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probeboard.core.sketch import SKETCH_SIZE
from probeboard.core.warnings import Clause

FORMAT = "probeboard-capture"
VERSION = 1
KIND = "calls"

RUN_FOLDER = "run"
CALLS_FILE = "calls.probe"
START_FILE = re.compile(r"rank(\d{1,9})\.(\w+\.)?start\.json")

MAGIC = b"\x89PROBE\r\n"
HEAD, ROWS, END = b"HEAD", b"ROWS", b"END "

# A row of each binary table.
SLOT_COLUMNS = ("call", "form", "value", "source")
SUMMARY_COLUMNS = (
    "max", "min", "mean", "norm", "plain_norm",
    "nan", "plus_inf", "minus_inf", "zero", "mask", "saturated",
)  # fmt: skip
NONE = -1  # in place of an index

_FRAME = struct.Struct("<4sIII")  # tag, bytes of JSON, bytes of data, CRC-32 of all three
# A chunk's JSON may unpack to 8 MiB, or to 100 times its size. Real ones shrink about 10 times.
_JSON_ALLOWANCE, _MAX_EXPANSION = 8 << 20, 100


def start_file(rank: int, kind: str | None = None) -> str:
    """The name holds the run's kind only where a run of another kind had the plain name first."""
    return f"{RUN_FOLDER}/rank{rank}{f'.{kind}' if kind else ''}.start.json"


def end_file(start: str) -> str:
    return start.replace(".start.json", ".end.json")


def tensors_file(kind: str | None = None) -> str:
    """Likewise."""
    return f"{kind}.tensors.bin" if kind else "tensors.bin"


def step_folder(step: int, rank: int) -> str:
    return f"step{step}/rank{rank}"


class DamageError(ValueError):
    """A file stops making sense here. What came before stands."""


class CutOffError(DamageError):
    def __init__(self, cause: str = Clause.IS_CUT_OFF()) -> None:
        super().__init__(cause)


class Chunk(NamedTuple):
    tag: bytes
    fields: dict[str, Any]
    data: bytes = b""

    def encode(self) -> bytes:
        text = json.dumps(self.fields, separators=(",", ":"), allow_nan=False)
        packed = zlib.compress(text.encode(), 1)
        checksum = _checksum(self.tag, packed, self.data)
        return _FRAME.pack(self.tag, len(packed), len(self.data), checksum) + packed + self.data


def read_chunks(file: BinaryIO) -> Iterator[Chunk]:
    """Raises DamageError at the first chunk that is not whole."""
    size = file.seek(0, 2)
    file.seek(0)
    magic = file.read(len(MAGIC))
    if magic != MAGIC:
        raise CutOffError() if MAGIC.startswith(magic) else DamageError(Clause.IS_NO_CAPTURE())
    while frame := file.read(_FRAME.size):
        tag, json_bytes, data_bytes, checksum = _FRAME.unpack(frame.ljust(_FRAME.size, b"\xff"))
        if len(frame) < _FRAME.size or json_bytes + data_bytes > size - file.tell():
            raise CutOffError
        at = file.tell() - _FRAME.size
        packed, data = file.read(json_bytes), file.read(data_bytes)
        fields = _unpack(packed) if _checksum(tag, packed, data) == checksum else None
        if not isinstance(fields, dict):
            raise DamageError(Clause.IS_DAMAGED_AT(at=at))
        yield Chunk(tag, fields, data)


def _checksum(tag: bytes, packed: bytes, data: bytes) -> int:
    return zlib.crc32(data, zlib.crc32(packed, zlib.crc32(tag)))


def _unpack(packed: bytes) -> object:
    room = max(_JSON_ALLOWANCE, _MAX_EXPANSION * len(packed))
    try:
        return json.loads(zlib.decompressobj().decompress(packed, room))
    except (zlib.error, ValueError, RecursionError):
        return None


class Tables(NamedTuple):
    """The data of a `ROWS` chunk."""

    slots: NDArray[np.int32]
    summaries: NDArray[np.float64]
    sketches: NDArray[np.float32]  # a row for each summary; not finite where there is none
    token_values: NDArray[np.float32]  # the arrays that `token_arrays` lists, back to back

    def chunk(self, lists: dict[str, Any]) -> Chunk:
        data = b"".join(
            np.asarray(table, dtype).tobytes() for table, (dtype, _) in zip(self, _TABLES)
        )
        counts = {"slots": len(self.slots), "summaries": len(self.summaries)}
        return Chunk(ROWS, {**lists, **counts, "token_values": len(self.token_values)}, data)

    @classmethod
    def of(cls, chunk: Chunk) -> Tables:
        """Raises ValueError if the data is shorter than the chunk says."""
        slots, summaries = chunk.fields["slots"], chunk.fields["summaries"]
        counts = slots, summaries, summaries, chunk.fields.get("token_values", 0)
        tables: list[Any] = []
        offset = 0
        for rows, (dtype, width) in zip(counts, _TABLES):
            tables.append(
                np.frombuffer(chunk.data, dtype, rows * width, offset).reshape(rows, width)
            )
            offset += tables[-1].nbytes
        return cls(*tables)


_TABLES = (
    ("<i4", len(SLOT_COLUMNS)),
    ("<f8", len(SUMMARY_COLUMNS)),
    ("<f4", SKETCH_SIZE),
    ("<f4", 1),
)
