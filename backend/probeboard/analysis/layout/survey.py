"""What must be known of each rank before any two are joined: its weights, peers and digests."""

import re
import zlib
from collections import Counter
from dataclasses import dataclass

import numpy as np

from probeboard.analysis.flow import Flow
from probeboard.analysis.layout.passes import POINT_TO_POINT
from probeboard.trace import MAX, MIN, CallKind, Phase, Role, Slots, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array

EXPERT = re.compile(r"(?<=expert)(s?\.)(\d+)")
MARK_SIZE = 12  # numbers of a sketch: enough to tell a drifted copy from another shard
NO_DIGEST = 0


@dataclass(frozen=True, slots=True)
class Weight:
    slot: int
    size: int
    is_matrix: bool
    is_constant: bool
    learns: bool
    digest: int
    mark: tuple[float, ...]  # empty if there is no sketch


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
        )
        seen[general] += 1
    return weights


def digests_of(slots: Slots) -> Array:
    """Equal for equal values, in any process, and never NO_DIGEST."""
    statistics = np.where(np.isnan(slots.statistics), np.nan, slots.statistics + 0.0)
    mixed = slots.size.astype(np.uint64)
    for column in statistics.view(np.uint64).T:
        mixed = (mixed ^ column ^ (column >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15)
    digests = (mixed >> np.uint64(32)).astype(np.uint32)
    others = np.flatnonzero(~slots.known[:, MAX])
    described = zip(slots.checksum[others], slots.value[others], strict=True)
    digests[others] = [zlib.crc32(str(one).encode(errors="replace")) for one in described]
    return np.maximum(digests, NO_DIGEST + 1)
