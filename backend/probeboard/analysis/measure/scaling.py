"""Recognises loss scaling, which multiplies every gradient and changes no update.

A loss scale is what the user or a scaler says it is. Failing that it is a guess, which the data
must bear out: a loss scale leaves the forward loss alone, and is gone by the optimizer.
"""

from typing import NamedTuple

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.outcomes import is_scaler
from probeboard.trace import CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Floats, take

# A smaller factor is likelier a loss that was averaged over the wrong count, and that is a fault.
_LEAST_GUESSED = 100.0
_ROWS_TO_ASK = 32


class LossScale(NamedTuple):
    by_row: Floats  # the factor by which it has enlarged the target's value; mostly 1
    is_guessed: bool = False  # nothing confirms it


@np.errstate(all="ignore")
def loss_scale(alignment: Alignment, stated: float | None = None) -> LossScale:
    """`stated` is the user's word for the target's scale over the golden run's."""
    scales = np.ones(len(alignment))
    phase = take(alignment.target.calls.phase, alignment.target_call, -1)[alignment.node]
    target, golden = alignment.slot_columns("magnitude", np.nan)
    doublings = np.log2(target / golden)
    kind = take(alignment.target.calls.kind, alignment.target_call, -1)[alignment.node]
    # A backward that is written out as operators also works on what forward saved.
    twin = take(alignment.target.calls.twin, alignment.target_call, ABSENT)[alignment.node]
    is_written_out = (kind == CallKind.OPERATOR) & (twin == ABSENT)
    flows = (phase == Phase.BACKWARD) & np.isfinite(doublings)
    flows &= ~is_written_out | ~(flows & ~is_written_out).any()
    first = doublings[flows][:_ROWS_TO_ASK]
    found = float(np.median(first)) if len(first) else 0.0
    if abs(found) < 0.9 or (scale := stated or _usual_scale(found)) is None:
        return LossScale(scales)
    is_scalar = alignment.slot_column("size") == 1
    is_known = bool(stated) or any(map(_has_scaler, (alignment.target, alignment.golden)))
    # Two dynamic scales can be one halving apart. Then backward starts from a large gradient.
    start = np.flatnonzero((phase == Phase.BACKWARD) & alignment.paired)[:_ROWS_TO_ASK]
    both_scale = (is_scalar[start] & (np.fmin(target, golden)[start] >= _LEAST_GUESSED)).any()
    if not (is_known or both_scale or abs(found) >= np.log2(_LEAST_GUESSED)):
        return LossScale(scales)
    is_scaled = np.abs(doublings - np.log2(scale)) < 0.5
    losses = _reductions(alignment, is_scalar) & (phase == Phase.FORWARD) & np.isfinite(doublings)
    if losses[is_scaled & is_scalar & (phase == Phase.FORWARD)][:1].any() and not stated:
        return LossScale(scales)  # the loss itself is that much larger

    # A scalar in forward may be the scale or the scaled loss. An update must see no scale.
    scales[((phase != Phase.FORWARD) | is_scalar) & (kind != CallKind.UPDATE) & is_scaled] = scale
    is_saved = is_written_out & (np.abs(doublings) < np.abs(doublings - np.log2(scale)))
    is_float = alignment.slot_column("roundoff") > 0
    scales[(phase == Phase.BACKWARD) & ~is_scalar & is_float & ~is_saved] = scale

    stepped = np.flatnonzero((phase == Phase.OPTIMIZER) & np.isfinite(doublings) & ~is_scalar)
    is_gone = len(stepped) > 0 and (scales[stepped[3 * len(stepped) // 4 :]] == 1).all()
    # Clipping takes out any factor, so then the forward loss must be seen to agree.
    is_confirmed = is_known or (is_gone and (losses.any() or not _is_clipped(alignment.golden)))
    return LossScale(scales, not is_confirmed)


def _usual_scale(doublings: float) -> float | None:
    """The power of two or of ten that this many doublings come to."""
    for base in (2.0, 10.0):
        scale = base ** round(doublings / np.log2(base))
        if abs(np.log2(scale) - doublings) < 0.02:
            return float(scale)
    return None


def _has_scaler(trace: Trace) -> bool:
    outside = np.flatnonzero(trace.calls.parent == ABSENT)
    by_stack = dict(zip(trace.calls.stack[outside].tolist(), outside.tolist(), strict=True))
    return any(is_scaler(trace, call) for call in by_stack.values())


def _reductions(alignment: Alignment, is_scalar: Bools) -> Bools:
    """By row: scalars that a call made from larger tensors, as a loss is made."""
    is_output = alignment.slot_column("role") == Role.OUTPUT
    is_tensor = alignment.slot_column("kind") == ValueKind.TENSOR
    reduces = np.zeros(len(alignment.target_call), bool)
    reduces[alignment.node[is_tensor & ~is_output & ~is_scalar]] = True
    found: Bools = reduces[alignment.node] & is_output & is_tensor & is_scalar
    return found


def _is_clipped(trace: Trace) -> bool:
    """Whether the optimizer is handed gradients smaller than backward left them."""
    slots, kind = trace.slots, trace.calls.kind[trace.slots.call]
    squares = np.nan_to_num(slots.magnitude**2 * slots.size)
    taken = (kind == CallKind.UPDATE) & slots.by_form(lambda form: form.key.endswith(".grad"), bool)
    return bool(
        taken.any() and squares[taken].sum() < 0.98 * squares[kind == CallKind.GRADIENTS].sum()
    )
