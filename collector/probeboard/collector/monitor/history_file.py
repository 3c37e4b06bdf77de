"""Appends rows to one rank's two files, a few seconds' worth at a time."""

from __future__ import annotations

import math
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Any

import numpy as np

from probeboard.collector.files import ChunkFile
from probeboard.collector.monitor.reading import Cell, Row
from probeboard.collector.run import Run
from probeboard.core import capture, history
from probeboard.core.capture import Chunk, CutOffError, DamageError
from probeboard.core.history import Quantity

_FLUSH_SECONDS = 2.0
_MAX_HELD_BYTES = 1 << 20


class HistoryFile:
    """Columns are only ever added, so a row holds as many as there were when it was written."""

    def __init__(self, run: Run) -> None:
        self._run = run
        rank = run.process.rank
        self._table = ChunkFile(run.folder / history.history_file(rank), run.notices)
        self._signs = ChunkFile(run.folder / history.signs_file(rank), run.notices)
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

    def resume(self, first_step: int, parameters: Collection[str]) -> bool:
        """Carry on the files in the folder, if they hold earlier steps of a model like this one."""
        has_steps = is_same_model = False
        try:
            for tag, fields, _ in _whole_chunks(self._table):
                if tag == history.COLUMNS:
                    self._number([(Quantity(q), stat, name) for q, stat, name in fields["columns"]])
                has_steps |= tag == capture.ROWS and fields["steps"][0] < first_step
                if tag == history.NOTES and "parameters" in fields:
                    is_same_model = fields["parameters"].keys() == set(parameters)
            deque(_whole_chunks(self._signs), maxlen=0)
        except DamageError:  # appending here would overwrite what follows the damage
            return False
        return has_steps and is_same_model

    def begin(self) -> None:
        """In a resumed file, this header replaces the rows from its `first_step` on."""
        for file in (self._table, self._signs):
            file.write(Chunk(capture.HEAD, self._run.header))

    def note(self, **facts: Any) -> None:
        self._table.write(Chunk(history.NOTES, facts))

    def add(self, row: Row) -> None:
        self._run.count_step(row.step)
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
        self._number(new)
        self._table.write(Chunk(history.COLUMNS, {"columns": new}))

    def _number(self, new: list[Cell]) -> None:
        self._columns.update((cell, place) for place, cell in enumerate(new, len(self._columns)))
        self._is_integer = np.array([one[1] in history.INTEGER_STATISTICS for one in self._columns])

    def _encode_signs(self, row: Row) -> bytes:
        """A parameter with no gradient has no positive element."""
        sizes = {name: (signs.size, len(signs.bits)) for name, signs in row.signs.items()}
        if not sizes.items() <= self._sizes.items():
            _write_rows(self._signs, self._sign_rows)
            self._sizes.update(sizes)
            self._signs.write(Chunk(history.COLUMNS, {"sizes": self._sizes}))
        return b"".join(
            row.signs[name].bits if name in row.signs else bytes(length)
            for name, (_, length) in self._sizes.items()
        )


def _whole_chunks(file: ChunkFile) -> Iterator[Chunk]:
    """A killed run may have left half a chunk at the end."""
    with suppress(CutOffError):
        yield from file.earlier_chunks()


def _write_rows(file: ChunkFile, rows: list[tuple[int, bytes]]) -> None:
    for _, alike in groupby(rows, key=lambda row: len(row[1])):
        steps, data = zip(*alike)
        file.write(Chunk(capture.ROWS, {"steps": steps}, b"".join(data)))
    rows.clear()
