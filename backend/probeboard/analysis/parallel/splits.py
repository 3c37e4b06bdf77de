"""Infers from two runs' shapes along which axes their pieces of a value were cut."""

import math
from collections import defaultdict
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from probeboard.analysis.parallel.pile import AXES, MODEL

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
    doubt: float = 0.5  # that an axis of the table's length is a vocabulary


class Split(NamedTuple):
    shape: Shape  # of the whole
    axes: tuple[int | None, ...]  # for each axis of the grid, that of the tensor which it cuts
    parts: int
    padded: Shape = ()  # what the pieces make, if that is longer than the whole along one axis


_Ways = defaultdict[Shape, list[tuple[float, Split]]]  # each with its doubt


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
            ((our_doubt + their_doubt, math.prod(shape), shape), (our_split, their_split))
            for shape in left.keys() & right.keys()
            for our_doubt, our_split in left[shape]
            for their_doubt, their_split in right[shape]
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
            ways[shape].append((_doubt(pieces, axes), Split(shape, axes, parts)))
    return ways


def _add_unpadded(ways: _Ways, padded: int, vocabularies: Vocabularies) -> None:
    for shape, splits in [(shape, [*splits]) for shape, splits in ways.items()]:
        for axis in (axis for axis, n in enumerate(shape) if n == padded > vocabularies.shared):
            short = (*shape[:axis], vocabularies.shared, *shape[axis + 1 :])
            ways[short] += [
                (doubt + vocabularies.doubt, split._replace(shape=short, padded=shape))
                for doubt, split in splits
            ]


def _doubt(pieces: Pieces, axes: tuple[int | None, ...]) -> int:
    """Shards usually differ, and copies do not. A batch is cut more surely than a model."""
    doubt = 0
    for along in AXES:
        is_cut, weight = axes[along] is not None, 2 if along == MODEL else 3
        if is_cut != pieces.varies[along] and (is_cut or not pieces.adds_up[along]):
            doubt += weight
        doubt += is_cut and pieces.adds_up[along]
    return doubt
