"""Replays a run's steps as they arrive, from a server or in a folder that is being written."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from probeboard.client import Client
from probeboard.client.transport import Transport
from probeboard.collector.notices import Notices
from probeboard.collector.run import start_files
from probeboard.core import capture
from probeboard.core.errors import InputError
from probeboard.readers import find_dump, open_dump
from probeboard.replay.runner import Replay
from probeboard.trace import Dump, Snapshot

_POLL_SECONDS = 0.5
_HEARTBEAT_SECONDS = 35.0  # within this, a rank that is still running says so again
_REQUEST_SECONDS, _RETRIES = 120.0, 10


class LiveRun(Protocol):
    label: str

    def identify(self) -> object | None:
        """What tells it from any other run, or None if it has not begun."""

    def arrivals(self) -> Iterator[Dump]:
        """The new steps, until the run ends. Each dump can be read until the next is asked for."""

    def shortcomings(self) -> tuple[list[str], bool]:
        """After its end: its warnings, and whether it lacks evidence."""


def follow(
    run: LiveRun,
    folder: Path,
    device: str,
    include: Sequence[str],
    exclude: Sequence[str],
    perturb: str | None,
    say: Callable[[str], None],
) -> None:
    """Write a check into `folder`. It has no end file, and so is no pass, until the run ends."""
    if run.identify() is None:
        say(f"Waiting for {run.label} to begin.")
    while (identity := run.identify()) is None:
        time.sleep(_POLL_SECONDS)
    replay = Replay(identity, folder, device, include, exclude, perturb)
    start = folder / capture.start_file(0)
    end = start.with_name(capture.end_file(start.name))
    _write(start, replay.header)
    end.unlink(missing_ok=True)
    for dump in run.arrivals():
        for snapshot in dump.snapshots:
            before = replay.failures
            replay.add(replace(dump, snapshots=[snapshot], warnings=[], complete=True))
            say(f"Replayed {snapshot.place}: {replay.failures - before:,} calls failed.")
    replay.require_calls(run.label)
    notices, (warnings, is_gap) = Notices(), run.shortcomings()
    notices.texts = dict.fromkeys(warnings, is_gap)
    _write(end, {"warnings": notices.rows()})


def _write(path: Path, content: dict[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(content, indent=1))
    except OSError as error:
        raise InputError(path, f"it cannot be written ({error.strerror})") from None


class ServerRun:
    def __init__(self, server: str, id_or_name: str) -> None:
        self.label = f"run {id_or_name}"
        self._wanted = id_or_name
        self._client = Client(server, retries=_RETRIES)
        self._transport = Transport(server, None, _REQUEST_SECONDS, _RETRIES)
        self._state: dict[str, Any] = {}
        self._calls: dict[tuple[int, int], int] = {}  # that were fetched, by step and rank
        self._is_short = False

    def identify(self) -> object | None:
        if self._wanted.isdecimal():
            self._state = self._client.run(int(self._wanted))
        else:
            found = self._client.items("/runs", search=self._wanted)
            self._state = next((one for one in found if one["name"] == self._wanted), {})
        return (self._state["id"], self._state["created_at"]) if self._state else None

    def arrivals(self) -> Iterator[Dump]:
        values, quiet_since = None, time.monotonic()
        while True:
            state = self._state = self._client.run(self._state)
            is_going = state["live"] or state["status"] in ("queued", "running")
            if state["values"] != values or not is_going:
                values = state["values"]
                yield from self._new_steps()
            if is_going:
                quiet_since = time.monotonic()
            elif self._has_ended() or time.monotonic() > quiet_since + _HEARTBEAT_SECONDS:
                return
            time.sleep(_POLL_SECONDS if is_going else 10 * _POLL_SECONDS)

    def shortcomings(self) -> tuple[list[str], bool]:
        return self._state["warnings"], self._is_short

    def _new_steps(self) -> Iterator[Dump]:
        """A step that has grown is fetched again. Its replay passes over the calls that it had."""
        listed = self._client.items(f"/runs/{self._state['id']}/snapshots")
        calls = {(one["step"], one["rank"]): one["calls"] for one in listed}
        new = {place for place, count in calls.items() if self._calls.get(place) != count}
        for step in sorted({step for step, _ in new}):
            with self._fetched(step) as dump:
                wanted = [one for one in dump.snapshots if (step, one.rank) in new]
                yield replace(dump, snapshots=[one for one in wanted if one.step == step])
        self._calls = calls

    def _has_ended(self) -> bool:
        """The first rank to end says that the run is over, though others may be going on."""
        if self._state["status"] in ("failed", "cancelled"):
            raise InputError(self.label, self._state["error"] or "its import was cancelled")
        if not self._calls:
            return True
        last = max(step for step, _ in self._calls)
        with self._fetched(last) as dump:
            gaps = [
                gap
                for gap in dump.gaps
                if gap.steps[1:2] or (gap.steps.start, gap.rank) not in self._calls
            ]
            self._is_short = bool(gaps) or not (dump.complete or dump.gaps)
        return not (self._state["growing"] and any(gap.may_be_running for gap in gaps))

    @contextmanager
    def _fetched(self, step: int) -> Iterator[Dump]:
        with TemporaryDirectory(prefix="probeboard-") as scratch:
            archive = Path(scratch, f"{self._state['id']}.tar")
            self._transport.download(f"/runs/{self._state['id']}/export.tar?step={step}", archive)
            with open_dump(archive) as dump:
                yield dump


class FolderRun:
    def __init__(self, folder: Path) -> None:
        self.label = str(folder)
        self._folder = folder

    def identify(self) -> object | None:
        return next((header.get("run") for _, _, header in start_files(self._folder)), None)

    def arrivals(self) -> Iterator[Dump]:
        """Locks may not show across machines, so only its end files say that a run is over."""
        sizes: dict[tuple[int, int], int] = {}
        while True:
            starts = [path for path, _, _ in start_files(self._folder)]
            is_over = all(path.with_name(capture.end_file(path.name)).exists() for path in starts)
            dump = find_dump(self._folder)
            grown = [one for one in dump.snapshots if sizes.get((one.step, one.rank)) != one.size]
            last = {one.rank: one.step for one in dump.snapshots}
            whole = [one for one in grown if is_over or one.step < last[one.rank] or _is_whole(one)]
            sizes.update({(one.step, one.rank): one.size for one in whole})
            yield replace(dump, snapshots=whole)
            if is_over:
                return
            time.sleep(_POLL_SECONDS)

    def shortcomings(self) -> tuple[list[str], bool]:
        dump = find_dump(self._folder)
        return dump.warnings, not dump.complete


def _is_whole(snapshot: Snapshot) -> bool:
    try:
        return snapshot.read().complete
    except InputError:  # its file has only just been made
        return False
