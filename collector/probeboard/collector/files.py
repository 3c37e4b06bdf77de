"""Append-only files that give up quietly, with one warning, when the disk does."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from probeboard.collector.notices import Notices
from probeboard.core import capture
from probeboard.core.capture import Chunk
from probeboard.core.warnings import Notice

_ALIGNMENT = 64


class AppendFile:
    """Made at the first write, and unbuffered: what was appended survives `kill -9`."""

    def __init__(self, path: Path, notices: Notices) -> None:
        self.path = path
        self.size = 0
        self._notices = notices
        self._file: BinaryIO | None = None
        self._failed = False

    def carry_on(self) -> None:
        """Keep what the file already holds. Otherwise the first write replaces it."""
        self.size = self.path.stat().st_size if self.path.is_file() else 0

    def append(self, data: bytes | memoryview) -> int | None:
        """Return the offset of the data, or None if it could not be written."""
        if self._failed:
            return None
        offset, left = self.size, memoryview(data)
        try:
            if self._file is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self.path.open("ab" if offset else "wb", buffering=0)
                if self._file.tell() > offset:  # what a killed writer left unfinished
                    self._file.truncate(offset)
            while left:
                written = self._file.write(left)
                self.size += written
                left = left[written:]
        except OSError as error:
            self._failed = True
            self._notices.warn(cannot_write(error), gap=True)
            return None
        return offset

    def close(self) -> None:
        """A later `append` opens it again."""
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.close()


class ChunkFile(AppendFile):
    """The framing of captures, operator checks and monitored runs."""

    def __init__(self, path: Path, notices: Notices) -> None:
        super().__init__(path, notices)
        self._warning_count = 0

    def earlier_chunks(self) -> Iterator[Chunk]:
        """Writing carries on after the last that is yielded. Raises DamageError if more is left."""
        if self.path.is_file():
            with self.path.open("rb") as file:
                for chunk in capture.read_chunks(file):
                    self.size = file.tell()
                    yield chunk

    def write(self, chunk: Chunk) -> None:
        self.append((b"" if self.size else capture.MAGIC) + chunk.encode())

    def new_warnings(self) -> list[dict[str, Any]]:
        """Those that no chunk has held yet."""
        rows = self._notices.rows()[self._warning_count :]
        self._warning_count += len(rows)
        return rows


class TensorFile(AppendFile):
    """Equal bytes are stored once."""

    def __init__(self, path: Path, notices: Notices) -> None:
        super().__init__(path, notices)
        self._offsets: dict[bytes, int | None] = {}

    def store(self, data: memoryview) -> int | None:
        """Return the offset of the data, or None if it could not be written."""
        digest = hashlib.sha256(data).digest()
        if digest not in self._offsets:
            self.append(bytes(-self.size % _ALIGNMENT))
            self._offsets[digest] = self.append(data)
        return self._offsets[digest]


def cannot_write(error: OSError) -> str:
    return Notice.CANNOT_WRITE(cause=error.strerror or error)
