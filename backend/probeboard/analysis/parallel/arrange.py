"""Finds where each saved piece belongs, by trying the usual orders on a sample of elements."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from probeboard.analysis.parallel.digests import NO_DIGEST
from probeboard.analysis.parallel.hands import Hand
from probeboard.analysis.parallel.mosaic import Mosaic, Tile
from probeboard.analysis.parallel.orders import PLAIN, Order, other_orders
from probeboard.analysis.parallel.pile import AXES, MODEL, Place
from probeboard.analysis.parallel.splits import Split
from probeboard.trace.arrays import ABSENT, Ints

_FITS = 0.2  # the error of a piece in its place, over the spread of its values; 1.4 out of place
_SAMPLED = 12  # indices along each axis
_SEARCHES = 4  # for one kind of value, since after a fault none may fit


class Share(NamedTuple):
    """What one run contributes to a row."""

    hand: Hand
    piece: int  # the one copy that stands for all, or ABSENT if all pieces count
    weight: float  # of each piece that counts


class Arrangement(NamedTuple):
    split: Split
    orders: tuple[Order, ...] = (PLAIN, PLAIN, PLAIN)  # for each axis of the grid


_Both = tuple[Arrangement, Arrangement]


class Arranger:
    """Values of one shape and cut share an order, so what one has shown holds for the next."""

    def __init__(self) -> None:
        self.found: dict[int, _Both] = {}  # by row
        self._shown: dict[Hashable, _Both] = {}
        self._searches: Counter[Hashable] = Counter()

    def arrange(
        self,
        row: int,
        shares: tuple[Share, Share],
        ties: Sequence[tuple[Split, Split]],
        *,
        must_fit: bool,
    ) -> tuple[Mosaic, Mosaic] | None:
        """None if nothing shows the order of the pieces, so that only their statistics compare."""
        plain = [(_stated(shares[0], row, a), _stated(shares[1], row, b)) for a, b in ties]
        must_fit |= any(share.hand.in_expert[row] for share in shares)
        ours, theirs = ties[0]
        if ours.parts == theirs.parts == 1 and (ours.shape != theirs.shape or not must_fit):
            return _mosaics(shares, row, plain[0])
        is_weight = bool(shares[0].hand.is_state[row])
        is_known = all(map(_is_known, shares, (row, row), plain[0]))
        key = plain[0], is_weight
        candidates = [self._shown.get(key, plain[0])]
        if self._searches[key] < _SEARCHES:
            candidates += plain if is_known else [*plain, *_variations(plain, is_weight)]
        best, fit = _best_fitting(shares, row, candidates)
        if _is_telling(shares, row):
            self._searches[key] += fit < 1
            if fit == 1 and not _is_turned(best):
                self._shown[key] = best
        if fit < 1 and (must_fit or not (fit or is_known or key in self._shown)):
            return None
        self.found[row] = plain[0] if _is_turned(best) else best
        return _mosaics(shares, row, self.found[row])


def _best_fitting(
    shares: tuple[Share, Share], row: int, candidates: Sequence[_Both]
) -> tuple[_Both, float]:
    best, best_fit = candidates[0], 0.0
    for both in dict.fromkeys(candidates):
        if (mosaics := _mosaics(shares, row, both)) and (fit := _fit(*mosaics)) > best_fit:
            best, best_fit = both, fit
            if fit == 1:
                break
    return best, best_fit


def _is_turned(both: _Both) -> bool:
    """Ranks that hold each other's shards are no layout, but a fault."""
    return any(order.turn for one in both for order in one.orders)


def _stated(share: Share, row: int, split: Split) -> Arrangement:
    """As the layout file has it."""
    hand = share.hand
    sections = hand.team.hints.sections_of(hand.module(row))
    return Arrangement(split, (PLAIN, PLAIN, Order(sections) if sections else PLAIN))


def _is_known(share: Share, row: int, arrangement: Arrangement) -> bool:
    form = share.hand.form(row)
    if (
        form.sharding
        and form.sketch_basis
        and form.sharding.global_shape == arrangement.split.shape
    ):
        return True
    cut = [along for along in AXES if arrangement.split.axes[along] is not None]
    return not cut or (cut == [MODEL] and arrangement.orders[MODEL] != PLAIN)


def _is_telling(shares: tuple[Share, Share], row: int) -> bool:
    """Equal shards fit in any order."""
    return all(share.hand.varies[row][share.hand.is_cut[row]].all() for share in shares)


def _variations(plain: Sequence[_Both], is_weight: bool) -> Iterator[_Both]:
    """Each with another order along one axis of one run's grid."""
    for both in plain:
        for side, (split, orders) in enumerate(both):
            for along, axis in enumerate(split.axes):
                if axis is None:
                    continue
                others = [*other_orders(split.shape[axis])]
                if is_weight and along == MODEL and side == 0:
                    others += [Order(turn=turn) for turn in range(1, min(split.parts, 8))]
                for order in others:
                    varied = Arrangement(split, (*orders[:along], order, *orders[along + 1 :]))
                    yield (both[0], varied) if side else (varied, both[1])


def _mosaics(shares: tuple[Share, Share], row: int, both: _Both) -> tuple[Mosaic, Mosaic] | None:
    ours = mosaic_of(shares[0], row, both[0])
    theirs = ours and mosaic_of(shares[1], row, both[1])
    return (ours, theirs) if ours and theirs else None


def mosaic_of(share: Share, row: int, arrangement: Arrangement) -> Mosaic | None:
    """None if a piece was not saved, or does not have the shape that its place asks for."""
    hand, (split, orders) = share.hand, arrangement
    slot, stage = int(hand.slots[row]), hand.team.skeleton.stage_of(int(hand.call[row]))
    digests = hand.pile.digests[..., slot]
    places = np.argwhere(digests != NO_DIGEST)
    if share.piece != ABSENT:
        places = np.array([np.unravel_index(share.piece, hand.pile.grid)])
    ordinals = np.stack([np.unique(column, return_inverse=True)[1] for column in places.T], axis=1)
    cut = [along for along in AXES if split.axes[along] is not None]
    distinct: dict[Hashable, list[tuple[Place, Ints]]] = {}
    for (data, micro, model), ordinal in zip(places.tolist(), ordinals, strict=True):
        key = *ordinal[cut].tolist(), digests[data, micro, model]
        distinct.setdefault(key, []).append(((data, micro, model), ordinal))

    tiles, filled = [], 0
    for copies in distinct.values():
        place, ordinal = copies[0]
        saved = hand.pile.saved.get((stage, place))
        if saved is None or not (saved.location[slot] or 0 in (saved.shape[slot] or ())):
            return None
        shape, indices = saved.shape[slot], [*map(np.arange, split.shape)]
        for along in cut:
            axis, count = split.axes[along] or 0, int(hand.extents[row, along])
            if len(cut) == 1 and split.shape[axis] % count and len(shape) > axis:  # uneven shards
                indices[axis], filled = indices[axis][filled:][: shape[axis]], filled + shape[axis]
            else:
                indices[axis] = orders[along].share(indices[axis], int(ordinal[along]), count)
        if tuple(map(len, indices)) != shape:
            return None
        if 0 not in shape:
            weight = round(share.weight * len(copies), 12)
            tiles.append(Tile(place, saved.source, saved.location[slot], tuple(indices), weight))
    return Mosaic(split.shape, tiles) if tiles else None


@np.errstate(all="ignore")
def _fit(ours: Mosaic, theirs: Mosaic) -> float:
    """The share of a few pieces that are in place. If some are, the others' errors are faults."""
    finer = min((ours, theirs), key=lambda one: np.prod([*map(len, one.tiles[0].indices)]))
    places = {tuple(int(own[0]) for own in tile.indices): tile.indices for tile in finer.tiles}
    probed = list(places.values())
    fits = []
    for indices in probed[:2] + probed[2:][-2:]:
        wanted = [own[_spread(len(own))] for own in indices]
        left, right = ours.sample(wanted), theirs.sample(wanted)
        usable = (np.abs(left) < 1e30) & (np.abs(right) < 1e30)  # neither masks nor NaN
        left, right = left[usable], right[usable]
        spread = np.linalg.norm(right - right.sum() / max(len(right), 1))
        if spread or not np.array_equal(left, right):  # equal constants show nothing
            fits.append(np.linalg.norm(left - right) < _FITS * spread)
    return float(np.mean(fits)) if fits else 0.0


def _spread(length: int) -> Ints:
    return np.unique(np.linspace(0, length - 1, _SAMPLED).round().astype(int))
