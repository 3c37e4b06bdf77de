"""The worst row, column and element of a pair of tensors, which a norm would average away."""

import math
from typing import NamedTuple

import numpy as np

from probeboard.analysis.measure.blocks import paired_blocks
from probeboard.trace.arrays import Array, Floats

_BLOCK = 1 << 18  # elements
_SHORTEST = 8  # the error of fewer elements varies too much to be called a row's


class Part(NamedTuple):
    error: float  # relative to the part, or to a typical one if that is larger
    place: tuple[int, ...]


class WorstParts(NamedTuple):
    """A row runs along the last axis, and a column across all the others."""

    row: Part
    column: Part
    element: Part


_NONE = Part(0.0, ())


@np.errstate(all="ignore")
def worst_parts(target: Array, golden: Array, scale: float, magnitude: float) -> WorstParts:
    """`target` is divided by `scale`. `magnitude` is that of a typical golden element."""
    width = golden.shape[-1] if golden.ndim > 1 and golden.shape[-1] <= _BLOCK else 0
    by_row, by_column, element, start = [], np.zeros((2, width)), _NONE, 0
    for flat in paired_blocks(target, golden, _BLOCK - _BLOCK % (width or 1)):
        actual, expected = (one.astype(np.float64).reshape(-1, width or one.size) for one in flat)
        squares = np.square([actual / scale - expected, expected])
        squares[:, ~np.isfinite(squares).all(axis=0)] = 0  # NaN and Inf are counted elsewhere
        sums = squares.sum(axis=2)
        typical = np.maximum(sums[1, :, None] / squares.shape[2], magnitude**2)
        errors = np.nan_to_num(squares[0] / np.maximum(squares[1], typical)).reshape(-1)
        if (error := math.sqrt(errors[worst := int(errors.argmax())])) > element.error:
            element = Part(error, _index(start + worst, golden.shape))
        start += errors.size
        if width:
            by_row.append(sums)
            by_column += squares.sum(axis=1)
    if min(width, golden.size // (width or 1)) < _SHORTEST:
        return WorstParts(_NONE, _NONE, element)
    row = _worst(np.concatenate(by_row, axis=1), golden.shape[:-1])
    return WorstParts(row, _worst(by_column, (width,)), element)


def _worst(sums: Floats, shape: tuple[int, ...]) -> Part:
    """`sums` holds each part's squared difference, and its squared golden value."""
    difference, size = sums
    if not size.any():
        return _NONE
    errors = difference / np.maximum(size, np.median(size[size > 0]) / 4)
    return Part(math.sqrt(errors.max()), _index(int(errors.argmax()), shape))


def _index(flat: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))
