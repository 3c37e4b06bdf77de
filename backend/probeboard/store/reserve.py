"""Room held back on the data folder's disk. Deleting a run takes a write to SQLite's log."""

import errno
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 16 << 20
_SHARE_OF_THE_DISK = 32
_WORKING_BYTES = 1 << 20  # with less than this free, the next upload or import will fail


class Reserve:
    def __init__(self, path: Path) -> None:
        self._path = path

    def is_disk_full(self) -> bool:
        """Room that the reserve gave up does not count. Only a write finds a user's quota."""
        try:
            with tempfile.TemporaryFile(buffering=0, dir=self._path.parent) as probe:
                probe.write(b"\0")
        except OSError as error:
            return error.errno in (errno.ENOSPC, errno.EDQUOT)
        owed = 0 if self._path.exists() else self._size()
        return shutil.disk_usage(self._path.parent).free < owed + _WORKING_BYTES

    def hold(self) -> None:
        if not self._path.exists() and not self.is_disk_full():
            with suppress(OSError):
                self._path.write_bytes(bytes(self._size()))

    def release_if_needed(self) -> None:
        if self._path.exists() and self.is_disk_full():
            self._path.unlink(missing_ok=True)

    def _size(self) -> int:
        return min(_MOST_BYTES, shutil.disk_usage(self._path.parent).total // _SHARE_OF_THE_DISK)
