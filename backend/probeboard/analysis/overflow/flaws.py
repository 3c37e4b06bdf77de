"""Which slots hold values that are not ordinary numbers, and of what sort."""

from enum import IntFlag

import numpy as np

from probeboard.analysis.flow import Flow
from probeboard.trace import MAX, MIN, Count, SlotForm, Slots, ValueKind, dtypes
from probeboard.trace.arrays import Bools, Ints


class Flaw(IntFlag):
    NAN = 1
    PLUS_INF = 2
    MINUS_INF = 4
    AT_LARGEST = 8
    AT_LOWEST = 16


NONFINITE = Flaw.NAN | Flaw.PLUS_INF | Flaw.MINUS_INF
MASK_LIKE = Flaw.MINUS_INF | Flaw.AT_LOWEST

_COUNTS = [Count.NAN, Count.PLUS_INF, Count.MINUS_INF]
_COUNTED_FLAWS = np.array([Flaw.NAN, Flaw.PLUS_INF, Flaw.MINUS_INF])


def flaws_of(slots: Slots) -> Ints:
    """A `Flaw` for each slot."""
    largest, lowest = slots.statistics[:, MAX], slots.statistics[:, MIN]
    limit = slots.by_form(_limit, np.float64)
    flaws: Ints = (
        Flaw.NAN
        * (slots.known[:, MAX] & np.isnan(largest) | slots.known[:, MIN] & np.isnan(lowest))
        | Flaw.PLUS_INF * (largest == np.inf)
        | Flaw.MINUS_INF * (lowest == -np.inf)
        | Flaw.AT_LARGEST * (largest == limit)
        | Flaw.AT_LOWEST * (lowest == -limit)
    )
    # One NaN hides the infinities from the extremes, but not from the counts.
    counted = np.flatnonzero(flaws)
    flaws[counted] |= (slots.counts[counted][:, _COUNTS] > 0) @ _COUNTED_FLAWS
    return flaws


def unread_floats(flow: Flow) -> Bools:
    """The tensors that could hold NaN or Inf, and have no statistics to show it."""
    slots = flow.trace.slots
    is_float = (slots.kind == ValueKind.TENSOR) & (slots.size > 0) & (slots.roundoff > 0)
    unread: Bools = is_float & ~slots.known[:, MAX] & ~flow.uninitialised
    return unread


def _limit(form: SlotForm) -> float:
    """Scaled fp8 data is meant to touch its limit, so that is no flaw."""
    can_saturate = form.kind is ValueKind.TENSOR and form.dtype in (
        "float16",
        "bfloat16",
        "float32",
    )
    return dtypes.float_format(form.dtype).largest if can_saturate else np.nan


def spell(flaw: int) -> str:
    if flaw & Flaw.NAN:
        return "NaN"
    return "-Inf" if flaw & NONFINITE == Flaw.MINUS_INF else "Inf"


def tally(slots: Slots, slot: int) -> dict[str, int]:
    """How many of a tensor's elements are not finite, where that was recorded."""
    count, size = int(slots.counts[slot, _COUNTS].sum()), int(slots.size[slot])
    return {"count": count, "size": size} if count > 0 and size > 1 else {}
