"""The share of a gradient's elements that have the same sign in two runs."""

from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from probeboard.analysis.curves.pairs import pair_names
from probeboard.core.history import Signs, sample_of, sample_size
from probeboard.trace.arrays import Array
from probeboard.trace.history import Curves, History

_Step = tuple[int, Mapping[str, Signs]]


@dataclass(frozen=True)
class Directions:
    shares: Curves
    sizes: Array  # by name: the elements of each gradient
    warnings: list[str]

    def overall(self) -> Array:
        """By step, over all elements."""
        weights = self.shares.known * self.sizes
        with np.errstate(invalid="ignore"):
            overall: Array = np.nansum(self.shares.values * weights, axis=1) / weights.sum(axis=1)
        return overall

    def by_name(self) -> dict[str, float]:
        """The mean over the steps."""
        if not self.shares.names:
            return {}
        means = np.nanmean(self.shares.values, axis=0).tolist()
        return dict(zip(self.shares.names, means, strict=True))


def compare_directions(target: History, golden: History) -> Directions:
    warnings: list[str] = []
    sizes = dict.fromkeys(target.parameters, 0)  # in the model's order
    steps, rows = array("q"), []
    partners = lru_cache(maxsize=1)(pair_names)
    sides = (history.signs(warnings) if history.signs else iter(()) for history in (target, golden))
    for step, ours, theirs in _shared_steps(*sides):
        shares = {}
        for name, partner in partners(tuple(ours), tuple(theirs)).items():
            if (share := _agreement(ours[name], theirs[partner])) is not None:
                shares[name], sizes[name] = share, ours[name].size
        steps.append(step)
        rows.append(array("d", [shares.get(name, np.nan) for name in sizes]))
    values = np.full((len(rows), len(sizes)), np.nan)
    for row, held in zip(values, rows, strict=True):
        row[: len(held)] = held
    elements = np.array(list(sizes.values()), np.int64)
    names, values = [name for name, size in sizes.items() if size], values[:, elements > 0]
    curves = Curves(np.array(steps, np.int64), names, values, ~np.isnan(values))
    return Directions(curves, elements[elements > 0], warnings)


def _shared_steps(
    ours: Iterator[_Step], theirs: Iterator[_Step]
) -> Iterator[tuple[int, Mapping[str, Signs], Mapping[str, Signs]]]:
    other = next(theirs, None)
    for step, signs in ours:
        while other and other[0] < step:
            other = next(theirs, None)
        if other and other[0] == step:
            yield step, signs, other[1]


def _agreement(ours: Signs, theirs: Signs) -> float | None:
    """Where either side kept only a sample, it is that of the sample."""
    if ours.size != theirs.size or not ours.size:
        return None
    count, first, second = ours.size, ours.bits, theirs.bits
    if 8 * min(len(first), len(second)) < count:
        count = sample_size(count)
        if len(first) != len(second):
            first, second = _sampled(ours), _sampled(theirs)
    unequal = (int.from_bytes(first, "big") ^ int.from_bytes(second, "big")).bit_count()
    return (count - unequal) / count


def _sampled(signs: Signs) -> bytes:
    if 8 * len(signs.bits) < signs.size:
        return signs.bits
    every = np.unpackbits(np.frombuffer(signs.bits, np.uint8))
    return np.packbits(every[sample_of(signs.size)]).tobytes()
