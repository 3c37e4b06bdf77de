"""The tests of a row: its error, its bias, its worst part, and its call's arguments."""

import math
from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from probeboard.analysis.diagnose.bounds import ALL_ERROR, UNBOUNDED, Bounds, Case
from probeboard.analysis.diagnose.dataflow import recent_largest
from probeboard.analysis.diagnose.origins import of_shared_weights
from probeboard.analysis.diagnose.patterns import load_pair
from probeboard.analysis.diagnose.propagation import Propagation
from probeboard.analysis.diagnose.rows import FLOAT32_NOISE, SETTING_PREFIX, TF32_ROUNDOFF, Rows
from probeboard.analysis.measure import Evidence
from probeboard.analysis.measure.parts import worst_parts
from probeboard.analysis.measure.statistics import summation_error
from probeboard.core.operators import Family, Trait, plain_name
from probeboard.trace import MAX, MEAN, NORM, CallKind, Count, Phase, ValueKind, dtypes
from probeboard.trace.arrays import ABSENT, Bools, Floats, take


class Sign(Enum):
    ERROR = auto()  # the values are too far apart
    GROWTH = auto()  # they are close, but too large or too small throughout
    SHIFT = auto()  # or too high or too low
    PART = auto()  # one row, column or element is far off
    TOKENS = auto()  # some tokens are
    ARGUMENT = auto()  # an argument changed, with no effect beyond the tolerance
    SETTING = auto()  # one of an optimizer's did, which shows only in later steps
    UPDATE = auto()  # an optimizer moved a weight by another amount
    ALONE = auto()  # only one run has the value
    GRAPH = auto()  # autograd tracks the value in one run only


class Alarm(NamedTuple):
    row: int
    sign: Sign
    error: float = 1.0
    bound: float = 0.0
    rule: str | None = None  # that set the bound
    cause: int = ABSENT  # an earlier row, where the fault lies though nothing shows there
    part: tuple[str, tuple[int, ...]] | None = None  # such as ("row", (7,))

    @property
    def spreads(self) -> bool:
        """Whether later values are expected to differ for its sake."""
        return self.sign is not Sign.ARGUMENT

    @property
    def excess(self) -> float:
        return abs(self.error) / self.bound if self.bound else math.inf


def error_alarms(errors: Propagation, bounds: Bounds) -> Iterator[Alarm]:
    rows, error = errors.rows, errors.rows.measures.error
    tested = errors.judged & ~rows.is_argument & (rows.is_tensor | rows.is_computed)
    # An update is judged as a step. The weight that it starts from was judged where it was used.
    is_gradient = ~rows.is_parameter & ~rows.is_output & ~rows.is_optimizer_state
    tested &= (rows.kind != CallKind.UPDATE) | is_gradient | np.isinf(error)
    beyond = (error > bounds.value) & ((bounds.value < UNBOUNDED) | np.isinf(error))
    beyond |= _with_other_bits(errors) & (bounds.rule == "cast")
    beyond |= rows.measures.other_shape & rows.stands_alone & (bounds.value < np.inf)
    for row in np.flatnonzero(tested & beyond).tolist():
        yield Alarm(row, Sign.ERROR, float(error[row]), float(bounds.value[row]), bounds.rule[row])


def _with_other_bits(errors: Propagation) -> Bools:
    """Before any update, a weight of the same dtype has no excuse for a single element."""
    rows = errors.rows
    differ = rows.measures.other_checksum.copy()
    for row, metrics in rows.measures.metrics.items():
        differ[row] = metrics.max_relative > 4 * rows.roundoff[row]
    if not differ.any():
        return differ
    target, golden = rows.alignment.slot_columns("dtype", None)
    # A widened copy has the same dtype on both sides though the weights do not.
    stored = take(rows.target.trace.slots.dtype, rows.parameter_slot, None)
    differ &= rows.is_parameter & (target == golden) & (stored == target)
    without_excuse: Bools = differ & ~rows.is_running_statistic & ~errors.drift.updated
    return without_excuse


_SIGMAS, _STATS_SIGMAS, _IN_BACKWARD = 4.0, 3.0, 1.5
_INHERITED_BIAS = 2.0  # two factors add their biases


def bias_alarms(errors: Propagation, bounds: Bounds) -> Iterator[Alarm]:
    """Errors that are small but one-sided.

    Rounding errors point every way, so over many elements they leave the norm and the mean almost
    unchanged. Both are recorded exactly, which makes this test finer than the bound on the error.
    """
    rows = errors.rows
    usable = errors.judged & rows.is_float & ~rows.alignment.slot_column("masked")
    growth = np.divide(*rows.statistic(NORM)) - 1
    shift = np.subtract(*rows.statistic(MEAN)) / rows.magnitude
    growth, shift = (np.where(usable & np.isfinite(one), one, 0.0) for one in (growth, shift))

    # msprobe takes statistics in the tensor's own dtype, and a long sum loses bits too.
    is_exact = all(len(run.trace.slots.sketches) for run in rows.runs)
    summing = summation_error(rows.size) * (not is_exact) + 2 * FLOAT32_NOISE
    common = rows.roundoff * (not is_exact) + sum(r.trace.statistics_roundoff for r in rows.runs)
    # Values that are much alike are all rounded the same way, and truncation always shrinks.
    off_centre = np.sqrt(1 - 1 / rows.flatness**2)
    common += errors.rounding * errors.conditioning.underflow * (off_centre**2 + 1 / rows.breadth)
    common += TF32_ROUNDOFF * rows.is_tf32 + bounds.value * (bounds.rule == "approximation")

    by_chance, breadth = _bias_by_chance(errors, off_centre)
    shifted = _inherited_bias(errors, np.abs(shift), usable)
    grown = np.maximum(shifted, _inherited_bias(errors, np.abs(growth), usable))
    # A common factor moves the mean only as far as the mean is from zero.
    as_factor = np.minimum(off_centre + 1 / breadth, 1) * (grown - shifted + common)

    tested = usable & rows.is_output & ~errors.is_repeat & ~errors.choices.after_flip
    tested &= (rows.family != Family.MOVE) & (rows.phase != Phase.OPTIMIZER)
    tested &= bounds.value < UNBOUNDED
    # A bias may have arrived with a gradient that has no counterpart.
    unmatched = rows.is_backward & rows.is_tensor & ~rows.is_output & ~rows.paired
    tested &= ~rows.any_by_node(unmatched)[rows.node]
    # Statistics hide how far weights drift, and the few terms that decide a bias's gradient.
    tested &= ~(rows.stats_only & (errors.drift.is_trained | rows.is_backward & (rows.axes <= 1)))
    for sign, change, bound in (
        (Sign.GROWTH, growth, grown + by_chance + common + summing),
        (Sign.SHIFT, shift, shifted + by_chance + as_factor + summing),
    ):
        for row in np.flatnonzero(tested & (np.abs(change) > bound)).tolist():
            yield Alarm(row, sign, float(change[row]), float(bound[row]), "one_sided")


def handover_alarms(errors: Propagation) -> Iterator[Alarm]:
    """Values that one run hands on untouched, and the other makes larger or smaller on the way.

    Both places then hold one value, so whatever error it had cannot excuse the change.
    """
    rows = errors.rows
    usable = errors.judged & rows.is_float & (rows.measures.evidence >= Evidence.SKETCH)
    usable &= (rows.phase == Phase.FORWARD) & ~rows.is_parameter & ~errors.choices.after_flip
    usable &= ~rows.alignment.slot_column("masked")
    apart = np.flatnonzero(usable & ~rows.is_computed & errors.flow.is_rewired)
    norms = rows.statistic(NORM)
    growth = np.divide(*norms) - 1
    for run, norm in zip(rows.runs, norms, strict=True):
        made = run.producer[apart]
        is_untouched = take(usable, made, False) & (norm[made] == norm[apart])
        bounds = np.abs(growth[made]) + errors.error[made] + 2 * errors.rounding[apart]
        beyond = is_untouched & (np.abs(growth[apart]) > bounds)
        for row, bound in zip(apart[beyond].tolist(), bounds[beyond].tolist(), strict=True):
            yield Alarm(row, Sign.GROWTH, float(growth[row]), bound, "one_sided")


def _bias_by_chance(errors: Propagation, off_centre: Floats) -> tuple[Floats, Floats]:
    """The bias that errors of the expected size leave, and over how many they average out."""
    rows, conditioning = errors.rows, errors.conditioning
    # The rows of a result share the errors of a weight, so only those in a row average out.
    width = rows.by_form(lambda form: max((1, *form.shape)), np.float64)
    breadth = np.minimum(rows.breadth, np.sqrt(width))
    # Where a weight's rows point one way, an input's error moves a whole row of the result.
    of_weight = rows.most_by_node(off_centre, rows.is_parameter & (rows.axes > 1))[rows.node]
    in_step = np.maximum(off_centre, of_weight) * (rows.family == Family.CONTRACTION)
    unaveraged = np.hypot(1 / breadth, in_step * np.sqrt(width / rows.size))
    sigmas = np.where(rows.stats_only, _STATS_SIGMAS, _SIGMAS)
    sigmas *= np.where(rows.is_backward, _IN_BACKWARD, 1)
    expected = errors.expected if rows.is_ordered else np.maximum(errors.expected, errors.own * 4)
    by_chance = sigmas * np.maximum(expected, errors.error) * unaveraged + 2 * expected**2
    # Where every token points that way too, nothing averages out at all.
    return by_chance + 2 * conditioning.coherence * errors.local, breadth


def _inherited_bias(errors: Propagation, size: Floats, usable: Bools) -> Floats:
    """From the largest bias in what each value was made from."""
    rows = errors.rows
    given = rows.most_by_node(size, usable & ~rows.is_output)
    saved = take(rows.most_by_node(size, usable), rows.node_forward, 0.0)
    inherited = np.maximum(given, saved)[rows.node]
    # A bias's gradient, however noisy, is not what later calls are made from.
    flows_on = usable & rows.is_output & (rows.kind != CallKind.GRADIENTS)
    flows_on &= ~(rows.is_reduced_gradient & (rows.axes <= 1))
    lately = recent_largest(size, flows_on, window=8) * rows.is_ordered
    largest = np.where(rows.is_computed, inherited, np.maximum(inherited, lately))
    bias: Floats = _INHERITED_BIAS * errors.conditioning.gain * largest
    return bias


# Times the whole tensor's tolerance. A healthy token's error can be eight times the median's.
_WORST_ROW, _WORST_ROW_AT_LEAST, _WORST_ELEMENT = 30.0, 8.0, 100.0


def part_alarms(errors: Propagation, bounds: Bounds, before: int) -> Iterator[Alarm]:
    """The first tensor, before the row `before`, with a dead row or a wild element.

    Reading a tensor again is slow, so only those whose largest difference allows it are read.
    """
    rows = errors.rows
    if not rows.measures.metrics:
        return
    tested = errors.judged & rows.is_float & ~errors.is_repeat & (errors.error <= bounds.value)
    tested &= ~rows.alignment.slot_column("masked") & (rows.phase != Phase.OPTIMIZER)
    tested &= ~(rows.is_parameter & errors.drift.updated)
    # A flipped choice or a crossed kink changes a few rows wholly, and all that is made from them.
    tested &= ~(errors.choices.after_flip | np.maximum.accumulate(rows.crosses_kink))
    zeros = [take(run.trace.slots.counts[:, Count.ZERO], run.slot, 0) for run in rows.runs]
    for row, metrics in rows.measures.metrics.items():
        bound, magnitude = float(bounds.value[row]), float(rows.magnitude[row])
        # Small rows of a gradient are exponentials of logits, whose errors are large.
        least = 0.9 if rows.is_backward[row] else ALL_ERROR
        of_row = min(_WORST_ROW * bound, max(least, _WORST_ROW_AT_LEAST * bound))
        may_be = metrics.max_absolute > of_row * magnitude / 2 or zeros[0][row] > zeros[1][row] + 7
        if not (row < before and tested[row] and may_be and (pair := load_pair(rows, row))):
            continue
        target, golden = pair[0].reshape(pair[1].shape), pair[1]
        parts = worst_parts(target, golden, float(rows.measures.scale[row]), magnitude)
        limits = of_row, of_row, _WORST_ELEMENT * bound
        for name, part, limit in zip(parts._fields, parts, limits, strict=True):
            if part.error > limit:
                yield Alarm(
                    row, Sign.PART, part.error, limit, "worst_part", part=(name, part.place)
                )
                return


# Code asks its dtype for these, so they change with it: the epsilon, the largest, the least normal.
_DTYPE_LIMITS = [
    limit
    for one in dtypes.FLOAT_FORMATS.values()
    if one.roundoff < 0.01
    for limit in (2 * one.roundoff, one.largest, one.smallest / one.roundoff / 2)
]
_UPDATE_SWITCHES = frozenset({"amsgrad", "centered", "maximize", "nesterov"})
_HISTORY = ("state", "state.step")  # whether an optimizer has any, and of how many steps
_WRITTEN_DIGITS = 6  # a number with more was computed


def changed_arguments(errors: Propagation) -> Bools:
    """The arguments and settings whose change is the user's doing, and could matter."""
    rows = errors.rows
    changed = errors.judged & rows.is_argument & (rows.error > FLOAT32_NOISE)
    for row in np.flatnonzero(changed).tolist():
        target, golden = (run.value(row) for run in rows.runs)
        if isinstance(target, float) and isinstance(golden, float):
            is_measured = is_computed_number(target) and is_computed_number(golden)
            is_measured &= rows.error[row] < 4 * errors.hidden_level[row] or _was_made(rows, row)
            changed[row] = not (is_measured or _follow_the_dtype(target, golden))
        elif rows.key(row) == f"{SETTING_PREFIX}training":
            changed[row] = _heeds_training(rows, int(rows.node[row]))
    return changed


def _heeds_training(rows: Rows, node: int) -> bool:
    """Whether a module drops values or keeps running statistics, or is a leaf that may."""
    own = rows.of_node(node)
    if rows.node_family[node] == Family.RANDOM or rows.is_running_statistic[own].any():
        return True
    if rows.node_family[node] == Family.UNKNOWN and not rows.node_holds[node]:
        return True
    rates = (rows.run_with(row).value(row) for row in own if "drop" in rows.key(row))
    return any(isinstance(rate, float) and rate > 0 for rate in rates)


def argument_alarms(errors: Propagation, changed: Bools) -> Iterator[Alarm]:
    """A changed factor or mode is a fault even where rounding hides its effect.

    Integers and most switches are not: many spell one thing in two ways, or come from data.
    """
    rows = errors.rows
    passes_input_on = rows.any_by_node(rows.is_output & (errors.flow.origin != ABSENT))
    # A summed loss that is then divided pairs with a mean only after that, and is judged there.
    results = rows.is_output & rows.is_tensor & (rows.kind == CallKind.OPERATOR)
    is_judged_later = rows.any_by_node(results) & ~rows.any_by_node(results & rows.paired)
    for row in np.flatnonzero(changed & ~is_judged_later[rows.node]).tolist():
        node, key, values = rows.node[row], rows.key(row), [run.value(row) for run in rows.runs]
        if rows.family[row] == Family.RANDOM and passes_input_on[node]:
            continue  # a dropout that is switched off
        if key.startswith(SETTING_PREFIX) and rows.node_holds[node]:
            continue  # if it matters, it is an argument of some call within
        is_factor = any(isinstance(value, float) for value in values)
        is_mode = all(isinstance(value, str) for value in values)
        is_mode &= rows.kind[row] == CallKind.OPERATOR
        is_switch = rows.kind[row] == CallKind.UPDATE and key in _UPDATE_SWITCHES
        if is_factor or is_mode or is_switch:
            yield Alarm(row, Sign.SETTING if rows.phase[row] == Phase.OPTIMIZER else Sign.ARGUMENT)


def activation_alarms(rows: Rows) -> Iterator[Alarm]:
    """So is another activation, where that is all that a module does differently."""
    parent = rows.node_parent
    alone = ~rows.node_paired & (rows.node_phase == Phase.FORWARD) & (parent != ABSENT)
    if not alone.any():
        return
    swaps = alone & (np.bincount(parent[alone], minlength=rows.nodes)[parent] == 2)
    swaps &= (rows.node_kind == CallKind.OPERATOR) & rows.node_has(Trait.ACTIVATION)
    in_golden = {
        parent[node]: plain_name(rows.golden.operator(node))
        for node in np.flatnonzero(swaps & (rows.target.call == ABSENT)).tolist()
    }
    for node in np.flatnonzero(swaps & (rows.target.call != ABSENT)).tolist():
        name = plain_name(rows.target.operator(node))
        if in_golden.get(parent[node], name) != name and rows.of_node(node):
            yield Alarm(rows.of_node(node)[-1], Sign.ARGUMENT)


def update_alarms(case: Case) -> Iterator[Alarm]:
    rows, judged, updates = case.rows, case.errors.judged, case.updates
    results = (rows.kind == CallKind.UPDATE) & rows.is_output
    is_paired = rows.node_paired[rows.node]
    if (results & is_paired).any():
        for row in np.flatnonzero(of_shared_weights(rows, results & ~is_paired)).tolist():
            yield Alarm(row, Sign.ALONE)
    for row in np.flatnonzero(rows.is_optimizer_state & judged & (rows.error > 0)).tolist():
        classes = {run.operator(rows.node[row]) for run in rows.runs}
        if rows.key(row) in _HISTORY and len(classes) == 1:
            yield Alarm(row, Sign.SETTING)
    beyond = (updates.error > updates.bound) & judged[updates.before] & judged[updates.gradient]
    for row, error, bound in zip(
        *(one[beyond].tolist() for one in (updates.after, updates.error, updates.bound)),
        strict=True,
    ):
        yield Alarm(row, Sign.UPDATE, error, bound, "update")


def is_computed_number(number: float) -> bool:
    return float(f"{number:.{_WRITTEN_DIGITS}g}") != number


def _was_made(rows: Rows, row: int) -> bool:
    """Whether some earlier call gave this number, as `item` does."""
    slots, slot = rows.target.trace.slots, rows.target.slot[row]
    scalars = (slots.size[:slot] == 1) & (slots.kind[:slot] == ValueKind.TENSOR)
    return bool((slots.statistics[:slot][scalars, MAX] == slots.statistics[slot, MAX]).any())


def _follow_the_dtype(target: float, golden: float) -> bool:
    def is_limit(number: float) -> bool:
        near = (math.isclose(abs(number), limit, rel_tol=0.02) for limit in _DTYPE_LIMITS)
        return math.isinf(number) or any(near)

    are_masks = max(target, golden) <= -9900
    return are_masks or (is_limit(target) and is_limit(golden))
