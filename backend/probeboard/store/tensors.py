"""Opens the saved tensors behind a row. Their bytes stay in the dump's own files."""

import threading
from typing import Any

from cachetools import LRUCache, cached

from probeboard.store import details
from probeboard.store.errors import NotFoundError
from probeboard.store.joined import joined_again
from probeboard.store.pairings import check_unchanged
from probeboard.store.sheets import Sheet, Side
from probeboard.store.store import Store
from probeboard.trace import Trace
from probeboard.trace.arrays import Array
from probeboard.trace.checks import CheckedTrace


def tensors_of_row(store: Store, sheet: Sheet, row: int) -> dict[Side, Array]:
    """Of the sides that saved it. Raises NotFoundError if none did.

    In an operator check, an output's reference is its golden side.
    """
    found = {}
    for side, slot in details.slots_of_row(sheet, row).items():
        snapshot = sheet.sides[side]
        trace = joined_again(store, sheet)[side] if snapshot.rank < 0 else _trace(store, snapshot)
        if trace.tensors and (location := trace.slots.location[slot]):
            found[side] = trace.tensors.load(location)
            if isinstance(trace, CheckedTrace) and not sheet.is_comparison:
                reference = trace.reference_of(slot)
                found |= {} if reference is None else {"golden": reference}
    if not found:
        raise NotFoundError(f"No tensor was saved for row {row}.")
    return found


@cached(LRUCache(4), lambda store, snapshot: (store, snapshot.id), threading.Lock())
def _trace(store: Store, snapshot: Any) -> Trace:
    for candidate in store.open_dump(snapshot.run_id).snapshots:
        if (candidate.step, candidate.rank) == (snapshot.step, snapshot.rank):
            trace = candidate.read()
            check_unchanged(snapshot, trace)
            return trace
    raise NotFoundError(f"The files of step {snapshot.step} rank {snapshot.rank} are gone.")
