"""The data folder.

installation          names the database that the folder belongs to
runs/<id>/received/   an uploaded folder, one file, or one archive
runs/<id>/unpacked/   what was in that archive
runs/<id>/growing/    instead of those, the folder of a live upload
runs/<id>/bytes       how much the run's files hold
uploads/<id>/         an upload under way
scratch/, locks/      nothing that outlives a process
"""

import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from probeboard.core.errors import InputError
from probeboard.core.paths import files_below
from probeboard.readers import archives
from probeboard.store.parsed import ParsedTraces
from probeboard.store.scratch import Scratch

BACKUP_LOCK = "backup"


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.uploads, self._runs, self._locks, scratch = (
            self.root / name for name in ("uploads", "runs", "locks", "scratch")
        )
        for folder in (self.uploads, self._runs, self._locks, scratch):
            folder.mkdir(parents=True, exist_ok=True)
        self.scratch = Scratch(scratch)
        self.parsed = ParsedTraces(self.scratch.ours / "parsed")

    def pair_with(self, installation: str, *, forced: bool = False) -> None:
        """With another database's runs in it, every one of them would be swept as a stray."""
        note = self.root / "installation"
        paired = note.read_text() if note.exists() else None
        if paired and paired != installation and self.runs() and not forced:
            raise InputError(
                self.root,
                "it holds the runs of another database. Give that database, or an empty folder. "
                "To change databases, use `probeboard backup` and `probeboard restore`",
            )
        if paired != installation:
            note.write_text(installation)

    def lock(self, name: str, timeout: float = -1) -> AbstractContextManager[object]:
        """Held against every thread and process that uses the folder."""
        return FileLock(self._locks / name).acquire(timeout, poll_interval=0.01)

    def lock_run(self, run: int) -> AbstractContextManager[object]:
        return self.lock(str(run))

    def runs(self) -> set[int]:
        return {int(path.name) for path in self._runs.iterdir() if path.name.isdecimal()}

    def folder_of(self, run: int) -> Path:
        return self._runs / str(run)

    def growing(self, run: int) -> Path:
        return self.folder_of(run) / "growing"

    def adopt(self, run: int, folder: Path, size: int, *, grows: bool = False) -> None:
        """Move a folder of received files into the run's own place."""
        place = self.folder_of(run)
        shutil.rmtree(place, ignore_errors=True)  # of a transaction that never committed
        place.mkdir()
        self.note_size(run, size)
        folder.rename(self.growing(run) if grows else place / "received")

    def dump_path(self, run: int, label: str) -> Path:
        """Where the run's dump lies. An archive is unpacked on the first call."""
        received, unpacked = (self.folder_of(run) / name for name in ("received", "unpacked"))
        with self.lock_run(run):
            for folder in (self.growing(run), unpacked):
                if folder.is_dir():
                    shutil.rmtree(received, ignore_errors=True)
                    return folder
            files = list(received.iterdir()) if received.is_dir() else []
            if len(files) != 1 or not files[0].is_file():
                return received
            if not archives.is_archive(files[0]):
                return files[0]
            with self.scratch() as folder:
                archives.unpack(files[0], folder, label)
                self.note_size(run, size_of(folder))
                folder.rename(unpacked)
            shutil.rmtree(received)
        return unpacked

    def size(self, run: int) -> int:
        """From a note, since a run may have millions of files."""
        try:
            return int((self.folder_of(run) / "bytes").read_text())
        except (FileNotFoundError, ValueError):
            return size_of(self.folder_of(run))

    def note_size(self, run: int, size: int) -> None:
        (self.folder_of(run) / "bytes").write_text(str(size))

    def remove(self, run: int) -> None:
        """During a backup this does nothing, and the files are swept afterwards."""
        self.parsed.forget(run)
        try:
            with self.lock(BACKUP_LOCK, timeout=0.2):
                pass  # a backup that begins after this no longer finds the run's row
        except Timeout:
            return
        shutil.rmtree(self.folder_of(run), ignore_errors=True)
        (self._locks / str(run)).unlink(missing_ok=True)


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in files_below(folder))
