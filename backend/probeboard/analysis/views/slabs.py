"""Walks a tensor, or the difference of two, in pieces that keep their axes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from probeboard.core.pages import release_pages
from probeboard.trace import dtypes
from probeboard.trace.arrays import Array, Floats, Ints

_SLAB_ELEMENTS = 1 << 16  # its float64 temporaries stay in the cache
_RELEASE_EVERY = 64  # slabs


@dataclass(frozen=True)
class Slab:
    corner: tuple[int, ...]  # the index of its first element
    values: list[Floats]  # of each side
    size: Floats  # of the difference, or of the one side's values; NaN or Inf where that is news

    def index_of(self, flat: int) -> list[int]:
        within = np.unravel_index(flat, self.size.shape)
        return [start + int(n) for start, n in zip(self.corner, within, strict=True)]


def slabs(arrays: Sequence[Array], window: Sequence[range]) -> Iterator[Slab]:
    """`arrays` are one or two of the same shape, and `window` has a range for each axis."""
    lengths: list[int] = []
    room = _SLAB_ELEMENTS
    for span in reversed(window):
        lengths.insert(0, max(1, min(len(span), room)))
        room //= lengths[0]
    starts = (span[::length] for span, length in zip(window, lengths, strict=True))
    for number, corner in enumerate(product(*starts), 1):
        piece = tuple(
            slice(start, min(start + length, span.stop))
            for start, length, span in zip(corner, lengths, window, strict=True)
        )
        values = [array[piece].astype(np.float64) for array in arrays]
        yield Slab(corner, values, sizes(arrays, values))
        if number % _RELEASE_EVERY == 0:
            for array in arrays:
                release_pages(array)


def sizes(arrays: Sequence[Array], values: Sequence[Floats]) -> Floats:
    """A mask counts as zero, and so does a mask, NaN or Inf that both sides have."""
    with np.errstate(invalid="ignore", over="ignore"):
        size: Floats = np.abs(values[0] - values[1] if len(values) == 2 else values[0])
    levels = [mask_level(array) for array in arrays]
    if any(not one.min() > level for one, level in zip(values, levels, strict=True)):
        size[np.all([one <= level for one, level in zip(values, levels, strict=True)], 0)] = 0
    if len(values) == 2 and math.isnan(size.max()):
        ours, theirs = values
        size[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
    return size


def mask_level(array: Array) -> float:
    return dtypes.mask_threshold(array.dtype.name)


def fold(ufunc: np.ufunc, values: Array, axis: int, bins: Ints) -> tuple[Array, slice]:
    """Reduce the stretches of an axis that share a bin. Also give the bins that they fill."""
    firsts = np.flatnonzero(np.diff(bins, prepend=-1))
    return ufunc.reduceat(values, firsts, axis), slice(bins[0], bins[-1] + 1)


@dataclass(frozen=True)
class Bins:
    """Equal stretches of an axis. The last may be shorter."""

    start: int
    stop: int
    width: int

    @classmethod
    def over(cls, span: range, most: int) -> "Bins":
        return cls(span.start, span.stop, max(1, -(-len(span) // most)))

    def __len__(self) -> int:
        return len(range(self.start, self.stop, self.width))

    def of(self, slab: Slab, axis: int) -> Ints:
        return (np.arange(slab.size.shape[axis]) + slab.corner[axis] - self.start) // self.width
