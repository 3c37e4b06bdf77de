"""The data folder.

installation          names the database that the folder belongs to
reserve               room that is given up on a full disk, so that a run can still be deleted
runs/<id>/received/   an uploaded folder, one file, or one archive
runs/<id>/unpacked/   the dump that was in that archive
runs/<id>/growing/    instead of those, the folder of a live upload, with its `checksums` beside it
runs/<id>/run.json    what the run was called, should the database forget it
runs/<id>/bytes       how much the run's files hold
runs/<id>/deleted     only a folder with this mark is ever swept
set-aside/            the folders of runs that the database does not know
uploads/<id>/         an upload under way
comparison-tables/    CSV and xlsx files, kept for the next download
scratch/, locks/      nothing that outlives a process
"""

import filecmp
import json
import logging
import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from probeboard.core.dump_files import list_dump
from probeboard.core.errors import InputError
from probeboard.core.paths import files_below
from probeboard.readers import archives
from probeboard.store import durable
from probeboard.store.parsed import ParsedTraces
from probeboard.store.reserve import Reserve
from probeboard.store.scratch import Scratch

BACKUP_LOCK = "backup"
INSTALLATION_FILE = "installation"
DELETED_MARK = "deleted"
RECOVERED_MARK = "recovered"  # its files may be the only copy
DUMP_FOLDERS = ("growing", "unpacked", "received")

_log = logging.getLogger(__name__)


class Arrival(NamedTuple):
    name: str
    label: str
    project: str | None = None
    upload: str | None = None

    @staticmethod
    def of(place: Path) -> "Arrival":
        try:
            return Arrival(**json.loads((place / "run.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return Arrival(f"Run {place.name.partition('-')[0]}", "dump")


class DataFolder:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        names = ("uploads", "comparison-tables", "set-aside", "runs", "locks", "scratch")
        folders = [self.root / name for name in names]
        self.uploads, self.downloads, self.aside, self._runs, self._locks, scratch = folders
        self.reserve = Reserve(self.root / "reserve")
        self.reserve.release_if_needed()
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        self.scratch = Scratch(scratch)
        self.parsed = ParsedTraces(self.scratch.ours / "parsed")

    def pair_with(self, installation: str, *, forced: bool = False) -> None:
        """With another database's runs in it, every one of them would be set aside."""
        note = self.root / INSTALLATION_FILE
        paired = note.read_text() if note.exists() else None
        if paired and paired != installation and self.runs() and not forced:
            raise InputError(
                self.root,
                "it holds the runs of another database. Give that database, or an empty folder. "
                "To change databases, use `probeboard backup` and `probeboard restore`",
            )
        if paired != installation:
            durable.write_text(note, installation)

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

    def received(self, run: int) -> Path:
        return self.folder_of(run) / "received"

    def adopt(
        self, run: int, folder: Path, size: int, arrival: Arrival, *, grows: bool = False
    ) -> None:
        """Move a folder of received files, which are on disk, into a new run's own place."""
        self.vacate(run)
        place = self.folder_of(run)
        place.mkdir()
        self.note_size(run, size)
        folder.rename(self.growing(run) if grows else self.received(run))
        durable.write_text(place / "run.json", json.dumps(arrival._asdict()))
        durable.sync(self._runs)

    def dump_path(self, run: int, label: str, room: Callable[[], int | None]) -> Path:
        """Where the run's dump lies. An archive is unpacked on the first call, if there is room."""
        growing, unpacked, received = (self.folder_of(run) / name for name in DUMP_FOLDERS)
        with self.lock_run(run):
            for folder in (growing, unpacked):
                if folder.is_dir():
                    shutil.rmtree(received, ignore_errors=True)
                    return folder
            lone = _lone_file(received)
            if lone is None or not archives.is_archive(lone):
                return lone or received
            with self.scratch() as folder:
                spare = room()
                quota = None if spare is None else spare + lone.stat().st_size
                _unpack_dump(lone, folder, label, quota)
                self.note_size(run, size_of(folder))
                folder.rename(unpacked)
            durable.sync(unpacked.parent)
            shutil.rmtree(received)
        return unpacked

    def mend(self, run: int, staged: Path, label: str) -> list[str]:
        """Put staged files in the place of those that are lost or differ, and name those."""
        unpacked, mended = self.folder_of(run) / "unpacked", []
        with self.lock_run(run), self.scratch() as folder:
            held = unpacked if unpacked.is_dir() else self.received(run)
            if held == unpacked and (archive := _lone_file(staged)):
                _unpack_dump(archive, folder, label)
                staged = folder
            for file in sorted(files_below(staged)):
                name = file.relative_to(staged)
                if not ((held / name).is_file() and filecmp.cmp(file, held / name, shallow=False)):
                    durable.move(file, self._runs, (held / name).relative_to(self._runs))
                    mended.append(name.as_posix())
            if mended:
                self.note_size(run, size_of(held))
        return mended

    def is_unhashed_copy(self, run: int, staged: Path, label: str) -> bool:
        """Whether the first release, which took no hashes, stored these very files for the run."""
        place = self.folder_of(run)
        is_archive = (lone := _lone_file(staged)) is not None and archives.is_archive(lone)
        held = place / ("unpacked" if is_archive else "received")
        if not held.is_dir() or (place / "run.json").exists():
            return False
        with self.scratch() as folder, suppress(OSError, InputError):
            if lone and is_archive:
                _unpack_dump(lone, folder, label)
                staged = folder
            names = _dump_files(staged)
            same = filecmp.cmpfiles(staged, held, names, shallow=False)[0]
            return bool(names) and same == names == _dump_files(held)
        return False

    def size(self, run: int) -> int:
        return noted_size(self.folder_of(run))

    def stored_bytes(self) -> int:
        return sum(map(noted_size, [*map(self.folder_of, self.runs()), *self.aside.iterdir()]))

    def note_size(self, run: int, size: int) -> None:
        (self.folder_of(run) / "bytes").write_text(str(size))

    def mark_deleted(self, run: int, deleted: bool = True) -> None:
        """Before its row goes. Should the mark fail, the files are at worst set aside."""
        mark = self.folder_of(run) / DELETED_MARK
        with suppress(OSError):
            mark.touch() if deleted else mark.unlink()

    def vacate(self, run: int) -> None:
        """Clear the place of a run that has no files by the database's account."""
        place = self.folder_of(run)
        if (place / DELETED_MARK).exists() or (place.is_dir() and not any(place.iterdir())):
            shutil.rmtree(place, ignore_errors=True)
        elif place.exists():
            aside = place.rename(self.aside / f"{run}-{uuid.uuid4().hex[:12]}")
            os.utime(aside)
            _log.warning(
                "The database does not know run %s (%s). Its files are set aside in %s, and the "
                "runs page offers to import them again.",
                *(run, Arrival.of(aside).name, aside),
            )

    def remove(self, run: int) -> None:
        """During a backup this does nothing, and the files are swept afterwards."""
        self.parsed.forget(run)
        if not self.is_backing_up():
            place = self.folder_of(run)
            for name in DUMP_FOLDERS:  # first, so that the mark outlasts them
                shutil.rmtree(place / name, ignore_errors=True)
            shutil.rmtree(place, ignore_errors=True)
            (self._locks / str(run)).unlink(missing_ok=True)

    def is_backing_up(self) -> bool:
        """A backup that begins after this no longer finds the row of a run that was deleted."""
        try:
            with self.lock(BACKUP_LOCK, timeout=0.2):
                return False
        except Timeout:
            return True

    def forget_downloads(self, analysis: int | None = None) -> None:
        for path in self.downloads.glob("*" if analysis is None else f"{analysis}-*"):
            path.unlink(missing_ok=True)


def size_of(folder: Path) -> int:
    return sum(file.stat().st_size for file in files_below(folder))


def noted_size(place: Path) -> int:
    """Of a run's folder. It is noted there, since a run may have millions of files."""
    try:
        return int((place / "bytes").read_text())
    except (FileNotFoundError, ValueError):
        return sum(size_of(place / name) for name in DUMP_FOLDERS)


def _lone_file(folder: Path) -> Path | None:
    files = list(folder.iterdir()) if folder.is_dir() else []
    return files[0] if len(files) == 1 and files[0].is_file() else None


def _dump_files(folder: Path) -> list[str]:
    lone = _lone_file(folder)
    return [lone.name] if lone else list_dump(folder).files


def _unpack_dump(archive: Path, folder: Path, label: str, quota: int | None = None) -> None:
    archives.unpack(archive, folder, label, quota)
    for stray in (folder / name for name in list_dump(folder).left_out):
        shutil.rmtree(stray) if stray.is_dir() else stray.unlink()
    durable.sync_tree(folder)
