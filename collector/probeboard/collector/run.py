"""One rank's share of a run's folder: its identity, its start and end, and its upload."""

from __future__ import annotations

import json
import math
import os
import re
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from probeboard.collector.errors import OptionError
from probeboard.collector.files import cannot_write
from probeboard.collector.notices import Notices, logger
from probeboard.collector.options import folder as parse_folder
from probeboard.core import capture, history, presence
from probeboard.core.opcheck import records
from probeboard.core.paths import EARLIER_RUNS, IDENTITY_FILE

# What a rank of each kind of run writes besides its start and end. Kinds can share a folder.
_STEP_FILES = {capture.KIND: capture.CALLS_FILE, records.KIND: records.CHECKS_FILE}
_MONITOR_SUFFIXES = ("history.probe", "signs.probe", "csv", "tensorboard")

_runs_by_folder: Counter[str] = Counter()


class Process(NamedTuple):
    rank: int = 0
    world_size: int | None = 1
    # Given a key and a proposal, it returns the first proposal that any rank made for the key.
    agree: Callable[[str, str], str] | None = None


class Destination(NamedTuple):
    folder: Path
    server: str | None = None
    name: str | None = None

    @classmethod
    def checked(
        cls, path: str | os.PathLike[str], server: str | None = None, name: str | None = None
    ) -> Destination:
        folder = parse_folder("path", path)
        if folder.is_file():
            raise OptionError(f"{path} is a file. A capture needs a folder.")
        if server is not None and not re.match(r"https?://[^/]", str(server)):
            raise OptionError(f"server is {server!r}. It takes an address like http://host:8000.")
        return cls(folder, server, name)


class Run:
    def __init__(
        self, kind: str, destination: Destination, process: Process, notices: Notices
    ) -> None:
        """`kind` tells readers what the run's other files hold."""
        self.kind = kind
        self.folder = destination.folder
        self.process = process
        self.notices = notices
        self.header: dict[str, Any] = {}
        self.steps: list[range] = []  # those that were recorded
        self.tensors_name = capture.tensors_file()
        self._start_name = capture.start_file(process.rank)
        self._destination = destination
        agreed = notices.attempt(self._agree_on_id)
        self._id = agreed or uuid.uuid4().hex
        self._upload: Any = None
        self._emptied: set[Path] = set()

    def set_earlier_run_aside(self, is_resumed: bool) -> None:
        """Each rank moves its own files. Rank 0 also moves those of ranks that no longer exist.

        Runs of other kinds stay, and so do the records of a run that this one resumes.
        """
        own, world_size, _ = self.process
        for start, rank, header in start_files(self.folder, "*" if own == 0 else own):
            is_ours = rank == own or rank >= (world_size or math.inf)
            if is_ours and header.get("kind", self.kind) == self.kind:
                self._set_aside(start, rank, header, keeps_records=is_resumed and rank == own)

    def start(self, **description: Any) -> None:
        self.notices.attempt(self._choose_names)
        self.header = {
            "format": capture.FORMAT,
            "version": capture.VERSION,
            "kind": self.kind,
            "run": self._id,
            "rank": self.process.rank,
            "world_size": self.process.world_size,
            "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "tensors_file": self.tensors_name if self.kind in _STEP_FILES else None,
            **description,
        }
        self._write(self._start_name, self.header)
        presence.announce(self.folder / self._start_name)

    def begin_step(self, step: int) -> Path:
        """Return the folder for its files."""
        self.count_step(step)
        return self.folder / capture.step_folder(step, self.process.rank)

    def count_step(self, step: int) -> None:
        """The end file lists the recorded steps, so that a reader can tell when one is lost."""
        last = self.steps[-1] if self.steps else range(0)
        if last and step > last[-1] and (len(last) == 1 or step - last[-1] == last.step):
            self.steps[-1] = range(last.start, step + 1, step - last[-1])
        else:
            self.steps.append(range(step, step + 1))

    def publish(self, *paths: Path) -> None:
        """Upload these files, as far as they are written, if there is a server. Never blocks."""
        if self._destination.server is not None:
            self.notices.attempt(self._publish, paths)

    def end(self, death: str | None = None) -> None:
        """`death` is the type of the exception that ended the run."""
        for folder in self._emptied:  # not before now, when another rank may be about to fill it
            with suppress(OSError):
                folder.rmdir()
        name = capture.end_file(self._start_name)
        steps = [(span.start, span.stop, span.step) for span in self.steps]
        ending = {"run": self._id, "steps": steps, "died": death, "warnings": self.notices.rows()}
        self._write(name, ending)
        presence.withdraw(self.folder / self._start_name)
        self.publish(self.folder / name)
        if self._upload is not None:
            self.notices.attempt(self._upload.close)

    def _publish(self, paths: tuple[Path, ...]) -> None:
        if self._upload is None:
            from probeboard.client import LiveUpload

            _, server, name = self._destination
            self._upload = LiveUpload(self.folder, str(server), name, key=self._id)
            paths = (self.folder / self._start_name, *paths)
        self._upload.publish(*(path for path in paths if path.exists()))

    def _agree_on_id(self) -> str | None:
        if self.process.agree is None:
            return None
        name = f"{self.kind}/{self.folder.name}"
        _runs_by_folder[name] += 1
        key = f"probeboard/{name}/{_runs_by_folder[name]}"
        return self.process.agree(key, uuid.uuid4().hex)

    def _write(self, name: str, content: dict[str, Any]) -> None:
        path = self.folder / name
        unfinished = path.with_name(f"._{path.name}")  # readers and uploads pass it over
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            unfinished.write_text(json.dumps(content, indent=1), encoding="utf-8")
            unfinished.replace(path)
        except OSError as error:
            self.notices.warn(cannot_write(error), gap=True)

    def _choose_names(self) -> None:
        others = [
            header
            for _, _, header in start_files(self.folder, self.process.rank)
            if header.get("kind", self.kind) != self.kind
        ]
        if others:
            self._start_name = capture.start_file(self.process.rank, self.kind)
        if any(header["kind"] in _STEP_FILES for header in others):
            self.tensors_name = capture.tensors_file(self.kind)

    def _set_aside(
        self, start: Path, rank: int, header: dict[str, Any], *, keeps_records: bool
    ) -> None:
        earlier = re.fullmatch(r"\w+", str(header.get("run", "")))
        shelf = self.folder / EARLIER_RUNS / (earlier[0] if earlier else self._id)
        paths = [] if keeps_records else self._records_of(rank, header)
        paths += [start.with_name(capture.end_file(start.name)), start]
        if rank == 0 and self._destination.server is None:
            paths.append(self.folder / IDENTITY_FILE)
        for path in filter(os.path.lexists, paths):
            moved = shelf / path.relative_to(self.folder)
            moved.parent.mkdir(parents=True, exist_ok=True)
            path.replace(moved)
        for folder in self.folder.glob(f"step*/rank{rank}") if self.kind in _STEP_FILES else ():
            with suppress(OSError):  # a run of another kind has files in it
                folder.rmdir()
                self._emptied.add(folder.parent)
        if not keeps_records:
            logger.warning("Probeboard: rank %d of an earlier run was moved to %s.", rank, shelf)

    def _records_of(self, rank: int, header: dict[str, Any]) -> list[Path]:
        if self.kind == history.KIND:
            stem = f"{capture.RUN_FOLDER}/rank{rank}"
            return [self.folder / f"{stem}.{suffix}" for suffix in _MONITOR_SUFFIXES]
        is_named = header.get("tensors_file") == capture.tensors_file(self.kind)
        names = (_STEP_FILES[self.kind], capture.tensors_file(self.kind if is_named else None))
        return [folder / name for folder in self.folder.glob(f"step*/rank{rank}") for name in names]


def start_files(folder: Path, rank: int | str = "*") -> Iterator[tuple[Path, int, dict[str, Any]]]:
    """Each with its rank and its header, which is empty if it cannot be read."""
    for path in sorted((folder / capture.RUN_FOLDER).glob(f"rank{rank}.*start.json")):
        if found := capture.START_FILE.fullmatch(path.name):
            yield path, int(found[1]), read_object(path)


def read_object(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return content if isinstance(content, dict) else {}
