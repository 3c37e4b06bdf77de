"""What each compared value is, as columns. A row is a pair of values, a node a pair of calls."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.alignment import invert
from probeboard.analysis.align.slots import is_plain_files
from probeboard.analysis.flow import Flow
from probeboard.analysis.measure import Evidence, Measures
from probeboard.core.operators import Family, Trait, family_of, has_trait
from probeboard.trace import MAX, MEAN, MIN, CallKind, Phase, Role, SlotForm, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, take

FLOAT32_NOISE = 2e-6  # what reordering float32 arithmetic causes
TF32_ROUNDOFF = 2.0**-10  # and HF32's, allowing for hardware that truncates
TF32_SWITCHES = {"conv": Trait.CONV_TF32, "matmul": Trait.MATMUL_TF32}
UNDERSTATED = 8.0  # statistics show about an eighth of an error whose sign is random
COMPOUND = (Family.UNKNOWN, Family.ATTENTION)  # several steps, which round one after another
SETTING_PREFIX = "self."

# Arguments that choose where or how a call runs, and not what it computes.
_HOW_NOT_WHAT = frozenset(
    {"async_op", "capturable", "copy", "device", "foreach", "fused", "group_id", "inplace",
     "non_blocking", "pin_memory", "requires_grad", "return_dict", "tag", "use_cache"}
)  # fmt: skip
_BIAS = re.compile("bias|beta|(running|moving)_mean")
_RECENT = 8
_RUNNING = re.compile("running_|moving_")


@dataclass(frozen=True)
class Run:
    """The target's or the golden side of the rows."""

    trace: Trace
    flow: Flow
    slot: Ints  # by row
    call: Ints  # by node

    @cached_property
    def row_of_slot(self) -> Ints:
        return invert(self.slot, len(self.trace.slots))

    @cached_property
    def node_of_call(self) -> Ints:
        return invert(self.call, len(self.trace.calls))

    @cached_property
    def producer(self) -> Ints:
        """By row, the row that made this side's value, or ABSENT."""
        return take(self.row_of_slot, take(self.flow.producer, self.slot, ABSENT), ABSENT)

    def form(self, row: int) -> SlotForm:
        return self.trace.slots.form_of(int(self.slot[row]))

    def value(self, row: int) -> object:
        return self.trace.slots.value[self.slot[row]]

    def operator(self, node: int) -> str:
        return self.trace.calls.operator[int(self.call[node])]

    def weight_name(self, row: int) -> tuple[str | None, str]:
        return weight_name(self.trace, int(self.slot[row]))

    def weight_names(self, rows: Bools) -> list[tuple[str | None, str]]:
        return weight_names(self.trace, self.slot[rows])


def weight_name(trace: Trace, slot: int) -> tuple[str | None, str]:
    """A module and a key: the same for a weight, its gradient and its update."""
    key = trace.slots.form_of(slot).key.removesuffix(".grad")
    return trace.calls.module[trace.slots.call[slot]], key


def weight_names(trace: Trace, chosen: Ints) -> list[tuple[str | None, str]]:
    slots, modules = trace.slots, trace.calls.module
    keys = [form.key.removesuffix(".grad") for form in slots.forms]
    places = zip(slots.call[chosen].tolist(), slots.form[chosen].tolist(), strict=True)
    return [(modules[call], keys[form]) for call, form in places]


def _says_how(form: SlotForm) -> bool:
    return form.key.rpartition(".")[2] in _HOW_NOT_WHAT


class Rows:
    """A name that starts with `node_` is by node. The others are by row.

    `tf32` names the kinds of product whose float32 operands are rounded to 11 bits.
    """

    def __init__(self, alignment: Alignment, measures: Measures, tf32: frozenset[str]) -> None:
        self.alignment, self.measures, self.tf32 = alignment, measures, tf32
        self.target = Run(
            alignment.target, alignment.target_flow, alignment.target_slot, alignment.target_call
        )
        self.golden = Run(
            alignment.golden, Flow(alignment.golden), alignment.golden_slot, alignment.golden_call
        )
        self.runs = self.target, self.golden
        self.node, self.nodes = alignment.node, len(alignment.target_call)
        self.paired, self.node_parent = alignment.paired & ~measures.set_aside, alignment.parent
        self.node_kind: Ints = alignment.call_column("kind")
        self.node_phase: Ints = alignment.call_column("phase")
        self.node_paired: Bools = np.minimum(alignment.target_call, alignment.golden_call) != ABSENT
        self.node_paired &= self.any_by_node(self.paired) | ~self.any_by_node(measures.set_aside)
        self.node_holds = self.parents_of(self.node_kind != CallKind.GRADIENTS)  # other calls
        self.node_family: Ints = self.by_operator(family_of, np.int8)
        self.has_operators = bool((self.node_kind == CallKind.OPERATOR).any())

        self.kind, self.phase = self.node_kind[self.node], self.node_phase[self.node]
        if any(is_plain_files(run.trace) for run in self.runs):  # a file may pair with a module
            self.kind[self.paired] = CallKind.SAVED
        self.family = self.node_family[self.node]
        self.is_backward: Bools = self.phase == Phase.BACKWARD
        self.is_output: Bools = alignment.slot_column("role") == Role.OUTPUT
        self.is_tensor: Bools = alignment.slot_column("kind") == ValueKind.TENSOR
        self.is_argument: Bools = ~self.is_tensor & ~self.is_output
        # The outputs of a call that holds no other, so that its inputs alone decide them.
        self.is_computed: Bools = self.is_output & (self.kind <= CallKind.OPERATOR)
        self.is_computed &= ~self.node_holds[self.node]
        self.size: Floats = np.maximum(alignment.slot_column("size"), 1)

        target, golden = alignment.slot_columns("roundoff", 0.0)
        self.roundoff: Floats = np.where(self.paired, np.maximum(target, golden), 0.0)
        self.is_discrete: Bools = self.is_tensor & (np.minimum(target, golden) == 0)
        self.is_float: Bools = self.is_tensor & ~self.is_discrete
        self.is_tf32 = np.zeros(len(self), bool)
        for kind in tf32:
            self.is_tf32 |= self.float32_products(kind)
        self.roundoff[self.is_tf32] = TF32_ROUNDOFF
        self.stats_only: Bools = measures.evidence == Evidence.STATISTICS  # blind to order

    def __len__(self) -> int:
        return len(self.node)

    def by_form(self, describe: Callable[[SlotForm], object], dtype: DTypeLike) -> Array:
        """Something about the form of the target's slot; zero where there is none."""
        return take(self.target.trace.slots.by_form(describe, dtype), self.target.slot, 0)

    def by_operator(self, describe: Callable[[str], object], dtype: DTypeLike) -> Array:
        """By node, something about the operator or the module's class."""
        target, golden = (
            take(run.flow.by_operator(describe, dtype), run.call, 0) for run in self.runs
        )
        return np.where(self.target.call != ABSENT, target, golden)

    def node_has(self, trait: Trait) -> Bools:
        return self.by_operator(lambda name: has_trait(name, trait), bool)

    def float32_products(self, kind: str) -> Bools:
        is_governed = self.node_has(TF32_SWITCHES[kind])[self.node]
        products: Bools = is_governed & self.is_output & (self.roundoff == 2.0**-24)
        return products

    def statistic(self, which: int) -> tuple[Floats, Floats]:
        """The target's, with any loss scale divided out, and the golden one."""
        target, golden = (
            take(run.trace.slots.statistics[:, which], run.slot, np.nan) for run in self.runs
        )
        return target / self.measures.scale, golden

    def most_by_node(self, values: Array, rows: Bools) -> Floats:
        """The largest of `values` among each node's chosen rows, or zero."""
        most = np.zeros(self.nodes)
        chosen = np.flatnonzero(rows)
        np.maximum.at(most, self.node[chosen], values[chosen].astype(np.float64, copy=False))
        return most

    def any_by_node(self, rows: Bools) -> Bools:
        found = np.zeros(self.nodes, bool)
        found[self.node[rows]] = True
        return found

    def parents_of(self, nodes: Bools) -> Bools:
        found = np.zeros(self.nodes + 1, bool)
        found[self.node_parent[nodes]] = True
        return found[:-1]

    def of_node(self, node: int) -> range:
        return range(*np.searchsorted(self.node, np.array([node, node + 1], self.node.dtype)))

    def inputs_of(self, node: int) -> list[int]:
        return [row for row in self.of_node(node) if not self.is_output[row]]

    def run_with(self, row: int) -> Run:
        return self.golden if self.target.slot[row] == ABSENT else self.target

    def key(self, row: int) -> str:
        return self.run_with(row).form(row).key

    @cached_property
    def node_forward(self) -> Ints:
        """The forward call that a backward call, or a module's gradients, come from."""
        twin = take(self.target.trace.calls.twin, self.target.call, ABSENT)
        forward = take(self.target.node_of_call, twin, ABSENT)
        of_parent = take(forward, self.node_parent, ABSENT)
        return np.where(
            (self.node_kind == CallKind.GRADIENTS) & (twin == ABSENT), of_parent, forward
        )

    @cached_property
    def comparable(self) -> Bools:
        """Rows whose difference, if they have one, means something."""
        junk = np.logical_or(*(take(run.flow.uninitialised, run.slot, False) for run in self.runs))
        junk |= np.not_equal(*(take(run.flow.overwritten, run.slot, False) for run in self.runs))
        junk |= self._unwritten_destinations()
        for run in self.runs:
            junk |= take(run.flow.bookkeeping, run.call, False)[self.node]
        comparable: Bools = (self.measures.evidence != Evidence.NONE) & ~junk & ~self.is_incidental
        return comparable

    @cached_property
    def node_compiled(self) -> Bools:
        """Calls of one run that the other may have made too, unseen, inside compiled code."""
        compiled = np.zeros(self.nodes, bool)
        for run in self.runs:
            is_absent, is_operator = run.call == ABSENT, self.node_kind == CallKind.OPERATOR
            if CallKind.MODULE in run.trace.compiled:
                compiled |= is_absent & (self.node_kind == CallKind.MODULE)
            if CallKind.OPERATOR in run.trace.compiled:
                shows_some = self.parents_of(is_operator & ~is_absent)
                compiled |= is_absent & is_operator & ~take(shows_some, self.node_parent, False)
        return compiled

    @property
    def is_isolated_run(self) -> bool:
        return self.target.trace.experiments.is_isolated

    @cached_property
    def is_substituted(self) -> Bools:
        """The target went on with the golden value, so that later calls say nothing of this one."""
        slots = list(self.target.trace.experiments.substituted)
        return np.isin(self.target.slot, slots) if slots else np.zeros(len(self), bool)

    @cached_property
    def is_incidental(self) -> Bools:
        incidental = self.family == Family.COPY
        for run in self.runs:
            named = run.trace.slots.by_form(_says_how, bool)
            incidental |= take(named, run.slot, False)
        arguments: Bools = incidental & ~self.is_tensor
        return arguments

    def _unwritten_destinations(self) -> Bools:
        """What is about to be written into may come from an `empty` that was not recorded."""
        found = self.node_has(Trait.WRITES_INTO)[self.node] & self.measures.differs
        found &= self.is_float & ~self.is_output & ~self.is_backward
        if found.any():
            found &= self.by_form(lambda form: form.key == "0", bool)
            found &= np.maximum(self.target.producer, self.golden.producer) == ABSENT
        unwritten: Bools = found
        return unwritten

    @cached_property
    def error(self) -> Floats:
        """Finite, so that it can be computed with: zero without evidence, and never infinite."""
        return np.minimum(np.where(self.comparable, np.nan_to_num(self.measures.error), 0.0), 1e9)

    @cached_property
    def hidden_error(self) -> Floats:
        """The most that a recent value's tokens had, where one huge token hid it from the norm."""
        hidden = np.zeros(len(self) + 1)
        for line in self.measures.tokens.lines if self.measures.tokens else ():
            if np.isnan(line.error).all():
                continue
            # A module's own rows follow those of its operators, which already took the value.
            held = np.append(line.rows, take(self.target.producer, line.rows, ABSENT))
            hidden[held] = np.sqrt(np.nanmean(np.minimum(line.error, 1) ** 2))
        rows = np.flatnonzero(hidden[:-1])
        recent = np.append(np.zeros(_RECENT), hidden[rows] * (hidden[rows] > 2 * self.error[rows]))
        largest = np.lib.stride_tricks.sliding_window_view(recent, _RECENT).max(axis=1)
        by_row: Floats = largest[np.searchsorted(rows, np.arange(len(self)))]
        return by_row

    @cached_property
    def magnitude(self) -> Floats:
        """Of a typical element of the golden value, or of the target's if that one is all zero."""
        target, golden = self.alignment.slot_columns("magnitude", np.nan)
        magnitude = np.where(golden > 0, golden, target / self.measures.scale)
        return np.where(np.isfinite(magnitude), magnitude, 0.0)

    @cached_property
    def norm(self) -> Floats:
        norm: Floats = self.magnitude * np.sqrt(self.size)
        return norm

    @cached_property
    def peak(self) -> Floats:
        """The golden value's largest element, of either sign."""
        peak: Floats = np.maximum(np.abs(self.statistic(MAX)[1]), np.abs(self.statistic(MIN)[1]))
        return peak

    @cached_property
    def breadth(self) -> Floats:
        """The root of how many elements carry the value's norm. Errors average out over those."""
        breadth: Floats = np.fmax(np.sqrt(self.size) * np.minimum(self.magnitude / self.peak, 1), 1)
        return breadth

    @cached_property
    def slack(self) -> Floats:
        """The error of a few elements strays further from the usual than that of many."""
        return 1 + 2 / self.breadth

    @cached_property
    def flatness(self) -> Floats:
        """The golden value's magnitude over its standard deviation."""
        mean = self.statistic(MEAN)[1]
        return 1 / np.sqrt(np.clip(np.nan_to_num(1 - (mean / self.magnitude) ** 2, nan=1), 1e-6, 1))

    @cached_property
    def axes(self) -> Ints:
        """How many are longer than 1."""
        return self.by_form(lambda form: sum(length > 1 for length in form.shape), np.int8)

    @cached_property
    def precision(self) -> Floats:
        """The roundoff of the narrowest dtype up to each row."""
        return np.maximum.accumulate(self.roundoff)

    @cached_property
    def is_reduced_gradient(self) -> Bools:
        """Of a bias, a scale or another operand that was broadcast."""
        arriving = self.most_by_node(self.size, self.is_float & ~self.is_output)[self.node]
        is_small = (self.axes <= 1) | (self.family == Family.PRODUCT)
        is_reduced = (self.size < arriving) | (self.kind == CallKind.GRADIENTS)
        reduced: Bools = self.is_backward & self.is_output & is_small & is_reduced
        return reduced

    @cached_property
    def crosses_kink(self) -> Bools:
        """Results in which rounding can move a few elements across a jump."""
        jumping = np.where(self.is_backward, Family.KINKED, Family.STEP)
        crosses: Bools = self.is_computed & (self.family == jumping)
        if self.has_operators:
            return crosses
        # Where only modules are recorded, values that stop at zero betray a ReLU between them.
        rectified = self.is_float & (self.statistic(MIN)[1] == 0) & (self.statistic(MAX)[1] > 0)
        shows = self.any_by_node(rectified & ~self.is_backward & ~self.is_parameter)
        rectifies = take(self.parents_of(shows) | shows, self.node_forward, False)
        of_parent = take(rectifies, self.node_parent, False)
        between = np.where(self.is_output, rectifies[self.node], of_parent[self.node])
        crosses |= between & self.is_backward & ~self.is_computed & (self.kind == CallKind.MODULE)
        return crosses

    @cached_property
    def parameter_slot(self) -> Ints:
        """The target slot that describes the weight in this row, if it is one."""
        slot = take(self.target.flow.parameter, self.target.slot, ABSENT)
        if (self.golden.trace.slots.role == Role.PARAMETER).any():
            # In a narrow dtype an activation can have a weight's extremes by chance.
            slot[take(self.golden.flow.parameter, self.golden.slot, 0) == ABSENT] = ABSENT
        return slot

    @cached_property
    def is_parameter(self) -> Bools:
        is_parameter: Bools = self.parameter_slot != ABSENT
        return is_parameter

    def by_parameter(self, describe: Callable[[SlotForm], object]) -> Bools:
        """A test of the weight in each row, as its module declares it; False for other rows."""
        return take(self.target.trace.slots.by_form(describe, bool), self.parameter_slot, False)

    @cached_property
    def learns(self) -> Bools:
        return self.by_parameter(lambda form: form.requires_grad is not False)

    @cached_property
    def is_bias(self) -> Bools:
        undeclared = self.by_parameter(lambda form: form.role is not Role.PARAMETER)
        named = self.by_parameter(lambda form: bool(_BIAS.search(form.key)))
        is_bias: Bools = named | undeclared & (self.axes <= 1)
        return is_bias

    @cached_property
    def is_running_statistic(self) -> Bools:
        return self.by_parameter(lambda form: bool(_RUNNING.search(form.key)))

    @cached_property
    def is_optimizer_state(self) -> Bools:
        is_state: Bools = (self.kind == CallKind.UPDATE) & ~self.is_output
        if is_state.any():
            is_state &= self.by_form(lambda form: form.key.partition(".")[0] == "state", bool)
        return is_state

    @cached_property
    def stands_alone(self) -> Bools:
        """Values that no recorded call takes, so that nothing later can vouch for their layout."""
        alone: Bools = (self.kind == CallKind.SAVED) | self.is_checkpoint
        return alone

    @cached_property
    def is_checkpoint(self) -> bool:
        return self.target.trace.slots.are_only_weights

    @cached_property
    def is_ordered(self) -> bool:
        return all(run.trace.is_ordered for run in self.runs)
