"""Where in a tensor the difference sits, and how its values are spread: all from one pass."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from probeboard.analysis.results import JsonNumber, json_number
from probeboard.analysis.views.slabs import Bins, Slab, fold, mask_level, slabs
from probeboard.analysis.views.tensor_grid import Element, element
from probeboard.trace.arrays import Array, Floats

LISTED_ELEMENTS = 20

_MAX_AXIS_BINS = 4096
_HISTOGRAM_BINS = (12, 80)  # the fewest and the most
_MAX_SAMPLE = 1 << 21


@dataclass(frozen=True)
class Histogram:
    """Of finite values that are not masks."""

    edges: list[float]
    counts: list[list[int]]  # of each side
    sampled: bool


@dataclass(frozen=True)
class AxisProfile:
    bins: Bins
    error: list[JsonNumber]  # relative, over finite elements; of one side, their root mean square
    nonfinite: list[int]  # on the first side, masks aside


@dataclass
class Flaws:
    """Of one side. Minus infinity is counted but not listed, since masks are made of it."""

    nan: int = 0
    plus_inf: int = 0
    minus_inf: int = 0
    first: list[list[int]] = field(default_factory=list)

    def add(self, slab: Slab, values: Floats) -> None:
        is_nan, is_plus = np.isnan(values), values == np.inf
        self.nan += int(is_nan.sum())
        self.plus_inf += int(is_plus.sum())
        self.minus_inf += int((values == -np.inf).sum())
        room = LISTED_ELEMENTS - len(self.first)
        self.first += map(slab.index_of, np.flatnonzero(is_nan | is_plus)[:room])


@dataclass(frozen=True)
class TensorSummary:
    histogram: Histogram
    axes: list[AxisProfile]
    worst: list[Element]  # by the size of the difference, or of the one side's values
    flaws: list[Flaws]


@np.errstate(over="ignore")  # squares of float64 values may, and then show as Inf
def summarise(arrays: Sequence[Array]) -> TensorSummary:
    window = [range(length) for length in arrays[0].shape]
    axes = [_AxisSums(axis, span) for axis, span in enumerate(window)]
    flaws, worst = [Flaws() for _ in arrays], _Worst()
    samples: list[list[Floats]] = [[] for _ in arrays]
    share = min(1.0, _MAX_SAMPLE / arrays[0].size)
    random = np.random.default_rng(0)  # a stride would keep meeting the same few channels
    for slab in slabs(arrays, window):
        worst.add(slab)
        terms = _terms(slab, mask_level(arrays[-1]))
        for sums in axes:
            sums.add(slab, terms)
        count = slab.size.size
        picked = random.integers(0, count, math.ceil(count * share)) if share < 1 else slice(None)
        for values, found, sample in zip(slab.values, flaws, samples, strict=True):
            sample.append(values.ravel()[picked])
            if not np.isfinite(values).all():
                found.add(slab, values)
    return TensorSummary(
        histogram=_histogram(arrays, [np.concatenate(one) for one in samples], sampled=share < 1),
        axes=[sums.profile() for sums in axes],
        worst=[element(arrays, index) for _, index in worst.found],
        flaws=flaws,
    )


def _terms(slab: Slab, mask: float) -> list[Floats]:
    """What is summed along each axis: squared sizes, their denominators, and flaws if any."""
    size, last = slab.size, slab.values[-1]
    scale = last if len(slab.values) == 2 else np.ones_like(size)
    flawed = []
    if not (size.max() < np.inf and last.max() < np.inf and last.min() > mask):
        counted = np.isfinite(size) & np.isfinite(last) & (last > mask)
        size, scale = np.where(counted, size, 0), np.where(counted, scale, 0)
        flawed = [(~(slab.values[0] < np.inf)).astype(np.float64)]
    return [size * size, scale * scale, *flawed]


class _AxisSums:
    def __init__(self, axis: int, span: range) -> None:
        self._axis = axis
        self._bins = Bins.over(span, _MAX_AXIS_BINS)
        self._sums = np.zeros((3, len(self._bins)))

    def add(self, slab: Slab, terms: list[Floats]) -> None:
        others = tuple(axis for axis in range(slab.size.ndim) if axis != self._axis)
        along = np.array([term.sum(axis=others) for term in terms])
        sums, filled = fold(np.add, along, 1, self._bins.of(slab, self._axis))
        self._sums[: len(terms), filled] += sums

    def profile(self) -> AxisProfile:
        squares, scale, flawed = self._sums
        with np.errstate(all="ignore"):  # against zeros, any difference is 100%
            error = np.where(scale > 0, np.sqrt(squares / scale), squares > 0)
        return AxisProfile(self._bins, [*map(json_number, error.tolist())], [*map(int, flawed)])


class _Worst:
    def __init__(self) -> None:
        self.found: list[tuple[float, list[int]]] = []

    def add(self, slab: Slab) -> None:
        floor = self.found[-1][0] if len(self.found) == LISTED_ELEMENTS else 0.0
        if floor == np.inf or slab.size.max() <= floor:
            return
        size = np.where(np.isnan(slab.size), np.inf, slab.size).ravel()
        above = np.flatnonzero(size > floor)
        best = above[np.argsort(-size[above], kind="stable")[:LISTED_ELEMENTS]]
        self.found += [(float(size[flat]), slab.index_of(flat)) for flat in best]
        self.found = sorted(self.found, key=lambda entry: -entry[0])[:LISTED_ELEMENTS]


def _histogram(arrays: Sequence[Array], samples: list[Floats], *, sampled: bool) -> Histogram:
    plain = [
        sample[(sample > mask_level(array)) & (sample < np.inf)]
        for array, sample in zip(arrays, samples, strict=True)
    ]
    joined = np.concatenate(plain)
    lowest, highest = (joined.min(), joined.max()) if len(joined) else (0.0, 0.0)
    is_constant = highest / 2 - lowest / 2 <= max(abs(lowest) * 1e-9, 1e-300)
    margin = max(abs(lowest) / 100, 1e-30) if is_constant else 0
    bins = int(np.clip(math.sqrt(len(plain[0])), *_HISTOGRAM_BINS))
    edges = 2 * np.linspace((lowest - margin) / 2, (highest + margin) / 2, bins + 1)
    return Histogram(
        edges.tolist(), [np.histogram(one, edges)[0].tolist() for one in plain], sampled
    )
