"""What must be known of each rank before any two are joined: its weights, peers and digests."""

import math
import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probeboard.analysis.flow import Flow
from probeboard.analysis.layout.passes import POINT_TO_POINT
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Phase, Role, Slots, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array

EXPERT = re.compile(r"(?<=expert)(s?\.)(\d+)")
MARK_SIZE = 12  # numbers of a sketch: enough to tell a drifted copy from another shard
NO_DIGEST = 0
_SUM_NOISE = 1e-6  # of a typical element: what another order of adding in float32 may change


class Sums(NamedTuple):
    exact: tuple[object, ...]  # what no order of adding changes
    mean: float
    norm: float
    roundoff: float  # msprobe gives both in the tensor's own dtype

    def agree_with(self, other: "Sums", size: int) -> bool:
        step, typical = 2 * self.roundoff + _SUM_NOISE, self.norm / math.sqrt(size)
        return math.isclose(self.norm, other.norm, rel_tol=step) and math.isclose(
            self.mean, other.mean, rel_tol=step, abs_tol=_SUM_NOISE * typical
        )


@dataclass(frozen=True, slots=True)
class Weight:
    slot: int
    size: int
    is_matrix: bool
    is_constant: bool
    learns: bool
    digest: int
    mark: tuple[float, ...]  # empty if there is no sketch
    sums: Sums | None  # of another tool's dump, which has nothing exact to go by


@dataclass(frozen=True)
class Survey:
    rank: int
    paths: frozenset[str]  # of its modules
    weights: dict[str, Weight]  # by a name that leaves out which experts the rank holds
    neighbours: frozenset[int]  # the ranks that it sends to, or receives from
    groups: frozenset[tuple[int, ...]]


def survey(trace: Trace) -> Survey:
    calls = trace.calls
    exchanges = [one for batch in calls.communication.values() for one in batch]
    return Survey(
        trace.rank,
        frozenset(calls.module[c] or "" for c in np.flatnonzero(calls.kind == CallKind.MODULE)),
        _weights(trace),
        frozenset(e.peer for e in exchanges if e.pattern in POINT_TO_POINT and e.peer is not None),
        frozenset(one.group for one in exchanges if one.group),
    )


def is_embedding(name: str) -> bool:
    """Of a call, a class or an operator."""
    return "embed" in name.lower()


def parameter_name(trace: Trace, slot: int) -> str:
    """As `named_parameters` spells it, or failing that as the dump does."""
    form, module = trace.slots.form_of(slot), trace.calls.module[trace.slots.call[slot]]
    if form.role is not Role.PARAMETER and trace.calls.kind[trace.slots.call[slot]] in (
        CallKind.MODULE,
        CallKind.OPERATOR,
    ):
        return trace.slot_name(slot)
    return f"{module or ''}.{form.key.removesuffix('.grad')}".lstrip(".")


def _weights(trace: Trace) -> dict[str, Weight]:
    """As the forward pass first used them, when FSDP has them whole."""
    slots, digests = trace.slots, digests_of(trace.slots)
    chosen = (Flow(trace).parameter == np.arange(len(slots))) & (slots.kind == ValueKind.TENSOR)
    chosen &= trace.calls.phase[slots.call] == Phase.FORWARD
    first = {parameter_name(trace, slot): slot for slot in np.flatnonzero(chosen).tolist()[::-1]}
    weights: dict[str, Weight] = {}
    seen: Counter[str] = Counter()
    for name, slot in sorted(first.items(), key=lambda item: item[1]):
        general, row = EXPERT.sub(r"\1*", name), slots.sketch[slot]
        weights[f"{general}#{seen[general]}" if general != name else name] = Weight(
            slot,
            int(slots.size[slot]),
            len(slots.form_of(slot).shape) > 1,
            bool(slots.statistics[slot, MAX] == slots.statistics[slot, MIN]),
            slots.form_of(slot).requires_grad is not False,
            int(digests[slot]),
            () if row == ABSENT else tuple(slots.sketches[row, :MARK_SIZE].tolist()),
            _sums(slots, slot) if row == ABSENT else None,
        )
        seen[general] += 1
    return weights


def _sums(slots: Slots, slot: int) -> Sums | None:
    figures, size = slots.statistics[slot].tolist(), int(slots.size[slot])
    if not (size and slots.known[slot].all() and np.isfinite(figures).all()):
        return None
    exact = size, figures[MAX], figures[MIN], slots.checksum[slot]
    return Sums(exact, figures[MEAN], figures[NORM], float(slots.roundoff[slot]))


def reconciled(surveys: Iterable[Survey]) -> list[Survey]:
    """With one digest for the copies of a weight that only the rounding of sums tells apart."""
    distinct: dict[object, list[tuple[Sums, int]]] = defaultdict(list)

    def reconcile(weight: Weight) -> Weight:
        if weight.sums is not None:
            for sums, digest in distinct[weight.sums.exact]:
                if sums.agree_with(weight.sums, weight.size):
                    return replace(weight, digest=digest)
            distinct[weight.sums.exact].append((weight.sums, weight.digest))
        return weight

    return [
        replace(one, weights={name: reconcile(weight) for name, weight in one.weights.items()})
        for one in surveys
    ]


def digests_of(slots: Slots) -> Array:
    """Equal for equal values, in any process, and never NO_DIGEST."""
    statistics = np.where(np.isnan(slots.statistics), np.nan, slots.statistics + 0.0)
    is_exact = slots.fingerprint != ABSENT  # Ascend's sums differ from rank to rank
    statistics[is_exact, MEAN], statistics[is_exact, NORM] = slots.fingerprint[is_exact], 0
    mixed = slots.size.astype(np.uint64)
    for column in statistics.view(np.uint64).T:
        mixed = (mixed ^ column ^ (column >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    digests = (mixed >> np.uint64(32)).astype(np.uint32)
    others = np.flatnonzero(~slots.known[:, MAX])
    described = zip(slots.checksum[others], slots.value[others], strict=True)
    digests[others] = [zlib.crc32(str(one).encode(errors="replace")) for one in described]
    return np.maximum(digests, NO_DIGEST + 1)
