"""Takes tensors one by one, and gives their summaries in batches."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.summaries import host, pieces, sums
from probeboard.collector.summaries.host import HOST
from probeboard.collector.summaries.sums import Backend, Elements, Pending
from probeboard.core.capture import SUMMARY_COLUMNS
from probeboard.core.sketch import SKETCH_SIZE, WIDTH, project

_SMALL_ELEMENTS = 4096  # up to here, a copy now and a batch later beat a dozen calls now
_MAX_HELD_BYTES = 32 << 20
_REAL_PART = {"complex32": "float32", "complex64": "float32", "complex128": "float64"}


class _Entry(NamedTuple):
    row: int
    size: int
    dtype: str
    blocks: list[Any]
    sketch_blocks: list[Any]  # where the sketch is of other elements than the statistics


class Batch:
    """Summaries that have been begun. Another thread may `finish` them, once `poll` allows it."""

    def __init__(self, first: int) -> None:
        self.first = first  # the number of its first summary
        self.count = 0
        self.held_bytes = 0
        self.small: dict[tuple[str, Any, int], list[tuple[int, bytes]]] = defaultdict(list)
        self.small_on_device: list[tuple[int, str, Pending]] = []
        self.on_host: list[_Entry] = []
        self.on_device: list[_Entry] = []
        self.awaited: deque[Pending] = deque()

    def poll(self) -> bool:
        """Whether the devices have delivered everything."""
        while self.awaited and self.awaited[0].poll():
            self.awaited.popleft()
        return not self.awaited

    def finish(self) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
        """Rows of `SUMMARY_COLUMNS`, and sketches. It waits for what has not been delivered."""
        table = np.empty((self.count, len(SUMMARY_COLUMNS)))
        sketches = np.empty((self.count, SKETCH_SIZE), np.float32)
        for row, dtype, pending in self.small_on_device:
            array = pending.result()
            self.small[dtype, array.dtype, array.size].append((row, array.tobytes()))
        with np.errstate(all="ignore"):
            for (dtype, stored, size), members in self.small.items():
                rows, contents = map(list, zip(*members))
                raw = np.frombuffer(b"".join(contents), stored).reshape(-1, size)
                table[rows], sketches[rows] = host.summarise_small(raw, dtype)
            if self.on_host:
                rows = [entry.row for entry in self.on_host]
                table[rows], sketches[rows] = _finish_on_host(self.on_host)
            for entry in self.on_device:
                table[entry.row], sketches[entry.row] = _finish_on_device(entry)
        return table, sketches

    def fingerprints(self) -> list[tuple[int, int]]:
        """By the summary's number. Equal tensors have equal ones, though their sums may differ."""
        found = []
        for entry in self.on_device:
            parts = [block.result().fingerprint for block in entry.blocks]
            if None not in parts:
                found.append((self.first + entry.row, zlib.crc32(np.array(parts, "<i8").data)))
        return found


def _finish_on_host(entries: list[_Entry]) -> tuple[list[list[float]], NDArray[np.float64]]:
    table, folds = [], np.empty((len(entries), 2 * WIDTH))
    for entry, fold in zip(entries, folds):
        blocks = np.array(entry.blocks)
        table.append(sums.summarise(blocks, entry.size, entry.dtype))
        sketched = np.array(entry.sketch_blocks) if entry.sketch_blocks else blocks
        fold[:] = sketched[:, sums.MOMENTS :].sum(axis=0)
    return table, project(folds[:, :WIDTH], folds[:, WIDTH:])


def _finish_on_device(entry: _Entry) -> tuple[list[float], Any]:
    moments = np.concatenate([block.result().moments for block in entry.blocks])
    sketch = sum(block.result().sketch for block in entry.sketch_blocks or entry.blocks)
    return sums.summarise(moments, entry.size, entry.dtype), sketch


class Summaries:
    """Numbers the summaries of one file. Host tensors with equal contents share one.

    Contents decide that, never a tensor's identity or version: `.data`, NumPy, fused optimizers
    and collectives all write behind autograd's back.
    """

    def __init__(self) -> None:
        self._batch = Batch(0)
        self._known: dict[Hashable, int] = {}

    @property
    def is_full(self) -> bool:
        return self._batch.held_bytes > _MAX_HELD_BYTES

    def add(self, elements: Elements) -> int:
        """The number of the summary of a tensor that is not empty."""
        array, dtype, backend, within = elements
        if within is not None or dtype in _REAL_PART:
            return self._reduce(elements)
        if backend is not HOST:
            if math.prod(array.shape) > _SMALL_ELEMENTS:
                return self._reduce(elements)
            pending = self.fetch(backend, array)
            self._batch.small_on_device.append((self._batch.count, dtype, pending))
            return self._number(array.nbytes)
        if array.size <= _SMALL_ELEMENTS:
            content = array.tobytes()
            number = self._known.get((dtype, content))
            if number is None:
                self._batch.small[dtype, array.dtype, array.size].append(
                    (self._batch.count, content)
                )
                number = self._known[dtype, content] = self._number(len(content))
            return number
        if not array.flags.c_contiguous:
            if array.size > pieces.MAX_ELEMENTS:
                return self._reduce(elements)
            array = np.ascontiguousarray(array)
        key = (dtype, array.size, host.fingerprint(array))
        if key not in self._known:
            self._known[key] = self._reduce(Elements(array, dtype, HOST))
        return self._known[key]

    def fetch(self, backend: Backend, array: Any) -> Pending:
        """The values that a small array has now. The batch is not ready until they arrive."""
        pending = backend.fetch(array)
        self._batch.awaited.append(pending)
        return pending

    def take(self) -> Batch:
        batch, self._batch = self._batch, Batch(self._batch.first + self._batch.count)
        self._known = {}  # it holds the contents of small tensors
        return batch

    def _reduce(self, elements: Elements) -> int:
        array, dtype, backend, within = elements
        sketched = None
        if dtype in _REAL_PART:
            dtype, (array, sketched) = _REAL_PART[dtype], backend.split_complex(array)
            within = within and ((*within[0], 2), (*within[1], 0))

        def reduce(runs: Iterable[tuple[Any, int]]) -> list[Any]:
            return [one for run, start in runs for one in backend.reduce(run, dtype, start)]

        blocks, sketch_blocks = reduce(pieces.runs(array)), []
        if within is not None:
            shard = array if sketched is None else sketched
            sketch_blocks = reduce(pieces.runs_of_shard(shard, *within, backend))
        elif sketched is not None:
            sketch_blocks = reduce(pieces.runs(sketched))
        batch = self._batch
        entry = _Entry(batch.count, math.prod(array.shape), dtype, blocks, sketch_blocks)
        if backend is HOST:
            batch.on_host.append(entry)
            return self._number(8 * sums.SUMS * (len(blocks) + len(sketch_blocks)))
        batch.on_device.append(entry)
        batch.awaited += blocks + sketch_blocks
        return self._number(0)

    def _number(self, held_bytes: int) -> int:
        self._batch.count += 1
        self._batch.held_bytes += held_bytes
        return self._batch.first + self._batch.count - 1
