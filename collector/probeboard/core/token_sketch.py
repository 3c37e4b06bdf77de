"""A few numbers for each token of a tensor: its norm, its sketch, and its log-probabilities.

A token's sketch is linear in its own vector, and owes nothing to its place in the batch. The
constants are part of the capture format; docs/capture-format.md defines them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probeboard.core.sketch import split_mix

TOKEN_SKETCH_SIZE = 16
MAX_WIDTH = 1 << 24

_WEIGHT_STREAM = 4
_BLOCK = 1 << 18  # elements; their float32 copy stays in the cache
_WIDE, _LANES = 4096, 1024  # a long float32 sum loses bits, so a wide token is added up in lanes

Axes = tuple[int, ...]  # those of a tensor that count its tokens
Lanes = tuple[NDArray[np.float32], NDArray[np.float32]]  # by token: weighted sums, and squares


def weights(width: int) -> NDArray[np.float32]:
    """Of either sign, and of unequal sizes, so that two swapped elements never cancel."""
    return _weights(1 << (width - 1).bit_length())[:width]


@cache
def _weights(count: int) -> NDArray[np.float32]:
    bits = split_mix(_WEIGHT_STREAM, np.arange(count, dtype=np.uint64))
    size = 0.75 + (bits & np.uint64(0xFFFF)).astype(np.float32) / (1 << 17)
    return np.where(bits >> np.uint64(63), -size, size).astype(np.float32)


def fold(sketches: NDArray[Any], size: int) -> NDArray[Any]:
    """The shorter sketches that a tighter budget would have given."""
    folded: NDArray[Any] = np.einsum("tfs->ts", sketches.reshape(len(sketches), -1, size))
    return folded


def add_in_lanes(block: NDArray[np.float32], table: NDArray[np.float32], lanes: int) -> Lanes:
    """A token's element `i` goes to lane `i % lanes`. `table` holds the weights."""
    width = len(table)
    whole = width - width % lanes
    grid, rest = block[:, :whole].reshape(len(block), -1, lanes), block[:, whole:]
    sums = np.einsum("trl,rl->tl", grid, table[:whole].reshape(-1, lanes))
    squares = np.einsum("trl,trl->tl", grid, grid)
    if whole < width:
        sums[:, : width - whole] += rest * table[whole:]
        squares[:, : width - whole] += rest * rest
    return sums, squares


@np.errstate(all="ignore")
def sketch_tokens(
    array: NDArray[Any], dtype: str, axes: Axes, size: int, add: Callable[..., Lanes] = add_in_lanes
) -> NDArray[np.float32]:
    """A row for each token: its norm, and then `size` sums of its weighted elements."""
    tokens = by_token(array, axes)
    width = tokens.shape[1]
    lanes = _LANES if width > _WIDE else TOKEN_SKETCH_SIZE
    result = np.empty((len(tokens), 1 + size), np.float32)
    for rows, block in _blocks(tokens, dtype):
        sums, squares = add(block, weights(width), lanes)
        result[rows, 0] = np.sqrt(squares.sum(axis=1))
        result[rows, 1:] = sums if size == lanes else fold(sums, size)
    return result


@np.errstate(all="ignore")
def log_probs(
    logits: NDArray[Any], dtype: str, axes: Axes, ids: NDArray[np.int64]
) -> NDArray[np.float32]:
    """A row for each token, with the log-probability that it gives to its own entry of `ids`."""
    result = np.empty((len(ids), 1), np.float32)
    for rows, block in _blocks(by_token(logits, axes), dtype):
        result[rows] = np.take_along_axis(log_softmax(block), ids[rows, None], axis=1)
    return result


@np.errstate(all="ignore")
def log_softmax(logits: NDArray[np.float32]) -> NDArray[np.float32]:
    shifted = logits - logits.max(axis=1, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=1, keepdims=True))
    return np.asarray(shifted)


def by_token(array: NDArray[Any], axes: Axes) -> NDArray[Any]:
    count = math.prod(array.shape[axis] for axis in axes)
    return array.transpose(token_axes_first(array.ndim, axes)).reshape(count, -1)


def token_axes_first(count: int, axes: Axes) -> Axes:
    return (*axes, *(axis for axis in range(count) if axis not in axes))


def as_float32(array: NDArray[Any], dtype: str) -> NDArray[np.float32]:
    """NumPy has no bfloat16, so such an array holds the bits."""
    if dtype == "bfloat16" and array.dtype == np.uint16:
        return (array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return array.astype(np.float32, copy=False)


def _blocks(tokens: NDArray[Any], dtype: str) -> Iterator[tuple[slice, NDArray[np.float32]]]:
    count = max(_BLOCK // tokens.shape[1], 1)
    for start in range(0, len(tokens), count):
        rows = slice(start, start + count)
        yield rows, as_float32(tokens[rows], dtype)
