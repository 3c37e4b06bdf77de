"""What two sketches can tell about a pair of tensors."""

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.trace import Count, Slots
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints

# Sketches of equal tensors can be this far apart: devices add in different orders.
SKETCH_ROUNDOFF = 5e-7
_BLOCK = 1 << 12  # rows; their float64 copies stay in the cache


def comparable_sketches(alignment: Alignment) -> Bools:
    if not (len(alignment.target.slots.sketches) and len(alignment.golden.slots.sketches)):
        return np.zeros(len(alignment), bool)
    ours, theirs = alignment.slot_columns("sketch", ABSENT)
    comparable: Bools = (ours != ABSENT) & (theirs != ABSENT)
    comparable &= np.equal(*alignment.form_columns(lambda form: form.sketch_basis, None))
    for side, slots in _sides(alignment):
        # A mask such as -1e4 is no different from data to the sketch, and drowns the rest.
        drowned = side.masked & (mask_counts(side) == 0)
        comparable[comparable] = ~drowned[slots[comparable]]
    return comparable


def _sides(alignment: Alignment) -> tuple[tuple[Slots, Ints], tuple[Slots, Ints]]:
    return (
        (alignment.target.slots, alignment.target_slot),
        (alignment.golden.slots, alignment.golden_slot),
    )


def sketches_of(slots: Slots, chosen: Ints | int) -> Floats:
    sketches: Floats = slots.sketches[slots.sketch[chosen]].astype(np.float64)
    return sketches


@np.errstate(all="ignore")
def estimate_from_sketches(
    alignment: Alignment, rows: Ints, scale: Floats
) -> tuple[Floats, Floats]:
    """The relative error and the cosine, once the target's values are divided by `scale`."""
    (target, ours), (golden, theirs) = ((s, at[rows]) for s, at in _sides(alignment))
    distance = np.empty(len(rows))
    for start in range(0, len(rows), _BLOCK):
        block = slice(start, start + _BLOCK)
        apart = sketches_of(target, ours[block]) / scale[block, None]
        apart -= sketches_of(golden, theirs[block])
        distance[block] = np.sqrt(np.einsum("ij,ij->i", apart, apart))
    our_norm, their_norm = target.plain_norm[ours] / scale, golden.plain_norm[theirs]
    # The norms are exact, and no distance lies outside what they allow.
    least = np.abs(our_norm - their_norm) - 20 * SKETCH_ROUNDOFF * their_norm
    distance = np.clip(distance, least, our_norm + their_norm)
    error = np.where(their_norm > 0, distance / their_norm, distance > 0)
    cosine = 1 - (distance**2 - (our_norm - their_norm) ** 2) / (2 * our_norm * their_norm)
    cosine[our_norm * their_norm == 0] = np.nan  # zeros point nowhere

    our_masks, their_masks = mask_counts(target)[ours], mask_counts(golden)[theirs]
    moved = np.abs(our_masks - their_masks) / np.maximum(np.maximum(our_masks, their_masks), 1)
    return np.maximum(error, np.sqrt(moved)), np.where(distance == 0, 1, np.clip(cosine, -1, 1))


def mask_counts(slots: Slots) -> Ints:
    """Negative where they were not recorded."""
    counts: Ints = slots.counts[:, Count.MASK] + slots.counts[:, Count.MINUS_INF]
    return counts
