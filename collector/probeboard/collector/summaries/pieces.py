"""Cuts a tensor into runs of consecutive elements, so that no copy of it is large."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from probeboard.collector.summaries.sums import Backend

MAX_ELEMENTS = 1 << 24  # a 4,096-square weight; smaller pieces leave a GPU waiting for launches


def runs(array: Any, start: int = 0) -> Iterator[tuple[Any, int]]:
    """Each piece, with the flat index of its first element."""
    size = math.prod(array.shape)
    if size <= MAX_ELEMENTS:
        yield array, start
        return
    row = size // array.shape[0]
    rows = MAX_ELEMENTS // row
    for first in range(0, array.shape[0], rows or 1):
        yield from runs(array[first : first + rows] if rows else array[first], start + first * row)


def runs_of_shard(
    shard: Any, whole: tuple[int, ...], offset: tuple[int, ...], backend: Backend, start: int = 0
) -> Iterator[tuple[Any, int]]:
    """Pieces of the whole tensor, with zeros where other ranks hold it."""
    row = math.prod(whole[1:])
    start += offset[0] * row
    if tuple(shard.shape[1:]) == whole[1:]:
        yield from runs(shard, start)
        return
    rows = MAX_ELEMENTS // row
    place = [slice(at, at + length) for at, length in zip(offset[1:], shard.shape[1:])]
    for first in range(0, shard.shape[0], rows or 1):
        at = start + first * row
        if rows:
            part = shard[first : first + rows]
            piece = backend.zeros(shard, (part.shape[0], *whole[1:]))
            piece[(slice(None), *place)] = part
            yield piece, at
        else:
            yield from runs_of_shard(shard[first], whole[1:], offset[1:], backend, at)
