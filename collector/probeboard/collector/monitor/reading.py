"""One step's measurements, from when they are started on a device until they are numbers."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import accumulate, chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.monitor.training import Tensors, Training
from probeboard.core import history
from probeboard.core.history import Quantity, Signs

Cell = tuple[Quantity, str, str]  # the statistic, then the name of a parameter, module or scalar
Sample = NDArray[np.float32]

_OF_MODULES = (Quantity.ACTIVATION, Quantity.ACTIVATION_GRADIENT)
_GRADIENTS = (Quantity.LOCAL_GRADIENT, Quantity.GRADIENT)


@dataclass
class Row:
    """All that is kept of a step."""

    step: int
    cells: dict[Cell, float] = field(default_factory=dict)
    signs: dict[str, Signs] = field(default_factory=dict)
    logged: dict[str, list[float]] = field(default_factory=dict)

    def scalars(self) -> dict[str, float]:
        """The mean of what was logged several times, as the loss is under accumulation."""
        return {name: sum(values) / len(values) for name, values in self.logged.items()}

    def whole(self) -> dict[Cell, float]:
        logged = {(Quantity.SCALAR, "value", name): value for name, value in self.scalars().items()}
        return {**self.cells, **logged}

    @property
    def is_skipped(self) -> bool:
        return any(self.logged.get(history.SKIPPED, ()))


class Reading:
    """Nothing here waits for a device but `finish`, which waits once."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._norms: list[Any] = []
        self._measured: list[tuple[Quantity, str, int]] = []
        self._samples: dict[Quantity, list[Any]] = {}
        self._sampled: dict[Quantity, dict[str, int]] = {}  # the size of each tensor

    def __len__(self) -> int:
        return len(self._norms)

    @property
    def is_under_way(self) -> bool:
        """Whether there was more than a forward pass, which may have been an evaluation."""
        return any(quantity is not Quantity.ACTIVATION for quantity, _, _ in self._measured)

    def measure(self, quantity: Quantity, name: str, tensor: Any) -> None:
        self._norms.append(self._training.norm(tensor))
        self._measured.append((quantity, name, self._training.size(tensor)))

    def measure_all(self, quantity: Quantity, tensors: Tensors, *, sample: bool = False) -> None:
        if sampled := sample and self._sampled.get(quantity):  # a step that failed is tried again
            tensors = {name: one for name, one in tensors.items() if name not in sampled}
        sizes = {name: self._training.size(one) for name, one in tensors.items()}
        if sample:
            norms, samples = self._training.norms_and_samples(list(tensors.values()))
            self._samples.setdefault(quantity, []).extend(samples)
            self._sampled.setdefault(quantity, {}).update(sizes)
        else:
            norms = self._training.norms(list(tensors.values()))
        self._norms += norms
        self._measured += [(quantity, name, size) for name, size in sizes.items()]

    def sample_updated(self, weights: Tensors) -> None:
        if Quantity.WEIGHT in self._sampled:
            self._samples[Quantity.UPDATE] = self._training.samples(list(weights.values()))
            self._sampled[Quantity.UPDATE] = self._sampled[Quantity.WEIGHT]

    def finish(self, row: Row, scales: dict[Quantity, float]) -> None:
        """`scales` are what loss scaling has multiplied some quantities by."""
        fetched = self._training.fetch([*self._norms, *chain(*self._samples.values())])
        count = len(self._norms)
        self._add_norms(row, fetched[:count].tolist(), scales)
        if not (samples := self._by_quantity(fetched[count:])):
            return
        weights, gradients = samples[Quantity.WEIGHT], samples[Quantity.GRADIENT]
        _add_fingerprints(row, weights)
        with np.errstate(all="ignore"):
            _add_signs(row, gradients)
            if Quantity.UPDATE in samples:
                _add_updates(row, weights, gradients, samples[Quantity.UPDATE])

    def _add_norms(self, row: Row, norms: Sequence[float], scales: dict[Quantity, float]) -> None:
        """A module's calls count as one tensor. A later gradient holds the earlier ones."""
        sizes: dict[str, int] = {}
        for (quantity, name, size), scaled in zip(self._measured, norms):
            cell, norm = (quantity, "norm", name), scaled / scales.get(quantity, 1.0)
            if quantity in _OF_MODULES:
                norm = math.sqrt(norm**2 + row.cells.get(cell, 0.0) ** 2)
                if quantity is Quantity.ACTIVATION:
                    sizes[name] = sizes.get(name, 0) + size
                    row.cells[quantity, "rms", name] = norm / math.sqrt(sizes[name] or 1)
            row.cells[cell] = norm

    def _by_quantity(self, values: Sample) -> dict[Quantity, _Samples]:
        found, start = {}, 0
        for quantity, sizes in self._sampled.items():
            found[quantity] = _Samples(sizes, values[start:])
            start += len(found[quantity].values)
        return found


class _Samples:
    """Of many tensors, end to end."""

    def __init__(self, sizes: dict[str, int], values: Sample) -> None:
        self.sizes = sizes
        self.edges, self.spans = _laid_out(tuple(sizes.values()))
        self.values = values[: self.edges[-1]]

    def norms(self, values: Sample) -> list[float]:
        squares = np.zeros(len(values) + 1)  # the last edge needs an element too
        np.square(values, out=squares[:-1], dtype=np.float64)
        norms: list[float] = np.sqrt(np.add.reduceat(squares, self.edges)).tolist()
        return norms


@lru_cache(maxsize=4)
def _laid_out(sizes: tuple[int, ...]) -> tuple[NDArray[np.intp], list[slice]]:
    edges = [0, *accumulate(map(history.sample_size, sizes))]
    return np.array(edges, np.intp), list(map(slice, edges, edges[1:]))


def _add_fingerprints(row: Row, weights: _Samples) -> None:
    weight, data = Quantity.WEIGHT, weights.values.data
    for name, span in zip(weights.sizes, weights.spans):
        row.cells[weight, "fingerprint", name] = zlib.crc32(data[span])


def _add_signs(row: Row, gradients: _Samples) -> None:
    positive = gradients.values > 0
    for (name, size), span in zip(gradients.sizes.items(), gradients.spans):
        if name not in row.signs:
            row.signs[name] = Signs(size, np.packbits(positive[span]).tobytes())


def _add_updates(row: Row, before: _Samples, gradients: _Samples, after: _Samples) -> None:
    # An embedding's gradient is in a few rows, which a sample or a shard may not hold.
    missed = {
        name
        for name, norm in zip(gradients.sizes, gradients.norms(gradients.values))
        if not norm and any(row.cells.get((quantity, "norm", name)) for quantity in _GRADIENTS)
    }
    update, moves = Quantity.UPDATE, before.norms(after.values - before.values)
    for (name, size), span, moved, weight in zip(
        before.sizes.items(), before.spans, moves, before.norms(before.values)
    ):
        if size and name not in missed:
            row.cells[update, "norm", name] = moved * math.sqrt(size / (span.stop - span.start))
            if weight:
                row.cells[update, "ratio", name] = moved / weight
