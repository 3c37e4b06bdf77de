"""The largest error that each row may have without being a suspect, and the rule that set it.

Rules apply in the order in which they stand here. Each gives a bound for the rows that it speaks
of and NaN for the rest, and either sets, raises or lowers what came before.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.diagnose.dataflow import recent_ranked, same_value_in
from probeboard.analysis.diagnose.drift import step_noise
from probeboard.analysis.diagnose.isolation import layer_bounds, unseen_gain
from probeboard.analysis.diagnose.patterns import fits
from probeboard.analysis.diagnose.propagation import Propagation
from probeboard.analysis.diagnose.rows import COMPOUND, FLOAT32_NOISE, Rows, weight_names
from probeboard.analysis.diagnose.updates import Updates, measure_updates
from probeboard.analysis.measure import Evidence
from probeboard.core.operators import Family, Trait
from probeboard.trace import MAX, MIN, CallKind, Phase, Role, dtypes
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Objects, objects, take

UNBOUNDED = 1e12  # only NaN or Inf exceeds it
ALL_ERROR = 0.5  # an error about as large as the value is never rounding

# Healthy errors stay within these multiples of what is expected, in forward and in backward.
_MARGINS, _STATS_MARGINS = (2.5, 3.0), (2.0, 2.8)
_UNSEEN = 1.6  # times more, where the code that made the value is not known
_REDUCED = 4.0  # times more: a gradient summed over many places rests on a few unseen errors


@dataclass(frozen=True)
class Case:
    """All that a rule may look at."""

    rows: Rows
    errors: Propagation
    baseline: Floats | None  # a known-good run's error in each row; NaN where it has none
    tolerances: Floats  # the user's: NaN for none, and infinite to ignore a row
    unused_rules: dict[str, str]  # a warning for each of the user's that covers no row

    @cached_property
    def margin(self) -> Floats:
        rows, margins = self.rows, np.array([_MARGINS, _STATS_MARGINS])
        margin = margins[rows.stats_only.astype(int), rows.is_backward.astype(int)] * rows.slack
        margin[rows.stats_only & rows.is_reduced_gradient] *= _REDUCED
        is_result = rows.is_computed | rows.is_output & (rows.kind == CallKind.MODULE)
        is_known = is_result & ~np.isin(rows.family, COMPOUND)
        by_row: Floats = np.where(is_known, margin, _UNSEEN * margin)
        return by_row

    @cached_property
    def propagated(self) -> Floats:
        return _only(self.rows.is_float, self.margin * self.errors.local)

    @cached_property
    def updates(self) -> Updates:
        return measure_updates(self.rows)

    def at_level_of(self, row: int) -> Floats:
        """What the bounds would be if errors had stayed as they were at this row."""
        rows, errors, conditioning = self.rows, self.errors, self.errors.conditioning
        level = np.maximum(errors.level[row], np.maximum.accumulate(errors.rounding) / 2)
        bound = self.margin * conditioning.gain * conditioning.underflow * level
        return np.where(rows.is_discrete | (rows.measures.evidence == Evidence.CHECKSUM), 0, bound)


class Effect(Enum):
    SETS = auto()
    RAISES = auto()
    LOWERS = auto()


_Compute = Callable[[Case, Floats], Floats]  # is handed the bounds so far


class Rule(NamedTuple):
    name: str
    effect: Effect
    compute: _Compute


class Bounds(NamedTuple):
    value: Floats
    rule: Objects  # its name


RULES: list[Rule] = []


def apply_rules(case: Case) -> Bounds:
    value, number = np.zeros(len(case.rows)), np.zeros(len(case.rows), np.int8)
    for place, (_, effect, compute) in enumerate(RULES, 1):
        proposed = compute(case, value)
        if effect is Effect.SETS:
            taken = ~np.isnan(proposed)
        else:
            taken = proposed > value if effect is Effect.RAISES else proposed < value
        if taken.any():
            np.copyto(value, proposed, where=taken)
            number[taken] = place
    return Bounds(value, objects(["exact", *(one.name for one in RULES)])[number])


def _rule(effect: Effect) -> Callable[[_Compute], _Compute]:
    def register(compute: _Compute) -> _Compute:
        RULES.append(Rule(compute.__name__, effect, compute))
        return compute

    return register


def _only(rows: Bools, bound: Array | float) -> Floats:
    return np.where(rows, bound, np.nan)


_NOWHERE: Floats = np.array(np.nan)

# Floats. Whatever no rule speaks of, such as ids, labels and masks, must be exact.


@_rule(Effect.SETS)
def rounding(case: Case, _: Floats) -> Floats:
    """The call's own rounding, in its narrowest dtype."""
    errors = case.errors
    return _only((errors.incoming <= errors.own) & ~case.rows.is_tf32, case.propagated)


@_rule(Effect.SETS)
def tf32(case: Case, _: Floats) -> Floats:
    """TF32 and HF32 round the operands of a float32 product to 11 bits."""
    return _only((case.errors.incoming <= case.errors.own) & case.rows.is_tf32, case.propagated)


@_rule(Effect.SETS)
def inherited(case: Case, _: Floats) -> Floats:
    """The errors of the call's inputs, as far as it can enlarge them."""
    return _only(case.errors.incoming > case.errors.own, case.propagated)


# An operator can bring out an error that large exact elements hid in its input, but only so far.
_MOST_HIDDEN = {Family.COPY: 1.0, Family.SUM: 1.5, Family.SMOOTH: 2.0, Family.KINKED: 2.0}
_MOST_HIDDEN_ELSEWHERE = 16.0


@_rule(Effect.RAISES)
def recent_level(case: Case, _: Floats) -> Floats:
    """The error that the run has lately shown."""
    rows, errors = case.rows, case.errors
    hidden = np.array([_MOST_HIDDEN.get(one, _MOST_HIDDEN_ELSEWHERE) for one in Family])
    is_operator = rows.is_computed & (rows.kind == CallKind.OPERATOR)
    most = np.where(is_operator, hidden[rows.family] * errors.local, np.inf)
    return _only(rows.is_float, case.margin * np.minimum(errors.level, most))


APPROXIMATION = 1e-4  # MindSpore's tanh on a CPU is 3e-5 off in float32


@_rule(Effect.RAISES)
def approximation(case: Case, _: Floats) -> Floats:
    """Libraries compute tanh, exp and the like by polynomials of their own."""
    return _only(is_approximated(case.rows), APPROXIMATION * case.errors.conditioning.gain)


def is_approximated(rows: Rows) -> Bools:
    approximated: Bools = rows.node_has(Trait.APPROXIMATED)[rows.node] & rows.is_computed
    return approximated & rows.is_float


@_rule(Effect.RAISES)
def saturated(case: Case, _: Floats) -> Floats:
    """What is made from a value that is all error says nothing of the call. The outcomes tell."""
    errors = case.errors
    beyond_linear = _only(errors.local > ALL_ERROR, 3 * case.propagated)
    return np.where(case.rows.is_float & (errors.incoming > ALL_ERROR), UNBOUNDED, beyond_linear)


@_rule(Effect.RAISES)
def kink(case: Case, _: Floats) -> Floats:
    """Rounding moves a share of the elements across a ReLU's kink, and changes each wholly."""
    rows, errors = case.rows, case.errors
    is_seen = rows.is_backward & rows.is_computed
    at_kink = np.where(is_seen, errors.node_saved[rows.node], errors.incoming)
    crosses = rows.crosses_kink & rows.is_float & (at_kink > 0)
    return _only(crosses, 2 * np.sqrt(at_kink) + 1.5 / rows.breadth)


_MOST_ANGLE_ERROR = 0.03


@_rule(Effect.LOWERS)
def angle(case: Case, _: Floats) -> Floats:
    """An angle that is rounded by much has lost the position that it encodes."""
    rows = case.rows
    is_angle = rows.is_computed & (rows.family == Family.PERIODIC) & ~rows.is_backward
    return _only(is_angle, np.maximum(case.margin * case.errors.incoming, _MOST_ANGLE_ERROR))


_SIGNIFICANT = 0.1  # a value with less expected error is mostly what it should be


@_rule(Effect.LOWERS)
def all_zero(case: Case, _: Floats) -> Floats:
    """Rounding does not wipe out a whole value, unless that is itself little but rounding."""
    rows, errors = case.rows, case.errors
    is_zero = (rows.statistic(MAX)[0] == 0) & (rows.statistic(MIN)[0] == 0) & (rows.size > 1)
    return _only(is_zero & (errors.local < _SIGNIFICANT) & ~errors.choices.after_flip, 0.25)


_SEED_MARGIN = 4.0


@_rule(Effect.LOWERS)
def seed(case: Case, _: Floats) -> Floats:
    """Backward starts from a scalar that only the losses decide, and scales every gradient."""
    rows, errors = case.rows, case.errors
    is_scalar = errors.judged & rows.is_float & (rows.size == 1)
    has_spread = np.logical_or.accumulate(rows.is_backward & (rows.size > 1))
    of_losses = np.maximum.accumulate(errors.error * (is_scalar & ~rows.is_backward))
    is_seed = is_scalar & rows.is_backward & ~rows.is_output & ~has_spread
    return _only(is_seed, _SEED_MARGIN * (of_losses + errors.rounding))


@_rule(Effect.RAISES)
def optimizer(case: Case, _: Floats) -> Floats:
    """Its state comes from unrecorded steps, and it divides rounding by rounding."""
    rows = case.rows
    is_opaque = (rows.phase == Phase.OPTIMIZER) & (rows.kind == CallKind.OPERATOR)
    is_opaque &= case.errors.flow.clipped_gradient == ABSENT
    loosely = np.where(
        rows.is_output & (rows.axes > 1), 4 * np.sqrt(case.errors.expected), UNBOUNDED
    )
    return _only((is_opaque | rows.is_optimizer_state) & rows.is_float, loosely)


@_rule(Effect.RAISES)
def unseen_code(case: Case, _: Floats) -> Floats:
    """In isolation no earlier error leaves room for the many steps of code that is not recorded."""
    rows, errors = case.rows, case.errors
    if not rows.is_isolated_run:
        return _NOWHERE
    return np.minimum(
        case.margin * unseen_gain(rows, errors.judged) * errors.rounding, ALL_ERROR / 2
    )


@_rule(Effect.LOWERS)
def isolated(case: Case, _: Floats) -> Floats:
    """A layer that is given the golden values has a few roundings, and they are independent."""
    rows, errors = case.rows, case.errors
    if not rows.is_isolated_run:
        return _NOWHERE
    return layer_bounds(rows, errors.conditioning, errors.carried, errors.judged)


@_rule(Effect.RAISES)
def running_sum(case: Case, so_far: Floats) -> Floats:
    """Some kernels add up a bias's gradient in 16 bits. Only isolation is fine enough to see it."""
    rows = case.rows
    if not rows.is_isolated_run:
        return _NOWHERE
    arriving = rows.most_by_node(rows.size, rows.is_float & ~rows.is_output)
    arriving = np.where(arriving > 0, arriving, take(arriving, rows.node_parent, 0.0))
    terms = np.fmax(arriving[rows.node] / rows.size, 1)
    summed = so_far + case.margin * case.errors.own * np.sqrt(terms)
    return _only(rows.is_reduced_gradient & rows.is_float, summed)


# Integers, flags and checksums.


@_rule(Effect.RAISES)
def near_tie(case: Case, _: Floats) -> Floats:
    """Rounding decides a close choice either way, and then other tokens go to other places."""
    rows, errors, choices = case.rows, case.errors, case.errors.choices
    if not (choices.made | choices.flips).any():
        return _NOWHERE
    # Ties are as common as the error is large beside the spread of the values.
    flatness = rows.most_by_node(rows.flatness, rows.is_float & ~rows.is_output)[rows.node]
    tied = 4 * np.sqrt((errors.incoming + errors.rounding) * flatness) + 3 / np.sqrt(rows.size)
    chosen = np.where(choices.ranks, UNBOUNDED, tied)  # the ranked values are judged instead
    follows = choices.after_flip & (rows.is_discrete | _is_resized(rows))
    return np.where(choices.made, chosen, _only(follows, UNBOUNDED))


def _is_resized(rows: Rows) -> Bools:
    resized: Bools = rows.measures.other_shape & ~rows.stats_only
    return resized


@_rule(Effect.LOWERS)
def shape(case: Case, _: Floats) -> Floats:
    """No rounding changes how many elements a value has."""
    return _only(_is_resized(case.rows) & ~case.errors.choices.after_flip, 0.0)


@_rule(Effect.RAISES)
def number(case: Case, _: Floats) -> Floats:
    """A Python number that a call gives, as `item` does, is as exact as its tensor."""
    rows = case.rows
    return _only(~rows.is_tensor & rows.is_output, _MARGINS[0] * case.errors.expected)


@_rule(Effect.RAISES)
def other_indices(case: Case, _: Floats) -> Floats:
    """Other indices pick other values. The indices were judged where they were made."""
    rows = case.rows
    return _only(case.errors.node_has_other_indices[rows.node] & rows.is_output, UNBOUNDED)


@_rule(Effect.SETS)
def checksum(case: Case, _: Floats) -> Floats:
    """A checksum says only whether values differ, so one may differ only if an input's does."""
    rows = case.rows
    follows = rows.is_output & (case.errors.node_given[rows.node] > 0)
    return _only(rows.measures.evidence == Evidence.CHECKSUM, follows)


# Values that were seen before.

_SAME_VALUE = 2.0  # a view that reorders elements gets a fresh estimate from its sketch


@_rule(Effect.LOWERS)
def stored_gradient(case: Case, _: Floats) -> Floats:
    """A gradient that one operator computed whole has that error still when the weight gets it."""
    rows, errors = case.rows, case.errors
    seen = errors.judged & rows.is_backward & rows.is_output & rows.is_float
    seen &= (rows.measures.evidence >= Evidence.SKETCH) & (rows.breadth > 2)
    if not (stored := seen & (rows.kind == CallKind.GRADIENTS)).any():
        return _NOWHERE
    source = same_value_in(rows.golden, stored, seen & (rows.kind == CallKind.OPERATOR))
    own = errors.rounding * errors.conditioning.underflow
    return _SAME_VALUE * (take(rows.error, source, np.nan) + own)


@_rule(Effect.RAISES)
def same_value(case: Case, _: Floats) -> Floats:
    """A value that an earlier row holds too was judged there."""
    before = take(case.rows.error, case.errors.flow.origin, 0.0)
    again = np.where(before > ALL_ERROR, UNBOUNDED, _SAME_VALUE * before)
    return _only(case.errors.is_repeat, again)


# Weights and buffers.

_CAST_MARGIN, _STATS_CAST_MARGIN = 1.5, 2.5  # a statistic is itself rounded


@_rule(Effect.SETS)
def cast(case: Case, _: Floats) -> Floats:
    """A weight may have been rounded once, to the narrower of its two dtypes."""
    rows = case.rows
    # An operator may be handed a widened copy, so the module's own record sets the precision.
    owner = take(rows.target.row_of_slot, rows.parameter_slot, ABSENT)
    is_declared = rows.by_parameter(lambda form: form.role is Role.PARAMETER)
    stored = np.where(is_declared, np.maximum(rows.roundoff[owner], rows.roundoff), rows.precision)
    bound = np.where(rows.stats_only, _STATS_CAST_MARGIN, _CAST_MARGIN) * stored
    bound = np.maximum(bound * case.errors.conditioning.underflow, FLOAT32_NOISE)
    same_dtype = np.equal(*rows.alignment.slot_columns("roundoff", 0.0))
    needs_none = (same_dtype & (rows.measures.evidence >= Evidence.SKETCH))[owner] & is_declared
    bound[needs_none & ~case.errors.drift.updated] = FLOAT32_NOISE
    return _only(rows.is_parameter, bound * rows.is_float)


@_rule(Effect.SETS)
def quantized(case: Case, _: Floats) -> Floats:
    """A quantized weight is off by up to half a step of its own grid, and typically by 0.29."""
    rows = case.rows
    on_grid = np.logical_or(
        *rows.alignment.form_columns(lambda form: bool(form.quantization), False)
    )
    return _only(rows.is_parameter & on_grid.astype(bool), rows.roundoff * np.fmin(rows.slack, 1.5))


_ABOVE_PEERS = 12.0


@_rule(Effect.RAISES)
def drift(case: Case, so_far: Floats) -> Floats:
    """Trained weights part together, and one that runs far ahead of the others is a fault."""
    rows, updated = case.rows, case.errors.drift.updated
    peers = rows.learns & rows.comparable & rows.is_float
    if not (updated.any() and peers.any()):
        return _NOWHERE
    error, magnitude = rows.error, rows.magnitude
    one_step = step_noise(rows.precision[-1])
    # Adam's first step takes only signs, so even 16-bit gradients leave most weights equal.
    if not np.median(rows.measures.differs[peers]) and rows.precision[-1] < FLOAT32_NOISE:
        one_step = 5 * FLOAT32_NOISE
    # A step of a given size is a larger share of a small weight, such as an embedding.
    smallness = np.fmax(np.median(magnitude[peers]) / magnitude, 1)
    # Adam moves every weight by like amounts, and SGD each by as much as its gradient.
    with_peers = np.zeros(len(rows))
    for unit in (magnitude, np.ones(len(rows)), _gradient_magnitude(rows)):
        if (known := peers & (unit > 0)).any():
            usual = np.quantile((error * magnitude / unit)[known], 0.6)
            with_peers = np.fmax(with_peers, _ABOVE_PEERS * usual * unit / magnitude)
    bound = np.maximum(with_peers, one_step * smallness) + so_far
    # A bias starts at zero, and is then all update.
    bound = np.where(rows.is_bias, bound, np.minimum(bound, ALL_ERROR))
    return _only(updated & _may_be_weight(case) & rows.is_float, bound)


def _gradient_magnitude(rows: Rows) -> Floats:
    """By row, for a weight that its module declares; zero elsewhere."""
    left = (rows.kind == CallKind.GRADIENTS) & rows.paired
    by_name = dict(zip(rows.target.weight_names(left), rows.magnitude[left].tolist(), strict=True))
    trace, by_slot = rows.target.trace, np.zeros(len(rows.target.trace.slots))
    declared = np.flatnonzero(trace.slots.role == Role.PARAMETER)
    by_slot[declared] = [by_name.get(name, 0.0) for name in weight_names(trace, declared)]
    return take(by_slot, rows.parameter_slot, 0.0)


def _may_be_weight(case: Case) -> Bools:
    """Code may use the weights of a module that it never calls, and so never declares."""
    rows = case.rows
    undeclared = rows.by_form(lambda form: bool(form.requires_grad), bool) & ~rows.is_output
    undeclared &= (rows.kind == CallKind.OPERATOR) & (case.errors.flow.origin == ABSENT)
    may_be: Bools = rows.is_parameter | undeclared & (rows.target.producer == ABSENT)
    return may_be


_BIAS_DRIFT = 0.02  # of the layer's result


@_rule(Effect.RAISES)
def bias_drift(case: Case, _: Floats) -> Floats:
    """Adam turns a gradient that is only rounding, as a key bias's is, into whole steps."""
    rows, drift = case.rows, case.errors.drift
    if not drift.updated.any():
        return _NOWHERE
    is_bias = rows.is_bias | _may_be_weight(case) & ~rows.is_parameter & (rows.axes <= 1)
    # With every matrix equal to the bit, the runs were given the same rounding.
    is_bias &= drift.updated & (rows.stats_only | (drift.median > 0) | (not drift.is_trained))
    result = rows.most_by_node(rows.magnitude, rows.is_output & rows.is_float)[rows.node]
    return _only(is_bias & rows.is_float, _BIAS_DRIFT * result / rows.magnitude)


@_rule(Effect.RAISES)
def update(case: Case, _: Floats) -> Floats:
    """An updated weight has the error that it had, and that of its update."""
    rows, updates = case.rows, case.updates
    bound = np.full(len(rows), np.nan)
    moved = updates.bound * updates.step + rows.error[updates.before] * rows.norm[updates.before]
    bound[updates.after] = moved / rows.norm[updates.after]
    return bound


_BUFFER_MARGIN = 5.0


@_rule(Effect.RAISES)
def buffer(case: Case, so_far: Floats) -> Floats:
    """The model itself may write a buffer, from values that are only as exact as its input."""
    rows = case.rows
    written = (
        rows.is_running_statistic | rows.is_parameter & ~rows.learns & case.errors.drift.updated
    )
    if rows.is_checkpoint or not written.any():
        return _NOWHERE
    data = rows.most_by_node(rows.magnitude, rows.is_float & ~rows.is_parameter & ~rows.is_output)
    smallness = np.where(rows.is_running_statistic, np.fmax(data[rows.node] / rows.magnitude, 1), 1)
    level = np.maximum(case.errors.hidden_level, np.minimum(so_far, 2 * rows.roundoff))
    return _only(written & rows.is_float, _BUFFER_MARGIN * level * smallness)


@_rule(Effect.SETS)
def saved_in_16_bits(case: Case, _: Floats) -> Floats:
    """One checkpoint was rounded to 16 bits, and perhaps widened again."""
    rows = case.rows
    if not rows.is_checkpoint:
        return _NOWHERE
    stored = _passed_through(rows)
    return _only((stored > 0) & (rows.measures.error <= stored), 2.0**-8)


def _passed_through(rows: Rows) -> Floats:
    """The roundoff of a 16-bit dtype that holds one side's extremes and not the other's; or 0."""
    sides = [side[:, [MAX, MIN]] for side in rows.alignment.slot_columns("statistics", np.nan)]
    found = np.zeros(len(rows))
    for roundoff in (dtypes.float_format(name).roundoff for name in ("float16", "bfloat16")):
        target, golden = (np.asarray(fits(side, roundoff).all(axis=1)) for side in sides)
        found[target != golden] = roundoff
    return found


_BUILT_UP, _MOST_BUILT_UP = 8.0, 24.0  # roundings, over the depth of a model


@_rule(Effect.RAISES)
def unordered(case: Case, _: Floats) -> Floats:
    """Plain files do not say what made them, so each is held to what a model usually builds up."""
    rows = case.rows
    files = rows.is_float & rows.comparable
    if rows.is_ordered or not files.any():
        return _NOWHERE
    # NumPy has no bfloat16, so such values are widened to be saved.
    is_close = rows.error < _MOST_BUILT_UP * (widened := _passed_through(rows))
    roundoff = max(rows.roundoff.max(), (widened * is_close)[files].max(), 2 * FLOAT32_NOISE)
    usual = 4 * float(np.median(rows.error[files])) if files.sum() > 2 else 0.0
    return _only(files, np.clip(usual, _BUILT_UP * roundoff, _MOST_BUILT_UP * roundoff))


# What the user supplies.

_BASELINE_MARGIN, _STATS_BASELINE_MARGIN = 1.7, 2.5
_BROAD = 4.0  # the error of fewer elements than its square varies too much from run to run


@_rule(Effect.SETS)
def baseline(case: Case, so_far: Floats) -> Floats:
    """About twice the error that a known-good run has in the same value."""
    rows, errors = case.rows, case.errors
    if case.baseline is None:
        return _NOWHERE
    known = np.isfinite(case.baseline) & errors.judged & rows.is_tensor
    healthy = np.where(known, case.baseline, 0.0)
    lately = recent_ranked(healthy, known & rows.is_output & rows.is_float, 64, 4)
    healthy = np.where(rows.stats_only & rows.is_float, np.maximum(healthy, lately), healthy)
    floor = errors.rounding * np.where(rows.stats_only, 1, (healthy == 0) / 2)
    margin = np.where(rows.stats_only, _STATS_BASELINE_MARGIN, _BASELINE_MARGIN) * rows.slack
    floor = np.maximum(floor, FLOAT32_NOISE) * rows.is_float
    measured = margin * np.maximum(healthy, floor) * known

    tightens = known & rows.is_float & (rows.breadth >= _BROAD) & ~rows.crosses_kink
    tightens &= ~rows.is_parameter & ~errors.is_repeat & ~errors.choices.after_flip
    # Past the first excess, errors are inherited, and the baseline knows nothing of that.
    beyond = errors.error > np.where(tightens, measured, np.maximum(measured, so_far))
    tightens &= np.cumsum(beyond) - beyond == 0
    return _only(tightens | (measured > so_far), measured)


@_rule(Effect.SETS)
def rules_file(case: Case, _: Floats) -> Floats:
    """The user's own tolerance."""
    return case.tolerances
