"""Keeps large traces for a while after their import, since an analysis usually follows it.

Loading one takes a thirtieth of the time of parsing it. They lie in the server process's own
scratch folder, so no pickle is read by another release, or comes back from a backup.
"""

import pickle
import time
import uuid
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from probeboard.trace import Snapshot, Trace

KEPT_FROM_BYTES = 4 << 20  # of a snapshot's files; less is parsed at once
_KEPT_SECONDS = 600
_MOST_KEPT_BYTES = 1 << 30


class ParsedTraces:
    """Nothing depends on it: a trace that is not here is parsed again."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def keeping(self, run: int, snapshot: Snapshot) -> Snapshot:
        """The snapshot, which now leaves its trace here when it is read."""
        if snapshot.size < KEPT_FROM_BYTES:
            return snapshot
        return replace(snapshot, read=partial(_read_and_keep, snapshot, self._path(run, snapshot)))

    def recalling(self, run: int, snapshot: Snapshot) -> Snapshot:
        """The snapshot, which now looks here first."""
        if snapshot.size < KEPT_FROM_BYTES:
            return snapshot
        return replace(snapshot, read=partial(_recall, snapshot, self._path(run, snapshot)))

    def forget(self, run: int) -> None:
        for path in self._folder.glob(f"{run}-*"):
            path.unlink(missing_ok=True)

    def sweep(self) -> None:
        for path in self._folder.glob("*"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    path.unlink()

    def _path(self, run: int, snapshot: Snapshot) -> Path:
        return self._folder / f"{run}-{snapshot.step}-{snapshot.rank}-{snapshot.size}"


def _read_and_keep(snapshot: Snapshot, path: Path) -> Trace:
    trace = snapshot.read()
    if type(trace) is not Trace:  # the other kinds map their files, and are quick to read
        return trace
    draft = path.with_suffix(f".{uuid.uuid4().hex}")
    with suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if sum(kept.stat().st_size for kept in path.parent.iterdir()) < _MOST_KEPT_BYTES:
                with draft.open("wb") as file:
                    pickle.dump(trace, file, pickle.HIGHEST_PROTOCOL)
                draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)
    return trace


def _recall(snapshot: Snapshot, path: Path) -> Trace:
    with suppress(OSError), path.open("rb") as file:
        trace: Trace = pickle.load(file)
        return trace
    return snapshot.read()
