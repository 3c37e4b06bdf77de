"""Recognises loss scaling, which multiplies every gradient and changes no update."""

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Floats, take

# A smaller factor is likelier a loss that was averaged over the wrong count, and that is a fault.
_LEAST_SCALE = 100.0
_ROWS_TO_ASK = 32


@np.errstate(all="ignore")
def loss_scales(alignment: Alignment) -> Floats:
    """By row, the factor by which loss scaling has enlarged the target's value; mostly 1."""
    scales = np.ones(len(alignment))
    phase = take(alignment.target.calls.phase, alignment.target_call, -1)[alignment.node]
    ours, theirs = alignment.slot_columns("magnitude", np.nan)
    doublings = np.log2(ours / theirs)
    first = doublings[(phase == Phase.BACKWARD) & np.isfinite(doublings)][:_ROWS_TO_ASK]
    found = float(np.median(first)) if len(first) else 0.0
    if abs(found) < 0.9 or (scale := _usual_scale(found)) is None:
        return scales
    # Two dynamic scales can be one halving apart. Then backward starts from a large gradient.
    start = np.flatnonzero((phase == Phase.BACKWARD) & alignment.paired)[:_ROWS_TO_ASK]
    is_scalar = alignment.slot_column("size") == 1
    both_scale = (is_scalar[start] & (np.fmin(ours, theirs)[start] >= _LEAST_SCALE)).any()
    if abs(found) < np.log2(_LEAST_SCALE) and not both_scale:
        return scales
    # A scalar in forward may be the scale or the scaled loss. An update must see no scale.
    kind = take(alignment.target.calls.kind, alignment.target_call, -1)[alignment.node]
    may_be_scaled = ((phase != Phase.FORWARD) | is_scalar) & (kind != CallKind.UPDATE)
    scales[may_be_scaled & (np.abs(doublings - found) < 0.5)] = scale
    # A backward that is written out as operators also works on what forward saved.
    is_written_out = (kind == CallKind.OPERATOR) & (
        take(alignment.target.calls.twin, alignment.target_call, ABSENT)[alignment.node] == ABSENT
    )
    is_saved = is_written_out & (np.abs(doublings) < np.abs(doublings - found))
    is_float = alignment.slot_column("roundoff") > 0
    scales[(phase == Phase.BACKWARD) & ~is_scalar & is_float & ~is_saved] = scale
    return scales


def _usual_scale(doublings: float) -> float | None:
    """The power of two or of ten that this many doublings come to."""
    for base in (2.0, 10.0):
        scale = base ** round(doublings / np.log2(base))
        if abs(np.log2(scale) - doublings) < 0.02:
            return float(scale)
    return None
