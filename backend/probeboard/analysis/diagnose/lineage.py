"""Links each row to an earlier one that holds the same values."""

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.alignment import invert
from probeboard.analysis.flow import Flow
from probeboard.trace import Trace
from probeboard.trace.arrays import ABSENT, Bools, Ints, take


def producer_rows(flow: Flow, slots: Ints) -> Ints:
    """`slots` gives one side's slot for each row."""
    return take(invert(slots, len(flow.producer)), take(flow.producer, slots, ABSENT), ABSENT)


def first_equal_rows(alignment: Alignment, target: Flow, golden: Flow, chosen: Bools) -> Ints:
    """By the fingerprints of both sides: those of one narrow side would often collide."""
    ours = take(target.fingerprint, alignment.target_slot, ABSENT)
    theirs = take(golden.fingerprint, alignment.golden_slot, ABSENT)
    rows = np.flatnonzero(chosen & (ours != ABSENT) & (theirs != ABSENT))
    pair = ours[rows] << 32 | theirs[rows]
    _, first, number = np.unique(pair, return_index=True, return_inverse=True)
    equal = np.full(len(alignment), ABSENT)
    equal[rows] = np.where(rows[first[number]] < rows, rows[first[number]], ABSENT)
    return equal


def same_on_one_side(flow: Flow, slots: Ints, rows: Bools, among: Bools) -> Ints:
    """For each of `rows`, one of `among` whose value on this side is the same; else ABSENT."""
    fingerprint = take(flow.fingerprint, slots, ABSENT)
    holder = np.full(len(flow.fingerprint) + 1, ABSENT)
    holder[fingerprint[among]] = np.flatnonzero(among)
    return np.where(rows & (fingerprint != ABSENT), holder[fingerprint], ABSENT)


def gradients_behind(alignment: Alignment, given: Bools, left: Bools) -> list[int]:
    """An optimizer is given what backward left, though clipped, unscaled or averaged."""
    trace, slots = alignment.target, alignment.target_slot
    latest: dict[object, int] = {}
    behind = []
    for row in np.flatnonzero(given | left).tolist():
        name = weight_name(trace, slots[row])
        if left[row]:
            latest[name] = row
        else:
            behind.append(latest.get(name, ABSENT))
    return behind


def weight_name(trace: Trace, slot: int) -> tuple[str | None, str]:
    """The same for a weight, its gradient and its update."""
    key = trace.slots.form_of(slot).key.removesuffix(".grad")
    return trace.calls.module[trace.slots.call[slot]], key
