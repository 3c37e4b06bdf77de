"""Pairs two sequences in order."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeAlias

Key: TypeAlias = Callable[[int], Hashable]

_MAX_EXACT_CELLS = 1 << 29  # an exact longest common subsequence takes a bit for each


def pair_in_order(
    ours: Sequence[int], theirs: Sequence[int], keys: Sequence[tuple[Key, Key]]
) -> Iterator[tuple[int, int]]:
    """Pair on the first pair of keys, then within each gap on the next, looser one."""
    if not (ours and theirs and keys):
        return
    (our_key, their_key), *looser = keys
    at_ours = at_theirs = 0
    for start, their_start, size in _runs([*map(our_key, ours)], [*map(their_key, theirs)]):
        yield from pair_in_order(ours[at_ours:start], theirs[at_theirs:their_start], looser)
        at_ours, at_theirs = start + size, their_start + size
        yield from zip(ours[start:at_ours], theirs[their_start:at_theirs], strict=True)
    yield from pair_in_order(ours[at_ours:], theirs[at_theirs:], looser)


def _runs(ours: list[Hashable], theirs: list[Hashable]) -> list[tuple[int, int, int]]:
    """The runs that both lists have, as (our start, their start, length)."""
    if ours == theirs:
        return [(0, 0, len(ours))]
    from rapidfuzz.distance import LCSseq, Levenshtein

    numbers: dict[Hashable, int] = {}
    left, right = (
        [numbers.setdefault(key, len(numbers)) for key in keys] for keys in (ours, theirs)
    )
    if len(left) * len(right) <= _MAX_EXACT_CELLS:
        edits = LCSseq.editops(left, right)
    else:  # nearly the same pairs, in linear memory
        edits = Levenshtein.editops(left, right, score_hint=abs(len(left) - len(right)) + 64)
    return [(run.a, run.b, run.size) for run in edits.as_matching_blocks() if run.size]
