"""Walks two tensors together in pieces, so that memory does not grow with their size."""

from collections.abc import Iterator

from probeboard.core.pages import release_pages
from probeboard.trace.arrays import Array

_RELEASE_EVERY = 1 << 22  # elements


def paired_blocks(target: Array, golden: Array, size: int) -> Iterator[tuple[Array, Array]]:
    """Flat blocks of at most `size` elements, in logical order. The shapes must be equal."""
    unreleased = 0
    for ours, theirs in _split(target, golden, size):
        yield ours, theirs
        unreleased += ours.size
        if unreleased >= _RELEASE_EVERY:
            release_pages(target)
            release_pages(golden)
            unreleased = 0


def _split(target: Array, golden: Array, size: int) -> Iterator[tuple[Array, Array]]:
    if target.size <= size:
        yield target.reshape(-1), golden.reshape(-1)
        return
    if target.flags.c_contiguous and golden.flags.c_contiguous:
        target, golden = target.reshape(-1), golden.reshape(-1)
    rows = size // (target.size // len(target))
    for start in range(0, len(target), rows or 1):
        piece = slice(start, start + rows) if rows else start
        yield from _split(target[piece], golden[piece], size)
