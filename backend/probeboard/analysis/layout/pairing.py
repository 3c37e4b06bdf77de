"""Decides whether two runs compare rank by rank, or must each be joined first."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain, groupby

import numpy as np

from probeboard.analysis.layout.passes import passes_of
from probeboard.analysis.snapshots import SnapshotPairs, pair_snapshots
from probeboard.core.training_stacks import FLAT_PLACEMENT
from probeboard.trace import CallKind, Dump, Role, Snapshot, Trace, ValueKind

# The share of shapes that a rank has in common with its namesake, if it does the same work.
_ALIKE, _ALIKE_IF_THEY_TALK_ALIKE = 0.9, 0.5


@dataclass(frozen=True)
class WorldSnapshot(Snapshot):
    """All the ranks of one step, standing in for a single rank 0. `read` gives the lowest."""

    label: str  # how messages name the run
    members: Sequence[Snapshot]
    world: frozenset[int]  # the ranks that the run is known to have had

    @property
    def place(self) -> str:
        return f"step {self.step}"


def pair_runs(
    target: Dump, golden: Dump, baseline: Dump | None = None, *, join: bool = False
) -> SnapshotPairs:
    """Like `pair_snapshots`, but with a `WorldSnapshot` for each step if the layouts differ."""
    if not (join or any(_layouts_differ(one, golden) for one in (target, baseline) if one)):
        return pair_snapshots(target, golden, baseline)
    paired = pair_snapshots(_by_step(target), _by_step(golden), baseline and _by_step(baseline))
    present, world = {(one.step, one.rank) for one in target.snapshots}, sorted(world_of(target))
    absent = [
        f"step {snapshot.step} rank {rank}"
        for snapshot, _ in paired.pairs
        for rank in world
        if (snapshot.step, rank) not in present and target.choice.covers(snapshot.step, rank)
    ]
    return replace(paired, missing=[*paired.missing, *absent])


def world_of(dump: Dump) -> frozenset[int]:
    stated = dump.environment.get("distributed.world_size", "")
    highest = max((one.rank for one in dump.snapshots), default=0)
    if stated.isdecimal() and highest < int(stated) <= 1 << 20:
        return frozenset(range(int(stated)))
    return frozenset(one.rank for one in dump.snapshots)


def world_snapshots(dump: Dump) -> list[WorldSnapshot]:
    world, worlds = world_of(dump), []
    for step, of_step in groupby(dump.snapshots, key=lambda one: one.step):
        members = list(of_step)
        size = sum(one.size for one in members)
        worlds.append(WorldSnapshot(step, 0, size, members[0].read, dump.label, members, world))
    return worlds


def _by_step(dump: Dump) -> Dump:
    return replace(
        dump, snapshots=[*world_snapshots(dump)], choice=dump.choice._replace(ranks=None)
    )


def _layouts_differ(target: Dump, golden: Dump) -> bool:
    ours, theirs = world_of(target), world_of(golden)
    if max(len(ours), len(theirs)) == 1 or not (target.snapshots and golden.snapshots):
        return False
    if len(ours) != len(theirs) and all(dump.environment for dump in (target, golden)):
        return True
    shared = {one.rank for one in target.snapshots} & {one.rank for one in golden.snapshots}
    left, right = (
        next(one for one in dump.snapshots if one.rank == min(shared, default=one.rank)).read()
        for dump in (target, golden)
    )
    if len(ours) != len(theirs) and _groups(left) != _groups(right):
        return True
    if _flat_shards(left) != _flat_shards(right):
        return True
    if _ids([left]) != _ids([right]) and _first_ids(target) == _first_ids(golden):
        return True  # the same data, shared out in another way
    if _overlap(_shapes(left), _shapes(right)) >= _ALIKE:
        return False
    talk_alike = _exchanges(left) == _exchanges(right) and len(ours) == len(theirs)
    if not talk_alike or passes_of(left).count != passes_of(right).count:
        return True
    return _overlap(_shapes(left), _shapes(right)) < _ALIKE_IF_THEY_TALK_ALIKE


def _first_ids(dump: Dump) -> Counter[int]:
    return _ids(one.read() for one in dump.snapshots if one.step == dump.snapshots[0].step)


def _ids(traces: Iterable[Trace]) -> Counter[int]:
    batches = (batch for trace in traces if trace.tokens for batch in trace.tokens.batches)
    given = (batch.ids[batch.is_real].tolist() for batch in batches if batch.ids is not None)
    return Counter(chain.from_iterable(given))


def _exchanges(trace: Trace) -> set[tuple[str, tuple[int, ...] | None]]:
    batches = trace.calls.communication.values()
    return {(one.operation, one.group) for batch in batches for one in batch}


def _groups(trace: Trace) -> set[tuple[int, ...] | None]:
    return {group for _, group in _exchanges(trace)}


def _flat_shards(trace: Trace) -> Counter[object]:
    """What its optimizer holds of the weights that ZeRO or FSDP1 share out."""
    slots = trace.slots
    forms = map(slots.form_of, np.flatnonzero(slots.role == Role.PARAMETER).tolist())
    return Counter(
        (form.shape, form.sharding)
        for form in forms
        if form.sharding and FLAT_PLACEMENT in form.sharding.placements
    )


def _shapes(trace: Trace) -> Counter[tuple[int, ...]]:
    """Of modules' and optimizers' values if there are any, since those survive a rewrite."""
    slots = trace.slots
    chosen = slots.kind == ValueKind.TENSOR
    is_outline = chosen & (trace.calls.kind[slots.call] != CallKind.OPERATOR)
    shapes = slots.shape[np.flatnonzero(is_outline if is_outline.any() else chosen)]
    return Counter(tuple(sorted(shape)) for shape in shapes)


def _overlap(ours: Counter[tuple[int, ...]], theirs: Counter[tuple[int, ...]]) -> float:
    """Of the larger side's values, the share that the other can match."""
    larger = max(ours.total(), theirs.total())
    return (ours & theirs).total() / larger if larger else 1.0
