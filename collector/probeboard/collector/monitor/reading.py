"""One step's measurements, from when they are started on a device until they are numbers."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.monitor.training import Tensors, Training
from probeboard.core import history
from probeboard.core.history import Quantity, Signs

Cell = tuple[Quantity, str, str]  # the statistic, then the name of a parameter, module or scalar
Sample = NDArray[np.float32]

_OF_MODULES = (Quantity.ACTIVATION, Quantity.ACTIVATION_GRADIENT)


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
        self._samples: list[Any] = []
        self._sampled: list[tuple[Quantity, str, int]] = []

    def __len__(self) -> int:
        return len(self._norms)

    @property
    def is_under_way(self) -> bool:
        """Whether there was more than a forward pass, which may have been an evaluation."""
        return any(quantity is not Quantity.ACTIVATION for quantity, _, _ in self._measured)

    def measure(self, quantity: Quantity, tensors: Tensors) -> None:
        self._norms += self._training.norms(list(tensors.values()))
        self._measured += self._labels(quantity, tensors)

    def sample(self, quantity: Quantity, tensors: Tensors) -> None:
        """A sample of UPDATE is of the weights after it."""
        self._samples += self._training.samples(list(tensors.values()))
        self._sampled += self._labels(quantity, tensors)

    def finish(self, row: Row, scales: dict[Quantity, float]) -> None:
        """`scales` are what loss scaling has multiplied some quantities by."""
        fetched = self._training.fetch([*self._norms, *self._samples])
        count = len(self._norms)
        self._add_norms(row, fetched[:count].tolist(), scales)
        samples = dict(self._split(fetched[count:]))
        with np.errstate(all="ignore"):
            for quantity, name, size in self._sampled:
                if quantity is Quantity.WEIGHT:
                    _add_samples(row, name, size, samples)

    def _labels(self, quantity: Quantity, tensors: Tensors) -> list[tuple[Quantity, str, int]]:
        return [(quantity, name, self._training.size(one)) for name, one in tensors.items()]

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

    def _split(self, values: Sample) -> Iterator[tuple[tuple[Quantity, str], Sample]]:
        start = 0
        for quantity, name, size in self._sampled:
            end = start + len(range(size)[history.sample_of(size)])
            yield (quantity, name), values[start:end]
            start = end


def _add_samples(
    row: Row, name: str, size: int, samples: dict[tuple[Quantity, str], Sample]
) -> None:
    before = samples[Quantity.WEIGHT, name]
    gradient, after = samples.get((Quantity.GRADIENT, name)), samples.get((Quantity.UPDATE, name))
    row.cells[Quantity.WEIGHT, "fingerprint", name] = zlib.crc32(before.tobytes())
    if gradient is not None and name not in row.signs:
        row.signs[name] = Signs(size, np.packbits(gradient > 0).tobytes())
    if after is None or not len(after) or _misses_gradient(row, name, gradient):
        return
    change = after - before
    moved, weight = math.sqrt(change.dot(change)), math.sqrt(before.dot(before))
    row.cells[Quantity.UPDATE, "norm", name] = moved * math.sqrt(size / len(after))
    if weight:
        row.cells[Quantity.UPDATE, "ratio", name] = moved / weight


def _misses_gradient(row: Row, name: str, sample: Sample | None) -> bool:
    """An embedding's gradient is in a few rows, which a sample or a shard may not hold."""
    if sample is None or sample.any():
        return False
    quantities = (Quantity.LOCAL_GRADIENT, Quantity.GRADIENT)
    return any(row.cells.get((quantity, "norm", name)) for quantity in quantities)
