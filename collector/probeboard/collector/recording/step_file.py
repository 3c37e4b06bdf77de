"""Buffers one step's rows, and writes them from a thread of its own every second."""

from __future__ import annotations

import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from probeboard.collector.files import ChunkFile
from probeboard.collector.notices import Notices
from probeboard.collector.summaries import Summaries
from probeboard.core import capture
from probeboard.core.capture import Chunk, Tables

_FLUSH_SECONDS = 1.0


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
        while True:
            self._wake.wait(_FLUSH_SECONDS)
            self._wake.clear()
            if self._flusher is not threading.current_thread():
                return
            self._flush()

    def _flush(self) -> None:
        with self.lock:
            lists, self._lists = self._lists, defaultdict(list)
            slots, self._slots = self._slots, []
            batch = self.summaries.take()
            if warnings := self.file.new_warnings():
                lists["warnings"] = warnings
        if self._is_broken or not (lists or slots):
            return
        try:
            rows = np.array(slots, np.int32).reshape(-1, len(capture.SLOT_COLUMNS))
            self.file.write(Tables(rows, *batch.finish()).chunk(lists))
        except Exception as error:  # noqa: BLE001
            self._is_broken = True  # later rows would refer to the lost ones
            self._notices.failed(error)
