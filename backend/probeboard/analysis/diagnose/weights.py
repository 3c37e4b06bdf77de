"""How far weights and buffers may be apart: by a cast at first, and then by healthy drift."""

import math
import re

import numpy as np

from probeboard.analysis.align.alignment import invert
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.narrowing import fits
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE, Noise
from probeboard.analysis.measure import Evidence
from probeboard.trace import MAX, MIN, CallKind, Phase, Role, dtypes
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, take

_CAST_MARGIN, _BLIND_CAST_MARGIN = 1.5, 2.5  # a statistic is itself rounded
_BUFFER_MARGIN = 5.0
_ABOVE_PEERS = 12.0
_UNDERSTATED, _MOST_HIDDEN_DRIFT = 3.0, 0.04
# Adam turns a gradient that is only rounding error, as a key bias's is, into whole steps.
_BIAS_STEP = 5e-3
_STEP_SIZE = 0.1  # the most by which a healthy step moves a weight, relative to it
_IS_BIAS = re.compile("bias|beta|(running|moving)_mean")
_IS_RUNNING = re.compile("running_|moving_")


def drift_of(facts: Facts) -> float:
    """The error of the median matrix, once any has been updated. A bias may be all update."""
    if not _updates(facts).any():
        return 0.0
    errors = facts.error[_learnt(facts) & (_updates(facts) > 0) & (facts.axes > 1)]
    return float(np.median(errors)) if len(errors) else 0.0


def hidden_drift(facts: Facts) -> float:
    """The element-wise drift that statistics may not show."""
    steps = _updates(facts)[:1].sum()
    by_steps = steps * step_noise(facts.roundoff.max(initial=0.0)) / 4
    return max(_UNDERSTATED * drift_of(facts), min(by_steps, _MOST_HIDDEN_DRIFT))


def step_noise(gradient_error: float, step_size: float = 0.0) -> float:
    """How far one step can part healthy weights. Adam follows the signs of the gradients."""
    return max(_STEP_SIZE, 3 * step_size) * math.sqrt(max(gradient_error, FLOAT32_NOISE))


def with_weights(facts: Facts, noise: Noise, bounds: Floats) -> Floats:
    """`bounds`, with those of the weights filled in."""
    rows = np.flatnonzero(facts.is_parameter)
    slots, slot = facts.alignment.target.slots, facts.parameter_slot[rows]
    # An operator may be handed a widened copy, so the module's own record sets the precision.
    owner = invert(facts.alignment.target_slot, len(slots))[slot]
    is_declared = slots.role[slot] == Role.PARAMETER
    precision = np.maximum.accumulate(facts.roundoff)
    stored = np.where(
        is_declared, np.maximum(facts.roundoff[owner], facts.roundoff[rows]), precision[rows]
    )
    cast = np.where(facts.is_blind[rows], _BLIND_CAST_MARGIN, _CAST_MARGIN) * stored
    cast = np.maximum(cast * noise.conditioning.underflow[rows], FLOAT32_NOISE)
    updates, magnitude = _updates(facts)[rows], facts.magnitude[rows]
    bound = np.where(
        _needs_no_cast(facts)[owner] & is_declared & (updates == 0), FLOAT32_NOISE, cast
    )

    if updates.any():
        is_bias = slots.by_form(lambda form: bool(_IS_BIAS.search(form.key)), bool)[slot]
        is_bias |= ~is_declared & (facts.axes[rows] <= 1)
        drift = _drift_bound(facts, rows, updates * step_noise(precision[-1]))
        # In a narrow dtype any one element may do so, and an extreme is one element.
        is_extreme = facts.is_blind[rows] & (precision[-1] > FLOAT32_NOISE)
        steps = np.where(is_bias, _BIAS_STEP, is_extreme * _BIAS_STEP / 4)
        drift = np.fmax(drift, updates * steps / magnitude)
        bound = np.where(updates > 0, cast * np.sqrt(1 + updates) + drift, bound)

    # The model itself may write a buffer, from values that are only as exact as its input.
    is_running = slots.by_form(lambda form: bool(_IS_RUNNING.search(form.key)), bool)[slot]
    data = facts.most_by_node(
        facts.magnitude, facts.is_float & ~facts.is_parameter & ~facts.is_output
    )
    smallness = np.where(is_running, np.fmax(data[facts.node[rows]] / magnitude, 1), 1)
    written = _BUFFER_MARGIN * np.maximum(noise.blind_level[rows], cast) * smallness
    is_buffer = is_running | ~facts.learns[rows] & (updates > 0)
    bound = np.where(is_buffer & (not facts.is_checkpoint), np.maximum(bound, written), bound)
    bounds = np.maximum(bounds, _undeclared_drift(facts))
    bounds[rows] = np.where(facts.is_discrete[rows], 0, bound)
    return np.where(saved_narrower(facts), dtypes.float_format("bfloat16").roundoff, bounds)


def with_other_bits(facts: Facts) -> Bools:
    """Before any update, a weight of the same dtype has no excuse for a single element."""
    measures = facts.measures
    differ = measures.other_checksum.copy()
    for row, metrics in measures.metrics.items():
        differ[row] = metrics.max_relative > 4 * facts.roundoff[row]
    if not differ.any():
        return differ
    ours, theirs = facts.alignment.slot_columns("dtype", None)
    # A widened copy has the same dtype on both sides though the weights do not.
    stored = take(facts.alignment.target.slots.dtype, facts.parameter_slot, None)
    is_running = facts.by_form(lambda form: bool(_IS_RUNNING.search(form.key)), bool)
    owner = take(
        invert(facts.alignment.target_slot, len(facts.alignment.target.slots)),
        facts.parameter_slot,
        ABSENT,
    )
    differ &= (
        facts.is_parameter & (ours == theirs) & (stored == ours) & ~take(is_running, owner, False)
    )
    without_excuse: Bools = differ & (_updates(facts) == 0) & ~saved_narrower(facts)
    return without_excuse


def saved_narrower(facts: Facts) -> Bools:
    """Weights of a checkpoint that one side rounded to 16 bits, and perhaps widened again."""
    rounded = np.zeros(len(facts.node), bool)
    if facts.is_checkpoint:
        ours, theirs = (
            side[:, [MAX, MIN]] for side in facts.alignment.slot_columns("statistics", np.nan)
        )
        for roundoff in (dtypes.float_format(name).roundoff for name in ("float16", "bfloat16")):
            one_fits = fits(ours, roundoff).all(axis=1) != fits(theirs, roundoff).all(axis=1)
            rounded |= one_fits & (facts.measures.error <= roundoff)
    return rounded


def _undeclared_drift(facts: Facts) -> Floats | float:
    """Code may use the weights of a module that it never calls, and so never declares."""
    if not (updates := _updates(facts)).any():
        return 0.0
    may_be = facts.by_form(lambda form: bool(form.requires_grad), bool) & ~facts.is_output
    may_be &= (facts.kind == CallKind.OPERATOR) & (facts.origin == ABSENT)
    as_bias = np.nan_to_num(updates * _BIAS_STEP / facts.magnitude) * (facts.axes <= 1)
    return np.where(may_be, np.maximum(as_bias, _ABOVE_PEERS * drift_of(facts)), 0.0)


def _drift_bound(facts: Facts, rows: Ints, at_least: Floats) -> Floats:
    """Weights drift together, by like amounts or by like shares. One that runs ahead is a fault."""
    peers = rows[_learnt(facts)[rows] & facts.is_float[rows]]
    if not len(peers):
        return at_least
    # Adam's first step takes only signs, so even 16-bit gradients leave most weights equal.
    if not np.median(facts.measures.differs[peers]) and facts.roundoff.max() < FLOAT32_NOISE:
        at_least = np.minimum(at_least, 5 * FLOAT32_NOISE)  # most are equal to the bit
    error, magnitude = facts.error, facts.magnitude
    # A step of a given size is a larger share of a small weight, such as an embedding.
    smallness = np.fmax(np.median(magnitude[peers]) / magnitude[rows], 1)
    at_least = np.maximum(at_least, np.minimum(at_least * smallness, 0.5))
    share, amount = (np.quantile(one[peers], 0.6) for one in (error, error * magnitude))
    return np.maximum(_ABOVE_PEERS * np.fmax(share, amount / magnitude[rows]), at_least)


def _needs_no_cast(facts: Facts) -> Bools:
    same: Bools = np.equal(*facts.alignment.slot_columns("roundoff", 0.0))
    return same & (facts.measures.evidence >= Evidence.SKETCH)


def _learnt(facts: Facts) -> Bools:
    learnt: Bools = facts.learns & facts.comparable
    return learnt


def _updates(facts: Facts) -> Floats:
    """How many optimizer steps came before each row, if each earlier step had one."""
    if facts.is_checkpoint:
        return np.zeros(len(facts.node))
    within = np.maximum.accumulate(facts.phase == Phase.OPTIMIZER)
    updates: Floats = max(facts.alignment.target.step, facts.alignment.golden.step) + within * 1.0
    return updates
