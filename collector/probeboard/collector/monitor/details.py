"""What is measured only on request: more statistics, and the gradient probe's figures."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.monitor.options import MonitorOptions
from probeboard.collector.monitor.reading import Row
from probeboard.collector.monitor.training import Tensors
from probeboard.collector.recording.values import TensorReader
from probeboard.collector.summaries import Elements, Summaries, host
from probeboard.core.capture import SUMMARY_COLUMNS
from probeboard.core.history import Quantity, Signs


class Details:
    """Of one step."""

    def __init__(self, reader: TensorReader, options: MonitorOptions) -> None:
        self._reader = reader
        self._options = options
        self._summaries = Summaries()
        self._summarised: dict[tuple[Quantity, str], list[tuple[int, int]]] = defaultdict(list)

    def summarise(self, quantity: Quantity, tensors: Tensors) -> None:
        for name, elements in self._elements(tensors):
            calls = self._summarised[quantity, name]
            if quantity is Quantity.LOCAL_GRADIENT:  # a later one holds the earlier ones
                calls.clear()
            number = self._summaries.add(elements._replace(within=None))
            calls.append((number, math.prod(elements.array.shape)))

    def probe(self, row: Row, gradients: Tensors, scale: float) -> None:
        options = self._options
        for name, elements in self._elements(gradients) if options.probes_gradients else ():
            raw = np.ascontiguousarray(elements.backend.to_host(elements.array))
            values = host.widen(raw, elements.dtype).reshape(-1)
            if options.checksums:
                row.cells[Quantity.GRADIENT, "checksum", name] = zlib.crc32(raw.data)
            if options.keeps_signs_of(name):
                row.signs[name] = Signs(values.size, np.packbits(values > 0).tobytes())
            for interval, share in _histogram(values, options.histogram, scale):
                row.cells[Quantity.GRADIENT, interval, name] = share

    def finish(self, row: Row, scales: dict[Quantity, float]) -> None:
        if not self._summarised:
            return
        table, _ = self._summaries.take().finish()
        for (quantity, name), calls in self._summarised.items():
            numbers, sizes = map(list, zip(*calls))
            found = _statistics(table[numbers], np.array(sizes), scales.get(quantity, 1.0))
            row.cells.update(((quantity, key, name), value) for key, value in found.items())

    def _elements(self, tensors: Tensors) -> Iterator[tuple[str, Elements]]:
        for name, tensor in tensors.items():
            if (elements := self._reader.elements(tensor, self._reader.traits(tensor))) is not None:
                yield name, elements


def _statistics(summaries: NDArray[Any], sizes: NDArray[Any], scale: float) -> dict[str, float]:
    column = dict(zip(SUMMARY_COLUMNS, summaries.T))
    with np.errstate(all="ignore"):
        return {
            "max": column["max"].max() / scale,
            "min": column["min"].min() / scale,
            "mean": column["mean"].dot(sizes) / sizes.sum() / scale,
            "zeros": column["zero"].sum() / sizes.sum(),
            "nans": column["nan"].sum(),
        }


def _histogram(
    values: NDArray[Any], bounds: Sequence[float], scale: float
) -> Iterator[tuple[str, float]]:
    """The share of the values in each interval, named as msprobe's gradient probe names them."""
    if not len(bounds):
        return
    counts = [np.count_nonzero(values <= bound * scale) for bound in (*bounds, math.inf)]
    for low, high, count in zip((-math.inf, *bounds), (*bounds, math.inf), np.diff([0, *counts])):
        yield f"({low:g}, {high:g}{')' if high == math.inf else ']'}", count / values.size
    yield "zeros", np.count_nonzero(values == 0) / values.size
