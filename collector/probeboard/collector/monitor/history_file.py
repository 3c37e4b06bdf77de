"""Appends rows to one rank's two files, a few seconds' worth at a time."""

from __future__ import annotations

import math
import time
from itertools import groupby
from typing import Any

import numpy as np

from probeboard.collector.files import AppendFile
from probeboard.collector.monitor.reading import Cell, Row
from probeboard.collector.run import Run
from probeboard.core import capture, history
from probeboard.core.capture import Chunk

_FLUSH_SECONDS = 2.0
_MAX_HELD_BYTES = 1 << 20


class HistoryFile:
    """Columns are only ever added, so a row holds as many as there were when it was written."""

    def __init__(self, run: Run) -> None:
        self._run = run
        rank = run.process.rank
        self._table = AppendFile(run.folder / history.history_file(rank), run.notices)
        self._signs = AppendFile(run.folder / history.signs_file(rank), run.notices)
        self._columns: dict[Cell, int] = {}
        self._is_integer = np.zeros(0, bool)
        self._keys: list[Cell] = []  # of the latest row, and mostly of the next
        self._places = np.zeros(0, np.intp)  # their columns
        self._is_finite = True
        self._sizes: dict[str, tuple[int, int]] = {}  # of each gradient and of its signs
        self._rows: list[tuple[int, bytes]] = []
        self._sign_rows: list[tuple[int, bytes]] = []
        self._held_bytes = 0
        self._flushed_at = -_FLUSH_SECONDS
        for file in (self._table, self._signs):
            file.append(capture.MAGIC + Chunk(capture.HEAD, run.header).encode())

    def note(self, **facts: Any) -> None:
        self._table.append(Chunk(history.NOTES, facts).encode())

    def add(self, row: Row) -> None:
        cells = row.whole()
        self._hold(self._rows, row.step, self._encode(cells))
        if row.signs:
            self._hold(self._sign_rows, row.step, self._encode_signs(row))
        was_finite, self._is_finite = self._is_finite, math.isfinite(sum(cells.values()))
        has_broken = was_finite and not self._is_finite  # the job may be killed for it at once
        is_due = time.monotonic() - self._flushed_at >= _FLUSH_SECONDS
        if has_broken or is_due or self._held_bytes > _MAX_HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        _write_rows(self._table, self._rows)
        _write_rows(self._signs, self._sign_rows)
        self._held_bytes, self._flushed_at = 0, time.monotonic()
        self._run.publish(self._table.path, self._signs.path)

    def close(self) -> None:
        self.flush()
        self._table.close()
        self._signs.close()

    def _hold(self, rows: list[tuple[int, bytes]], step: int, data: bytes) -> None:
        rows.append((step, data))
        self._held_bytes += len(data)

    def _encode(self, cells: dict[Cell, float]) -> bytes:
        if (keys := list(cells)) != self._keys:
            if new := [cell for cell in keys if cell not in self._columns]:
                self._add_columns(new)
            self._keys, self._places = keys, np.array([self._columns[key] for key in keys], np.intp)
        values = np.fromiter(cells.values(), np.float64, len(cells))
        with np.errstate(all="ignore"):
            floats = np.where(np.isnan(values), np.nan, values).astype("<f4").view("<u4")
            words = np.where(self._is_integer[self._places], values.astype("<u4"), floats)
        row = np.full(len(self._columns), history.BLANK, "<u4")
        row[self._places] = words
        return row.tobytes()

    def _add_columns(self, new: list[Cell]) -> None:
        """Names keep the order in which they came, which for gradients is that of backward."""
        new.sort(key=lambda cell: cell[:2])
        self._columns.update((cell, place) for place, cell in enumerate(new, len(self._columns)))
        self._is_integer = np.array([one[1] in history.INTEGER_STATISTICS for one in self._columns])
        self._table.append(Chunk(history.COLUMNS, {"columns": new}).encode())

    def _encode_signs(self, row: Row) -> bytes:
        """A parameter with no gradient has no positive element."""
        sizes = {name: (signs.size, len(signs.bits)) for name, signs in row.signs.items()}
        if not sizes.items() <= self._sizes.items():
            _write_rows(self._signs, self._sign_rows)
            self._sizes.update(sizes)
            self._signs.append(Chunk(history.COLUMNS, {"sizes": self._sizes}).encode())
        return b"".join(
            row.signs[name].bits if name in row.signs else bytes(length)
            for name, (_, length) in self._sizes.items()
        )


def _write_rows(file: AppendFile, rows: list[tuple[int, bytes]]) -> None:
    for _, alike in groupby(rows, key=lambda row: len(row[1])):
        steps, data = zip(*alike)
        file.append(Chunk(capture.ROWS, {"steps": steps}, b"".join(data)).encode())
    rows.clear()
