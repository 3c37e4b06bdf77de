"""The sketch: 64 numbers, linear in a tensor's elements, whose norm estimates the tensor's.

So the distance between two sketches estimates the element-wise distance between two tensors.
Every constant here is part of the capture format; docs/capture-format.md defines them.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

SKETCH_SIZE = 64
WIDTH = 1021  # a prime, so that no tensor's rows line up with ours
TILE = WIDTH * 256

_COLUMN_WEIGHT, _ROW_WEIGHT = math.sqrt(0.9 / SKETCH_SIZE), math.sqrt(0.1 / SKETCH_SIZE)
_SIGN_STREAM, _OFFSET_STREAM, _PROJECTION_STREAM = 1, 2, 3
# OpenBLAS shares a larger product among its threads, which then spin on the cores that train.
_MOST_MULTIPLICATIONS = 1 << 18


class Span(NamedTuple):
    """A run of elements within one tile, and its place in the rows of `WIDTH`."""

    elements: slice  # of the flat values
    signs: slice  # of `sign_table()`
    lead: int  # zeros before it, in its first row
    first_row: int
    rows: int


def split_mix(stream: int, indices: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output number `stream * 2**40 + index`, counting from 1, for the seed 0."""
    mixed = (indices + np.uint64(stream << 40)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ (mixed >> np.uint64(31)))


def _signs(stream: int, count: int) -> NDArray[np.float32]:
    top_bits = split_mix(stream, np.arange(count, dtype=np.uint64)) >> np.uint64(63)
    return np.where(top_bits, np.float32(-1), np.float32(1))


@cache
def sign_table() -> NDArray[np.float32]:
    return _signs(_SIGN_STREAM, 2 * TILE)


@cache
def _projection() -> NDArray[np.float64]:
    signs = _signs(_PROJECTION_STREAM, 2 * WIDTH * SKETCH_SIZE)
    return signs.astype(np.float64).reshape(2, WIDTH, SKETCH_SIZE)


@cache
def _tile_offset(tile: int) -> int:
    return int(split_mix(_OFFSET_STREAM, np.array([tile], np.uint64))[0]) % TILE


def spans(start: int, count: int) -> Iterator[Span]:
    """Cut `count` elements, the first of which has the flat index `start`, at tile borders."""
    done = 0
    while done < count:
        tile, within = divmod(start + done, TILE)
        size = min(count - done, TILE - within)
        first_row, lead = divmod(start + done, WIDTH)
        sign = _tile_offset(tile) + within
        rows = -(-(lead + size) // WIDTH)
        yield Span(slice(done, done + size), slice(sign, sign + size), lead, first_row, rows)
        done += size


def add_row_sums(total: NDArray[Any], sums: NDArray[Any], first_row: int) -> None:
    """Add the sums of at most `WIDTH` rows to `total`, which wraps around."""
    at = first_row % WIDTH
    fitting = min(len(sums), WIDTH - at)
    total[at : at + fitting] += sums[:fitting]
    if fitting < len(sums):
        total[: len(sums) - fitting] += sums[fitting:]


def project(columns: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.float64]:
    """Sketches from column sums and row sums. Trailing zeros of either may be left off."""
    of_columns, of_rows = _projection()
    return _product(columns, of_columns) * _COLUMN_WEIGHT + _product(rows, of_rows) * _ROW_WEIGHT


def _product(sums: NDArray[Any], projection: NDArray[np.float64]) -> NDArray[np.float64]:
    table, signs = np.atleast_2d(sums).astype(np.float64, copy=False), projection[: sums.shape[-1]]
    result, count = np.empty((len(table), SKETCH_SIZE)), _MOST_MULTIPLICATIONS // signs.size
    for start in range(0, len(table), count):
        np.matmul(table[start : start + count], signs, out=result[start : start + count])
    return result.reshape(*sums.shape[:-1], SKETCH_SIZE)


def sketch(array: NDArray[Any], start: int = 0, mask_at: float = -math.inf) -> NDArray[np.float64]:
    """The plain float64 definition, for an array whose first element has the flat index `start`.

    Values that are not finite, or not above `mask_at`, count as zero.
    """
    flat = array.reshape(-1)
    columns, rows = np.zeros(WIDTH), np.zeros(WIDTH)
    for span in spans(start, flat.size):
        values = flat[span.elements].astype(np.float64)
        values[~(np.isfinite(values) & (values > mask_at))] = 0
        grid = np.zeros((span.rows, WIDTH))
        grid.reshape(-1)[span.lead : span.lead + values.size] = values * sign_table()[span.signs]
        columns += grid.sum(axis=0)
        add_row_sums(rows, grid.sum(axis=1), span.first_row)
    return project(columns, rows)
