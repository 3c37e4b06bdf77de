"""Finds where each saved shard belongs, by trying the usual orders on a sample of elements."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from probeboard.analysis.layout.accumulator import AXES, MODEL, GridCoord
from probeboard.analysis.layout.shard_view import ShardView
from probeboard.analysis.layout.sharded_tensor import Shard, ShardedTensor, ShardFile
from probeboard.analysis.layout.splits import PLAIN, Order, Split, other_orders
from probeboard.analysis.layout.survey import NO_DIGEST
from probeboard.trace.arrays import ABSENT, Ints

_FITS = 0.2  # the error of a piece in its place, over the spread of its values; 1.4 out of place
_HUGE = 1e30
_SAMPLED = 12  # indices along each axis
_SEARCHES = 4  # for one kind of value, since after a fault none may fit


class Contribution(NamedTuple):
    """What one run contributes to a row."""

    view: ShardView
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
        shares: tuple[Contribution, Contribution],
        ties: Sequence[tuple[Split, Split]],
        *,
        must_fit: bool,
    ) -> tuple[ShardedTensor, ShardedTensor] | None:
        """None if nothing shows the order of the pieces, so that only their statistics compare."""
        plain = [(_stated(shares[0], row, a), _stated(shares[1], row, b)) for a, b in ties]
        must_fit |= any(share.view.in_expert[row] for share in shares)
        ours, theirs = ties[0]
        if ours.parts == theirs.parts == 1 and (ours.shape != theirs.shape or not must_fit):
            return _gather_both(shares, row, plain[0])
        is_weight = bool(shares[0].view.is_state[row])
        is_known = all(map(_is_known, shares, (row, row), plain[0]))
        key = plain[0], is_weight
        candidates = [self._shown.get(key, plain[0])]
        if self._searches[key] < _SEARCHES:
            candidates += plain if is_known else [*plain, *_variations(plain, is_weight)]
        best, fit = _best_fitting(shares, row, candidates)
        if _is_distinctive(shares, row):
            self._searches[key] += fit < 1
            if fit == 1 and not _is_turned(best):
                self._shown[key] = best
        if fit < 1 and (must_fit or not (fit or is_known or key in self._shown)):
            return None
        self.found[row] = plain[0] if _is_turned(best) else best
        return _gather_both(shares, row, self.found[row])


def _best_fitting(
    shares: tuple[Contribution, Contribution], row: int, candidates: Sequence[_Both]
) -> tuple[_Both, float]:
    best, best_fit = candidates[0], 0.0
    for both in dict.fromkeys(candidates):
        if (sharded := _gather_both(shares, row, both)) and (fit := _fit(*sharded)) > best_fit:
            best, best_fit = both, fit
            if fit == 1:
                break
    return best, best_fit


def _is_turned(both: _Both) -> bool:
    """Ranks that hold each other's shards are no layout, but a fault."""
    return any(order.turn for one in both for order in one.orders)


def _stated(share: Contribution, row: int, split: Split) -> Arrangement:
    """As the layout file has it."""
    view = share.view
    sections = view.run.hints.sections_of(view.module(row))
    return Arrangement(split, (PLAIN, PLAIN, Order(sections) if sections else PLAIN))


def _is_known(share: Contribution, row: int, arrangement: Arrangement) -> bool:
    form = share.view.form(row)
    if (
        form.sharding
        and form.sketch_basis
        and form.sharding.global_shape == arrangement.split.shape
    ):
        return True
    cut = [along for along in AXES if arrangement.split.axes[along] is not None]
    return not cut or (cut == [MODEL] and arrangement.orders[MODEL] != PLAIN)


def _is_distinctive(shares: tuple[Contribution, Contribution], row: int) -> bool:
    """Equal shards fit in any order."""
    return all(share.view.varies[row][share.view.is_cut[row]].all() for share in shares)


def _variations(plain: Sequence[_Both], is_weight: bool) -> Iterator[_Both]:
    """Each with another order along one axis of one run's grid."""
    for both in plain:
        for side, (split, orders) in enumerate(both):
            for along, axis in enumerate(split.axes):
                if axis is None:
                    continue
                others = [*other_orders((split.padded or split.shape)[axis])]
                if is_weight and along == MODEL and side == 0:
                    others += [Order(turn=turn) for turn in range(1, min(split.parts, 8))]
                for order in others:
                    varied = Arrangement(split, (*orders[:along], order, *orders[along + 1 :]))
                    yield (both[0], varied) if side else (varied, both[1])


def _gather_both(
    shares: tuple[Contribution, Contribution], row: int, both: _Both
) -> tuple[ShardedTensor, ShardedTensor] | None:
    ours = gather(shares[0], row, both[0])
    theirs = ours and gather(shares[1], row, both[1])
    return (ours, theirs) if ours and theirs else None


def gather(share: Contribution, row: int, arrangement: Arrangement) -> ShardedTensor | None:
    """None if a piece was not saved, or does not have the shape that its place asks for."""
    view, (split, orders) = share.view, arrangement
    cut = [(along, axis) for along, axis in enumerate(split.axes) if axis is not None]
    pieces = _saved_pieces(share, row, [along for along, _ in cut])
    is_uneven = len(cut) == 1 and len({one.shape for one in pieces}) > 1
    shards, filled = [], 0
    for place, ordinal, file, saved_shape, copies in pieces:
        shape = (math.prod(saved_shape),) if len(split.shape) == 1 else saved_shape
        indices = [*map(np.arange, split.padded or split.shape)]
        for along, axis in cut:
            if is_uneven and axis < len(shape):
                indices[axis], filled = indices[axis][filled:][: shape[axis]], filled + shape[axis]
            else:
                count = int(view.extents[row, along])
                indices[axis] = orders[along].share(indices[axis], ordinal[along], count)
        if tuple(map(len, indices)) != shape:
            return None
        kept = tuple(own[own < length] for own, length in zip(indices, split.shape, strict=True))
        if all(map(len, kept)):
            weight = round(share.weight * copies, 12)
            shards.append(Shard(place, file, shape, kept, weight))
    return ShardedTensor(split.shape, shards) if shards else None


class _Piece(NamedTuple):
    place: GridCoord
    ordinal: list[int]  # for each axis of the grid, among the places that have a piece
    file: ShardFile
    shape: tuple[int, ...]
    copies: int


def _saved_pieces(share: Contribution, row: int, cut: list[int]) -> list[_Piece]:
    """The distinct ones, or none if any was not saved. `cut` lists axes of the grid."""
    view = share.view
    slot, stage = int(view.slots[row]), view.run.skeleton.stage_of(int(view.call[row]))
    digests = view.accumulator.digests[..., slot]
    places = [(d, m, t) for d, m, t in np.argwhere(digests != NO_DIGEST).tolist()]
    if share.piece != ABSENT:
        places = [view.accumulator.place_of(share.piece)]
    taken = [sorted(set(column)) for column in zip(*places, strict=True)]
    distinct: dict[Hashable, list[GridCoord]] = {}
    for place in places:
        distinct.setdefault((*(place[along] for along in cut), digests[place]), []).append(place)
    pieces = []
    for place, *others in distinct.values():
        saved = view.accumulator.saved.get((stage, place))
        if saved is None or not (saved.location[slot] or 0 in (saved.shape[slot] or ())):
            return []
        ordinal = [*map(bisect_left, taken, place)]
        file = ShardFile(saved.rank, int(saved.slot[slot]), saved.source, saved.location[slot])
        pieces.append(_Piece(place, ordinal, file, saved.shape[slot], 1 + len(others)))
    return pieces


@np.errstate(all="ignore")
def _fit(ours: ShardedTensor, theirs: ShardedTensor) -> float:
    """The share of a few pieces that are in place. If some are, the others' errors are faults."""
    finer = min((ours, theirs), key=lambda one: math.prod(map(len, one.shards[0].indices)))
    places = [*{tuple(int(own[0]) for own in t.indices): t.indices for t in finer.shards}.values()]
    probes = [[own[_spread(len(own))] for own in one] for one in places[:2] + places[2:][-2:]]
    wanted = [np.unique(np.concatenate(along)) for along in zip(*probes, strict=True)]
    samples, fits = (ours.sample(wanted), theirs.sample(wanted)), list[bool]()
    for probe in probes:
        within = np.ix_(*map(np.searchsorted, wanted, probe))
        left, right = (sample[within] for sample in samples)
        if not np.array_equal(left < -_HUGE, right < -_HUGE):  # masked in other places
            fits.append(False)
            continue
        usable = (np.abs(left) < _HUGE) & (np.abs(right) < _HUGE)  # neither masks nor NaN
        left, right = left[usable], right[usable]
        spread = np.linalg.norm(right - right.sum() / max(len(right), 1))
        if spread or not np.array_equal(left, right):  # equal constants show nothing
            fits.append(bool(np.linalg.norm(left - right) < _FITS * spread))
    return float(np.mean(fits)) if fits else 0.0


@lru_cache(1 << 10)
def _spread(length: int) -> Ints:
    return np.unique(np.linspace(0, length - 1, _SAMPLED).round().astype(int))
