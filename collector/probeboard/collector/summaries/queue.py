"""Takes tensors one by one, and gives their summaries in batches."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.summaries import host, pieces, sums
from probeboard.collector.summaries.host import HOST
from probeboard.collector.summaries.sums import Backend, Elements
from probeboard.core.capture import SUMMARY_COLUMNS
from probeboard.core.sketch import SKETCH_SIZE, WIDTH, project

_SMALL_ELEMENTS = 4096  # up to here, a copy now and a batch later beat a dozen calls now
_MAX_HELD_BYTES = 32 << 20
_REAL_PART = {"complex32": "float32", "complex64": "float32", "complex128": "float64"}


class _Reduced(NamedTuple):
    row: int
    size: int
    dtype: str
    backend: Backend
    blocks: list[Any]
    sketch_blocks: list[Any]  # where the sketch is of other elements than the statistics


class Batch:
    """Summaries that have been begun. `finish` may run on another thread, and waits for devices."""

    def __init__(self) -> None:
        self.count = 0
        self.held_bytes = 0
        self.small: dict[tuple[str, Any, int], list[tuple[int, bytes]]] = defaultdict(list)
        self.reduced: list[_Reduced] = []

    def finish(self) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
        """Rows of `SUMMARY_COLUMNS`, and sketches."""
        table = np.empty((self.count, len(SUMMARY_COLUMNS)))
        sketches = np.empty((self.count, SKETCH_SIZE), np.float32)
        with np.errstate(all="ignore"):
            for (dtype, stored, size), members in self.small.items():
                rows, contents = map(list, zip(*members))
                raw = np.frombuffer(b"".join(contents), stored).reshape(-1, size)
                table[rows], sketches[rows] = host.summarise_small(raw, dtype)
            for backend in {entry.backend for entry in self.reduced}:
                entries = [entry for entry in self.reduced if entry.backend is backend]
                rows = [entry.row for entry in entries]
                table[rows], sketches[rows] = _finish_reduced(backend, entries)
        return table, sketches


def _finish_reduced(
    backend: Backend, entries: list[_Reduced]
) -> tuple[list[list[float]], NDArray[np.float64]]:
    fetched = backend.fetch([one for e in entries for one in (*e.blocks, *e.sketch_blocks)])
    table, folds, at = [], np.empty((len(entries), 2 * WIDTH)), 0
    for entry, fold in zip(entries, folds):
        middle = at + len(entry.blocks)
        end = middle + len(entry.sketch_blocks)
        table.append(sums.summarise(fetched[at:middle], entry.size, entry.dtype))
        fold[:] = fetched[middle if entry.sketch_blocks else at : end, sums.MOMENTS :].sum(axis=0)
        at = end
    return table, project(folds[:, :WIDTH], folds[:, WIDTH:])


class Summaries:
    """Numbers the summaries of one file. Host tensors with equal contents share one.

    Contents decide that, never a tensor's identity or version: `.data`, NumPy, fused optimizers
    and collectives all write behind autograd's back.
    """

    def __init__(self) -> None:
        self._batch = Batch()
        self._taken = 0
        self._known: dict[Hashable, int] = {}

    @property
    def is_full(self) -> bool:
        return self._batch.held_bytes > _MAX_HELD_BYTES

    def add(self, elements: Elements) -> int:
        """The number of the summary of a tensor that is not empty."""
        array, dtype, backend, within = elements
        if backend is not HOST or within is not None or dtype in _REAL_PART:
            return self._reduce(elements)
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

    def take(self) -> Batch:
        batch, self._batch = self._batch, Batch()
        self._taken += batch.count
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
        size = math.prod(array.shape)
        self._batch.reduced.append(
            _Reduced(self._batch.count, size, dtype, backend, blocks, sketch_blocks)
        )
        return self._number(8 * sums.SUMS * (len(blocks) + len(sketch_blocks)))

    def _number(self, held_bytes: int) -> int:
        self._batch.count += 1
        self._batch.held_bytes += held_bytes
        return self._taken + self._batch.count - 1
