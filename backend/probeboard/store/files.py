"""The data folder.

runs/<id>/received/   an uploaded folder, or one archive
runs/<id>/unpacked/   what was in that archive
uploads/<id>/         an upload under way
scratch/              files being written; emptied of old ones at start-up
"""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probeboard.readers import archives

_STALE_SECONDS = 24 * 3600


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.uploads = self.root / "uploads"
        self._runs = self.root / "runs"
        self._scratch = self.root / "scratch"
        for folder in (self.uploads, self._runs, self._scratch):
            folder.mkdir(parents=True, exist_ok=True)

    def new_scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that is removed afterwards, unless it was moved."""
        folder = self.new_scratch()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def sweep_scratch(self) -> None:
        for folder in self._scratch.iterdir():
            if folder.stat().st_mtime < time.time() - _STALE_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)

    def adopt(self, run: int, folder: Path) -> None:
        """Move a folder of received files into the run's own place."""
        self.remove(run)  # left by a transaction that took this id and never committed
        (self._runs / str(run)).mkdir()
        folder.rename(self._runs / str(run) / "received")

    def dump_path(self, run: int, label: str) -> Path:
        """Where the run's dump lies. An archive is unpacked on the first call."""
        received, unpacked = (self._runs / str(run) / name for name in ("received", "unpacked"))
        if unpacked.is_dir():
            return unpacked
        files = list(received.iterdir()) if received.is_dir() else []
        if len(files) != 1 or not files[0].is_file():
            return received
        if not archives.is_archive(files[0]):
            return files[0]
        with self.scratch() as folder:
            archives.unpack(files[0], folder, label)
            folder.rename(unpacked)
        shutil.rmtree(received)
        return unpacked

    def remove(self, run: int) -> None:
        shutil.rmtree(self._runs / str(run), ignore_errors=True)
