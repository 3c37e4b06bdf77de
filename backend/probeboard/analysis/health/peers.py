"""One rank that is unlike the others which train the same weights."""

import math
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from probeboard.analysis.health.findings import NEGLIGIBLE, Alarm, Finding, finding_of, first_of
from probeboard.analysis.health.levels import levels
from probeboard.analysis.health.windows import ahead
from probeboard.analysis.reasons.health import Symptom
from probeboard.analysis.results import Cause
from probeboard.core.history import LOSS, Quantity
from probeboard.trace.arrays import Array, Bools, Ints
from probeboard.trace.history import History

_SAME = 1e-5  # relative; replicas are meant to agree to the bit
_APART, _ONE_APART = 3.0, 10.0  # times the peers': all gradients together, and one alone
_RECORDS, _LEAST_RECORDS = 16, 8  # in each of which it must be so
_BLOCK_CELLS = 1 << 22


def find_odd_ranks(histories: Sequence[History]) -> Iterator[Finding]:
    for ranks in _peer_groups([one for one in histories if len(one.steps)]):
        if len(ranks) > 1:
            peers = _Peers(ranks)
            yield from _parted_replica(peers)
            for quantity in (Quantity.ACTIVATION, Quantity.SCALAR, Quantity.LOCAL_GRADIENT):
                yield from _outlier(peers, quantity)


def _peer_groups(histories: Sequence[History]) -> list[list[History]]:
    """Stages of a pipeline and slices of a tensor may share names, but not their weights."""
    groups: list[list[History]] = []
    for history in histories:
        group = next((group for group in groups if _are_peers(group[0], history)), None)
        if group is None:
            groups.append(group := [])
        group.append(history)
    return groups


def _are_peers(one: History, other: History) -> bool:
    if one.parameters.keys() != other.parameters.keys():
        return False
    names = [
        name
        for name, traits in one.parameters.items()
        if len(traits.shape) > 1 and traits.placement != "sharded"
    ]
    ours, theirs = (levels(h, Quantity.WEIGHT, names, slice(1)).values for h in (one, other))
    return bool(2 * _differ(ours, theirs).sum() <= len(names))


def _differ(ours: Array, theirs: Array) -> Bools:
    differ: Bools = np.abs(ours - theirs) > _SAME * np.maximum(ours, theirs)
    return differ


class _Peers:
    def __init__(self, ranks: list[History]) -> None:
        self.ranks = ranks
        self.steps: Ints = reduce(np.intersect1d, (history.steps for history in ranks))

    def levels(self, quantity: Quantity, names: list[str], rows: slice) -> Array:
        """By step, rank and name."""
        steps = self.steps[rows]
        tables = (levels(h, quantity, names, np.searchsorted(h.steps, steps)) for h in self.ranks)
        return np.stack([table.values for table in tables], axis=1)

    def blocks(self, names: list[str]) -> Iterator[slice]:
        height = max(_BLOCK_CELLS // (len(self.ranks) * len(names) or 1), _RECORDS)
        starts = range(0, len(self.steps) if names else 0, height)
        return (slice(start, min(start + height, len(self.steps))) for start in starts)

    def odd_one(self, quantity: Quantity, name: str, row: int) -> tuple[int, int]:
        """It and a typical peer. Of two, it is the one that changed more, or else the larger."""
        *earlier, now = np.log(
            self.levels(quantity, [name], slice(max(row - 1, 0), row + 1))[..., 0]
        )
        if len(now) > 2:
            oddness = np.abs(now - np.median(now))
        else:
            oddness = np.abs(now - earlier[0]) if earlier else now
        order = np.argsort(np.nan_to_num(oddness, nan=np.inf), kind="stable")
        return int(order[-1]), int(order[0])


def _parted_replica(peers: _Peers) -> Iterator[Finding]:
    names = _replicated(peers)
    for rows in peers.blocks(names):
        weights = peers.levels(Quantity.WEIGHT, names, rows)
        parted = _differ(weights.min(axis=1), weights.max(axis=1))
        for row, column in np.argwhere(parted)[:1].tolist():
            yield _why_parted(peers, names[column], rows.start + row, int(parted[row].sum()) - 1)
            return


def _replicated(peers: _Peers) -> list[str]:
    """Experts differ from the start by design, and shards of a bias all begin at zero."""
    lead = peers.ranks[0]
    names = lead.names(Quantity.WEIGHT) if len(peers.steps) else []
    if not names:
        return []
    start = peers.levels(Quantity.WEIGHT, names, slice(1))[0]
    most_agree = 2 * (~_differ(start, np.median(start, axis=0))).sum(axis=0) > len(start)
    placements = [getattr(lead.parameters.get(name), "placement", None) for name in names]
    return [
        name
        for name, placement, agrees, norm in zip(
            names, placements, most_agree, start[0], strict=True
        )
        if placement == "replicated" or (placement is None and agrees and norm > 0)
    ]


def _why_parted(peers: _Peers, name: str, row: int, others: int) -> Finding:
    """Weights part because the gradients or the updates before did."""
    quantity = Quantity.WEIGHT
    for cause in (Quantity.GRADIENT, Quantity.UPDATE):
        start = max(row - 4 * _RECORDS, 0)
        before = peers.levels(cause, [name], slice(start, row))[..., 0]
        if (parted := _differ(before.min(axis=1), before.max(axis=1))).any():
            quantity, row = cause, start + int(np.argmax(parted))
            break
    odd, peer = peers.odd_one(quantity, name, row)
    values = peers.levels(quantity, [name], slice(row, row + 1))[0, :, 0].tolist()
    parameters = {"value": values[odd], "usual": values[peer], "peer": peers.ranks[peer].rank}
    alarm = Alarm(int(peers.steps[row]), name, Symptom.LEAVES_REPLICAS, parameters)
    return finding_of(peers.ranks[odd].rank, quantity, Cause.COMMUNICATION, alarm, others=others)


def _outlier(peers: _Peers, quantity: Quantity) -> list[Finding]:
    names = [LOSS] if quantity is Quantity.SCALAR else peers.ranks[0].names(quantity)
    for rows in peers.blocks(names):
        values = peers.levels(quantity, names, slice(rows.start, rows.stop + _RECORDS))
        usual = (
            np.median(values, axis=1, keepdims=True) if len(peers.ranks) > 2 else values[:, ::-1]
        )
        usual = np.broadcast_to(usual, values.shape)
        is_apart = _are_apart(quantity, values, usual)[: rows.stop - rows.start]
        for row, _, column in np.argwhere(is_apart)[:1].tolist():
            odd, _ = peers.odd_one(quantity, names[column], rows.start + row)
            step = int(peers.steps[rows.start + row])
            alarms = (
                _unlike(step, names[at], float(values[row, odd, at]), float(usual[row, odd, at]))
                for at in np.flatnonzero(is_apart[row, odd])
            )
            return first_of(peers.ranks[odd], quantity, Cause.COMPUTATION, alarms)
    return []


def _are_apart(quantity: Quantity, values: Array, usual: Array) -> Bools:
    is_apart = _stay_apart(values, usual, _APART)
    if quantity is Quantity.SCALAR:  # losses near zero differ by any factor
        is_apart &= np.abs(values - usual) > 0.2 * np.fmax.reduce(usual, axis=None)
    if quantity is Quantity.LOCAL_GRADIENT:  # one small gradient may differ with the data
        wholes = [np.sqrt(np.nansum(one**2, axis=2, keepdims=True)) for one in (values, usual)]
        is_apart &= _stay_apart(wholes[0], wholes[1], _APART)
        is_apart |= _stay_apart(values, usual, _ONE_APART)
    largest = np.fmax.reduce(usual, axis=2, keepdims=True)
    is_apart &= np.maximum(values, usual) > 10 * NEGLIGIBLE * largest
    return is_apart


def _unlike(step: int, name: str, value: float, usual: float) -> Alarm:
    strength = abs(math.log(value / usual))
    return Alarm(step, name, Symptom.UNLIKE_PEERS, {"value": value, "usual": usual}, strength)


def _stay_apart(values: Array, usual: Array, factor: float) -> Bools:
    """On one side, from each step on. An expert that no token reached is not apart."""
    ratio = np.where((values > 0) & (usual > 0), values / usual, 1)
    above, below = (ahead(np.fmin, one, _RECORDS, _LEAST_RECORDS) for one in (ratio, 1 / ratio))
    apart: Bools = (above > factor) | (below > factor)
    return apart
