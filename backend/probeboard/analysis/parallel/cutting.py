"""Decides, for each pair of tensors, how the two runs' pieces make one whole."""

import numpy as np

from probeboard.analysis.parallel.hands import Hand
from probeboard.analysis.parallel.pile import MODEL
from probeboard.analysis.parallel.splits import UNCUT, Split, Vocabularies, find_splits
from probeboard.analysis.parallel.survey import is_embedding
from probeboard.trace import CallKind

Ways = list[tuple[Split, Split]]


def cut(ours: Hand, theirs: Hand) -> list[Ways]:
    """Give both hands their likeliest splits. Return, by row, all that tie; none if none fits."""
    vocabularies, ties = _vocabularies(ours, theirs), []
    # Where a weight is padded, shards that look like terms of a sum are its logits.
    likely, owners = vocabularies and vocabularies._replace(doubt=-1.5), set[str | None]()
    for row in range(len(ours.slots)):
        left, right = ours.pieces(row), theirs.pieces(row)
        ways: Ways = []
        if left and right:
            ways = find_splits(left, right, likely if ours.module(row) in owners else vocabularies)
            if not ways and _is_flattened(ours, theirs, row):
                ways = find_splits(ours.flat(left, row), theirs.flat(right, row))
        ties.append(ways := ways or _by_size(ours, theirs, row))
        for side, hand in enumerate((ours, theirs)):
            hand.splits.append(ways[0][side] if ways else Split(hand.form(row).shape, UNCUT, 1))
            if hand.splits[row].padded and ours.is_state[row]:
                owners.add(ours.module(row))
    return ties


def _vocabularies(ours: Hand, theirs: Hand) -> Vocabularies | None:
    """None unless one is padded further than the other."""
    operators = ours.trace.calls.operator
    for row in np.flatnonzero(ours.is_state & (ours.kind != CallKind.UPDATE)).tolist():
        left, right = ours.form(row).shape, theirs.form(row).shape
        is_table = len(left) == 2 and is_embedding(operators[int(ours.call[row])])
        if is_table and left[1:] == right[1:]:
            lengths = _table_length(ours, row), _table_length(theirs, row)
            if lengths[0] != lengths[1]:
                stated = (hand.team.hints.vocabulary for hand in (ours, theirs))
                return Vocabularies(*lengths, min(*lengths, *filter(None, stated)))
    return None


def _table_length(hand: Hand, row: int) -> int:
    shards = hand.extents[row, MODEL] if hand.varies[row, MODEL] else 1
    return int(hand.pile.lengths[hand.slots[row], 0] * shards // hand.count[row])


def _is_flattened(ours: Hand, theirs: Hand, row: int) -> bool:
    """An optimizer that works on a flat buffer gives each rank a run of a weight's elements."""
    hands = ours, theirs
    return (
        ours.kind[row] == CallKind.UPDATE
        and any(len(hand.form(row).shape) == 1 for hand in hands)
        and not any(hand.varies[row, MODEL] for hand in hands)
    )


def _by_size(ours: Hand, theirs: Hand, row: int) -> Ways:
    """Axes in another order, or a group of ranks that cuts two axes. Statistics still join."""
    hands = (ours, theirs)
    if not any(hand.varies[row].any() for hand in hands):
        if ours.form(row).shape == theirs.form(row).shape or ours.count[row] == theirs.count[row]:
            return [
                (Split(ours.form(row).shape, UNCUT, 1), Split(theirs.form(row).shape, UNCUT, 1))
            ]
    elif any(hand.is_gradient[row] or hand.is_awaited[row] for hand in hands):
        return []
    sizes = [hand.pile.size[hand.slots[row]] / hand.count[row] for hand in hands]
    whole = max(size * h.pile.distinct(h.slots[row]) for size, h in zip(sizes, hands, strict=True))
    if not all(sizes):
        return []
    parts = [whole / size for size in sizes]
    if any(n % 1 or hand.count[row] % n for n, hand in zip(parts, hands, strict=True)):
        return []
    whole_shape = next(
        (h.form(row).shape for h, n in zip(hands, parts, strict=True) if n == 1), None
    )
    left, right = (
        Split(hand.form(row).shape if n == 1 else whole_shape or (int(whole),), UNCUT, int(n))
        for n, hand in zip(parts, hands, strict=True)
    )
    return [(left, right)]
