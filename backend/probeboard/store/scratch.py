"""Room for files that are being written."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


class Scratch:
    """Each process locks a folder of its own, so what a dead one left can be told at once."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self.ours = root / uuid.uuid4().hex
        self._lock = FileLock(self.ours.with_suffix(".lock"), thread_local=False)
        self._lock.acquire()

    @contextmanager
    def __call__(self) -> Iterator[Path]:
        """A folder that is removed afterwards, unless it was moved."""
        self.ours.mkdir(exist_ok=True)
        folder = Path(tempfile.mkdtemp(dir=self.ours))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def sweep(self) -> None:
        for owner in {path.with_suffix("") for path in self._root.iterdir()} - {self.ours}:
            with suppress(Timeout), FileLock(owner.with_suffix(".lock"), timeout=0):
                shutil.rmtree(owner, ignore_errors=True)
                owner.with_suffix(".lock").unlink(missing_ok=True)
