"""Buffers one step's rows, and writes them from a thread of its own every second."""

from __future__ import annotations

import threading
from collections import defaultdict, deque
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from probeboard.collector.files import ChunkFile
from probeboard.collector.notices import Notices
from probeboard.collector.summaries import Summaries
from probeboard.collector.summaries.queue import Batch
from probeboard.collector.summaries.sums import Pending
from probeboard.core import capture
from probeboard.core.capture import Chunk, Tables

_FLUSH_SECONDS = 1.0
_POLL_SECONDS = 0.1  # while a chunk waits for a device


class _Cut(NamedTuple):
    """What one chunk will hold."""

    lists: dict[str, list[Any]]
    slots: list[int]
    batch: Batch
    token_values: list[Pending]


class StepFile:
    """Hold `lock` while adding to it, so that a chunk never refers to a row of a later one."""

    def __init__(self, path: Path, header: dict[str, Any], notices: Notices) -> None:
        self.lock = threading.RLock()
        self.summaries = Summaries()
        self.file = ChunkFile(path, notices)
        self._notices = notices
        self._lists: dict[str, list[Any]] = defaultdict(list)
        self._lengths: dict[str, int] = defaultdict(int)
        self._slots: list[int] = []
        self._slot_count = 0
        self._token_values: list[Pending] = []
        self._unwritten: deque[_Cut] = deque()
        self._is_broken = False
        self._wake = threading.Event()
        self._flusher: threading.Thread | None = None
        self.file.write(Chunk(capture.HEAD, header))

    def add(self, table: str, row: object) -> int:
        """Append to one of the JSON lists, and return the row's index in the whole file."""
        self._lists[table].append(row)
        index = self._lengths[table]
        self._lengths[table] = index + 1
        return index

    def add_slot(self, call: int, form: int, value: int, source: int) -> int:
        self._slots += (call, form, value, source)
        self._slot_count += 1
        return self._slot_count - 1

    def add_token_values(self, values: Pending) -> None:
        self._token_values.append(values)

    def hurry_if_full(self) -> None:
        if self.summaries.is_full:
            self._wake.set()

    def open(self) -> None:
        self._flusher = threading.Thread(target=self._keep_flushing, name="probeboard", daemon=True)
        self._flusher.start()

    def seal(self) -> None:
        """Write what is left, and the mark of a finished step. It may be opened again."""
        flusher, self._flusher = self._flusher, None
        if flusher is not None and flusher.is_alive():
            self._wake.set()
            flusher.join()
        self._flush()
        if not self._is_broken:
            self.file.write(Chunk(capture.END, {}))
        self.file.close()

    def _keep_flushing(self) -> None:
        cut_at = monotonic()
        while True:
            is_woken = self._wake.wait(_POLL_SECONDS if self._unwritten else _FLUSH_SECONDS)
            self._wake.clear()
            if self._flusher is not threading.current_thread():
                return
            if is_woken or monotonic() - cut_at >= _FLUSH_SECONDS:
                cut_at = monotonic()
                self._cut()
            self._write(wait=False)

    def _flush(self) -> None:
        self._cut()
        self._write(wait=True)

    def _cut(self) -> None:
        with self.lock:
            lists, self._lists = self._lists, defaultdict(list)
            slots, self._slots = self._slots, []
            token_values, self._token_values = self._token_values, []
            batch = self.summaries.take()
            if warnings := self.file.new_warnings():
                lists["warnings"] = warnings
        if not self._is_broken and (lists or slots):
            self._unwritten.append(_Cut(lists, slots, batch, token_values))

    def _write(self, *, wait: bool) -> None:
        """The writer thread must not wait for a device, so it leaves what has not arrived."""
        try:
            while self._unwritten and (wait or self._unwritten[0].batch.poll()):
                lists, slots, batch, token_values = self._unwritten.popleft()
                rows = np.array(slots, np.int32).reshape(-1, len(capture.SLOT_COLUMNS))
                flat = [one.result().reshape(-1) for one in token_values]
                tables = Tables(rows, *batch.finish(), np.concatenate([np.empty(0, "f"), *flat]))
                if fingerprints := batch.fingerprints():
                    lists["fingerprints"] = fingerprints
                self.file.write(tables.chunk(lists))
        except Exception as error:  # noqa: BLE001
            self._unwritten.clear()
            self._is_broken = True  # later rows would refer to the lost ones
            self._notices.failed(error)
