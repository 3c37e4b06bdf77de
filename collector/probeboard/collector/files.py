"""Append-only files that give up quietly, with one warning, when the disk does."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from probeboard.collector.notices import Notices


class AppendFile:
    """Made at the first write, and unbuffered: what was appended survives `kill -9`."""

    def __init__(self, path: Path, notices: Notices) -> None:
        self.path = path
        self.size = 0
        self._notices = notices
        self._file: BinaryIO | None = None
        self._failed = False

    def append(self, data: bytes | memoryview) -> int | None:
        """Return the offset of the data, or None if it could not be written."""
        if self._failed:
            return None
        offset, left = self.size, memoryview(data)
        try:
            if self._file is None:
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self._file = self.path.open("ab" if offset else "wb", buffering=0)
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


def cannot_write(error: OSError) -> str:
    return (
        f"The capture cannot be written ({error.strerror or error}). "
        "Training goes on, and what cannot be written is lost."
    )
