"""Finds which pieces of a joined value are the wrong ones."""

from typing import NamedTuple

import numpy as np

from probeboard.analysis.parallel.digests import NO_DIGEST
from probeboard.analysis.parallel.joining import Joining
from probeboard.analysis.parallel.pile import Pile, Place
from probeboard.core.errors import InputError
from probeboard.trace import MAX, MIN
from probeboard.trace.arrays import ABSENT

_OF_THE_WORST = 0.1  # a piece with a smaller share of the worst piece's error only inherits


class Culprits(NamedTuple):
    places: list[Place]  # the likeliest first
    twin: Place | None = None  # a piece that should hold another shard than the first, but does not


def culprits_of(joining: Joining, slot: int) -> Culprits | None:
    """None if the evidence does not set any piece apart."""
    pile, row, piece = joining.target.pile, int(joining.row[slot]), int(joining.piece[slot])
    if piece != ABSENT:
        return _holders(pile, slot, piece) if pile.varies[slot].any() else None
    if row == ABSENT:
        return None
    places = _by_tensors(joining, row) or _by_norms(joining, row) or _by_extremes(joining, row)
    twins = _equal_shards(joining, row)
    if twins and (not places or twins[1] in places):
        return Culprits([twins[1]], twins[0])
    if twins and twins[0] in places:
        return Culprits([twins[0]], twins[1])
    return Culprits(places) if places else None


def _holders(pile: Pile, slot: int, piece: int) -> Culprits:
    digests = pile.digests[..., slot].ravel()
    return Culprits(
        [pile.place_of(one) for one in np.flatnonzero(digests == digests[piece]).tolist()]
    )


@np.errstate(all="ignore")
def _by_tensors(joining: Joining, row: int) -> list[Place]:
    if row not in joining.tensors.mosaics or joining.tensors.is_summed[row]:
        return []
    ours, theirs = joining.tensors.mosaics[row]
    errors = {}
    try:
        golden = theirs.whole()
        for tile in ours.tiles:
            piece = np.real(tile.load()).astype(np.float64) * joining.tensors.factor[row]
            wanted = np.real(golden[np.ix_(*tile.indices)]).astype(np.float64)
            apart = np.where(piece == wanted, 0, piece - wanted)
            errors[tile.place] = np.nan_to_num(np.linalg.norm(apart), nan=np.inf, posinf=np.inf)
    except InputError:
        return []
    return _worst(errors)


def _by_norms(joining: Joining, row: int) -> list[Place]:
    """If both runs have the same pieces, each can be held to its counterpart."""
    hands = joining.tensors.hands
    if not np.array_equal(*(hand.extents[row] * hand.is_cut[row] for hand in hands)):
        return []
    ours, theirs = (hand.pile.norms[..., hand.slots[row]] for hand in hands)
    cut = tuple(
        slice(n if is_cut else 1)
        for n, is_cut in zip(hands[0].extents[row], hands[0].is_cut[row], strict=True)
    )
    apart = np.nan_to_num(np.abs(ours[cut] * joining.tensors.factor[row] - theirs[cut]))
    return _worst({(d, m, t): float(apart[d, m, t]) for d, m, t in np.ndindex(apart.shape)})


def _by_extremes(joining: Joining, row: int) -> list[Place]:
    """A piece that holds a value beyond the golden tensor's range is wrong for certain."""
    tensors = joining.tensors
    if tensors.is_summed[row] or not tensors.is_joined[row]:
        return []
    ours, theirs = (values["statistics"][row] for values in tensors.values)
    margin = tensors.tolerance * np.abs(theirs[[MAX, MIN]]).max()
    pile, slot = tensors.ours.pile, tensors.ours.slots[row]
    beyond = (
        (pile.highest[slot], not ours[MAX] <= theirs[MAX] + margin),
        (pile.lowest[slot], not ours[MIN] >= theirs[MIN] - margin),
    )
    return [pile.place_of(piece) for piece, is_beyond in beyond if is_beyond and piece != ABSENT]


def _equal_shards(joining: Joining, row: int) -> tuple[Place, Place] | None:
    hand = joining.tensors.ours
    statistics = joining.tensors.values[0]["statistics"][row]
    if not statistics[MAX] > statistics[MIN]:
        return None
    seen: dict[int, Place] = {}
    digests = hand.pile.digests[..., hand.slots[row]]
    for piece in np.flatnonzero(digests != NO_DIGEST).tolist():
        place = hand.pile.place_of(piece)
        earlier = seen.setdefault(int(digests[place]), place)
        if (np.not_equal(earlier, place) & hand.is_cut[row]).any():
            return earlier, place
    return None


def _worst(errors: dict[Place, float]) -> list[Place]:
    most = max(errors.values(), default=0.0)
    ranked = sorted(errors, key=errors.__getitem__, reverse=True)
    wrong = [place for place in ranked if errors[place] >= _OF_THE_WORST * most > 0]
    return sorted(wrong) if len(wrong) == len(errors) else wrong
