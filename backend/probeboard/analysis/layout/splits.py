"""Along which axes a value's pieces were cut, and which indices each piece holds."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np

from probeboard.analysis.layout.accumulator import AXES, MODEL
from probeboard.trace.arrays import Ints

Shape = tuple[int, ...]
UNCUT = (None, None, None)


class Pieces(NamedTuple):
    """One run's pieces of one value. The tuples of three go by the axes of the grid."""

    lengths: Shape  # each summed over all the pieces
    extents: Shape
    varies: tuple[bool, ...]
    adds_up: tuple[bool, ...]  # pieces that differ are likelier terms of a sum than shards


class Vocabularies(NamedTuple):
    """The lengths of both runs' embedding tables, and how much of each is compared."""

    ours: int
    theirs: int
    shared: int
    penalty: float = 0.5  # that an axis of the table's length is a vocabulary


class Split(NamedTuple):
    shape: Shape  # of the whole
    axes: tuple[int | None, ...]  # for each axis of the grid, that of the tensor which it cuts
    parts: int
    padded: Shape = ()  # what the pieces make, if that is longer than the whole along one axis


_Ways = defaultdict[Shape, list[tuple[float, Split]]]  # each with its penalty


@lru_cache(1 << 14)
def find_splits(
    ours: Pieces, theirs: Pieces, vocabularies: Vocabularies | None = None
) -> list[tuple[Split, Split]]:
    """The likeliest ways in which both make one shape. More than one means a tie."""
    left, right = _ways(ours), _ways(theirs)
    if vocabularies:
        _add_unpadded(left, vocabularies.ours, vocabularies)
        _add_unpadded(right, vocabularies.theirs, vocabularies)
    ranked = sorted(
        (
            ((our_penalty + their_penalty, math.prod(shape), shape), (our_split, their_split))
            for shape in left.keys() & right.keys()
            for our_penalty, our_split in left[shape]
            for their_penalty, their_split in right[shape]
        ),
        key=lambda way: way[0],
    )
    return [splits for rank, splits in ranked if rank[:2] == ranked[0][0][:2]]


def _ways(pieces: Pieces) -> _Ways:
    count = math.prod(pieces.extents)
    choices = [(None, *range(len(pieces.lengths) * (n > 1))) for n in pieces.extents]
    ways: _Ways = defaultdict(list)
    for axes in product(*choices):
        lengths, parts = list(pieces.lengths), 1
        for axis, extent in zip(axes, pieces.extents, strict=True):
            if axis is not None:
                lengths[axis] *= extent
                parts *= extent
        if not any(length % count for length in lengths):
            shape = tuple(length // count for length in lengths)
            ways[shape].append((_penalty(pieces, axes), Split(shape, axes, parts)))
    return ways


def _add_unpadded(ways: _Ways, padded: int, vocabularies: Vocabularies) -> None:
    for shape, splits in [(shape, [*splits]) for shape, splits in ways.items()]:
        for axis in (axis for axis, n in enumerate(shape) if n == padded > vocabularies.shared):
            short = (*shape[:axis], vocabularies.shared, *shape[axis + 1 :])
            ways[short] += [
                (penalty + vocabularies.penalty, split._replace(shape=short, padded=shape))
                for penalty, split in splits
            ]


def _penalty(pieces: Pieces, axes: tuple[int | None, ...]) -> int:
    """Shards usually differ, and copies do not. A batch is cut more surely than a model."""
    penalty = 0
    for along in AXES:
        is_cut, weight = axes[along] is not None, 2 if along == MODEL else 3
        if is_cut != pieces.varies[along] and (is_cut or not pieces.adds_up[along]):
            penalty += weight
        penalty += is_cut and pieces.adds_up[along]
    return penalty


class Order(NamedTuple):
    """The axis is made of sections, in these proportions, and each is cut alike.

    So a fused QKV weight has three, and a batch that is dealt out row by row has many.
    """

    sections: tuple[int, ...] = (1,)
    zigzag: bool = False  # a share from each end, as context parallelism balances its load
    turn: int = 0  # each piece holds the share of the piece that many places on

    def share(self, indices: Ints, place: int, count: int) -> Ints:
        place = (place + self.turn) % count
        if self.zigzag:
            halves = np.array_split(indices, 2 * count)
            return np.concatenate([halves[place], halves[-1 - place]])
        if len(set(self.sections)) == 1 and len(indices) % (len(self.sections) * count) == 0:
            return indices.reshape(len(self.sections), count, -1)[:, place].ravel()
        ends = np.cumsum(self.sections) * len(indices) // sum(self.sections)
        sections = np.split(indices, ends[:-1])
        return np.concatenate([np.array_split(one, count)[place] for one in sections])

    def __str__(self) -> str:
        if self.zigzag:
            return "zigzag"
        is_even = len(set(self.sections)) == 1
        return f"{len(self.sections)}" if is_even else ":".join(map(str, self.sections))


PLAIN = Order()


def other_orders(length: int) -> Iterator[Order]:
    """The usual ways to cut an axis into pieces this long, apart from the plain one."""
    divisors = np.flatnonzero(length % np.arange(1, length + 1) == 0) + 1
    yield from (Order((1,) * count) for count in divisors[1:].tolist())
    if length % 2 == 0:
        yield Order(zigzag=True)
