"""Opens the saved tensors behind a row. Their bytes stay in the dump's own files."""

import threading
from functools import partial
from typing import Any

from cachetools import LRUCache, cached
from sqlalchemy import select

from probeboard.analysis.layout.sharded_tensor import ShardFile
from probeboard.store import details
from probeboard.store.errors import NotFoundError
from probeboard.store.joined import gather_plan
from probeboard.store.pairings import check_unchanged
from probeboard.store.schema import snapshots
from probeboard.store.sheets import Sheet, Side
from probeboard.store.store import Store
from probeboard.trace import TensorSource, Trace
from probeboard.trace.arrays import Array, Objects
from probeboard.trace.checks import CheckedTrace

_CACHED_RANKS = 128


def tensors_of_row(store: Store, sheet: Sheet, row: int) -> dict[Side, Array]:
    """Of the sides that saved it. Raises NotFoundError if none did.

    In an operator check, an output's reference is its golden side.
    """
    found = {}
    for side, slot in details.slots_of_row(sheet, row).items():
        snapshot = sheet.sides[side]
        if snapshot.rank < 0:
            file_of = partial(_shard_file, store, sheet, snapshot)
            if (whole := gather_plan(store, sheet, side).gather(slot, file_of)) is not None:
                found[side] = whole
            continue
        trace = _trace(store, snapshot)
        if trace.tensors and (location := trace.slots.location[slot]):
            found[side] = trace.tensors.load(location)
            if isinstance(trace, CheckedTrace) and not sheet.is_comparison:
                reference = trace.reference_of(slot)
                found |= {} if reference is None else {"golden": reference}
    if not found:
        raise NotFoundError(f"No tensor was saved for row {row}.")
    return found


def _shard_file(store: Store, sheet: Sheet, joined: Any, rank: int, slot: int) -> ShardFile:
    of_rank = select(snapshots).filter_by(run_id=joined.run_id, step=joined.step, rank=rank)
    source, locations = _saved_tensors(store, sheet.connection.execute(of_rank).one())
    if source is None or not locations[slot]:
        raise NotFoundError(f"The tensors of step {joined.step} rank {rank} are gone.")
    return ShardFile(rank, slot, source, locations[slot])


@cached(LRUCache(_CACHED_RANKS), lambda store, snapshot: (store, snapshot.id), threading.Lock())
def _saved_tensors(store: Store, snapshot: Any) -> tuple[TensorSource | None, Objects]:
    """A joined tensor may need every rank, whose whole traces would not all fit in memory."""
    trace = _trace(store, snapshot)
    return trace.tensors, trace.slots.location


@cached(LRUCache(4), lambda store, snapshot: (store, snapshot.id), threading.Lock())
def _trace(store: Store, snapshot: Any) -> Trace:
    for candidate in store.open_dump(snapshot.run_id).snapshots:
        if (candidate.step, candidate.rank) == (snapshot.step, snapshot.rank):
            trace = candidate.read()
            check_unchanged(snapshot, trace)
            return trace
    raise NotFoundError(f"The files of step {snapshot.step} rank {snapshot.rank} are gone.")
