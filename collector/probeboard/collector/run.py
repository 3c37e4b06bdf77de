"""One rank's share of a run's folder: its identity, its start and end, and its upload."""

from __future__ import annotations

import json
import math
import os
import re
import uuid
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, NamedTuple

from probeboard.collector.errors import OptionError
from probeboard.collector.files import cannot_write
from probeboard.collector.notices import Notices, logger
from probeboard.core import capture
from probeboard.core.paths import EARLIER_RUNS, IDENTITY_FILE

_START_FILE = re.compile(r"rank(\d+)\.start\.json")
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
        if not isinstance(path, (str, os.PathLike)):
            raise OptionError(f"path is a {type(path).__name__}. It takes a folder's name.")
        folder = Path(path).expanduser().absolute()
        if folder.is_file():
            raise OptionError(f"{path} is a file. A capture needs a folder.")
        if server is not None and not re.match(r"https?://[^/]", str(server)):
            raise OptionError(f"server is {server!r}. It takes an address like http://host:8000.")
        return cls(folder, server, name)


class Run:
    def __init__(self, destination: Destination, process: Process, notices: Notices) -> None:
        """Set aside what an earlier run of this rank left in the folder."""
        self.folder = destination.folder
        self.process = process
        self.header: dict[str, Any] = {}
        self._destination = destination
        self.notices = notices
        agreed = notices.attempt(self._agree_on_id)
        self._id = agreed or uuid.uuid4().hex
        self._upload: Any = None
        notices.attempt(self._set_earlier_runs_aside)

    def start(self, kind: str, **description: Any) -> None:
        """`kind` tells readers what the run's other files hold."""
        self.header = {
            "format": capture.FORMAT,
            "version": capture.VERSION,
            "kind": kind,
            "run": self._id,
            "rank": self.process.rank,
            "world_size": self.process.world_size,
            "started": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            **description,
        }
        self._write(capture.start_file(self.process.rank), self.header)

    def publish(self, *paths: Path) -> None:
        """Upload these files, as far as they are written, if there is a server. Never blocks."""
        if self._destination.server is not None:
            self.notices.attempt(self._publish, paths)

    def end(self) -> None:
        name = capture.end_file(self.process.rank)
        self._write(name, {"run": self._id, "warnings": self.notices.rows()})
        self.publish(self.folder / name)
        if self._upload is not None:
            self.notices.attempt(self._upload.close)

    def _publish(self, paths: tuple[Path, ...]) -> None:
        if self._upload is None:
            from probeboard.client import LiveUpload

            _, server, name = self._destination
            self._upload = LiveUpload(self.folder, str(server), name, key=self._id)
            paths = (self.folder / capture.start_file(self.process.rank), *paths)
        self._upload.publish(*(path for path in paths if path.exists()))

    def _agree_on_id(self) -> str | None:
        if self.process.agree is None:
            return None
        _runs_by_folder[self.folder.name] += 1
        key = f"probeboard/{self.folder.name}/{_runs_by_folder[self.folder.name]}"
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

    def _set_earlier_runs_aside(self) -> None:
        """Each rank moves its own files. Rank 0 also moves those of ranks that no longer exist."""
        own, world_size, _ = self.process
        for start in sorted((self.folder / capture.RUN_FOLDER).glob("rank*.start.json")):
            rank = int(found[1]) if (found := _START_FILE.fullmatch(start.name)) else None
            if rank is not None and (
                rank == own or (own == 0 and rank >= (world_size or math.inf))
            ):
                self._set_aside(start, rank)

    def _set_aside(self, start: Path, rank: int) -> None:
        earlier = re.search(rb'"run": "(\w+)"', start.read_bytes())
        shelf = self.folder / EARLIER_RUNS / (earlier[1].decode() if earlier else self._id)
        paths = [*self.folder.glob(f"step*/rank{rank}"), *start.parent.glob(f"rank{rank}.*")]
        if rank == 0 and self._destination.server is None:
            paths += self.folder.glob(IDENTITY_FILE)
        for path in paths:
            moved = shelf / path.relative_to(self.folder)
            moved.parent.mkdir(parents=True, exist_ok=True)
            path.replace(moved)
        logger.warning("Probeboard: rank %d of an earlier run was moved to %s.", rank, shelf)
