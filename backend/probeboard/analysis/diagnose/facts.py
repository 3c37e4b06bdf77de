"""What the rules need to know about each row and node, as columns."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.alignment import invert
from probeboard.analysis.diagnose import lineage
from probeboard.analysis.diagnose.families import Family, family_of, plain_name, product_kind
from probeboard.analysis.flow import Flow
from probeboard.analysis.measure import Evidence, Measures
from probeboard.trace import MAX, MEAN, MIN, CallKind, Phase, Role, SlotForm, ValueKind
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, take

# Arguments that choose where or how a call runs, and not what it computes.
_HOW_NOT_WHAT = frozenset(
    {"async_op", "capturable", "copy", "device", "foreach", "fused", "group_id", "inplace",
     "non_blocking", "pin_memory", "requires_grad", "return_dict", "tag", "use_cache"}
)  # fmt: skip
TF32_ROUNDOFF = 2.0**-10  # and HF32's, allowing for hardware that truncates
_RELATED = 0.5  # a cosine that the sketches of unrelated values do not reach
_WRITES_INTO = frozenset({"indexcopy", "indexput", "maskedscatter", "scatter", "setitem"})


class Facts:
    """A name that starts with `node_` is by node. The others are by row."""

    def __init__(self, alignment: Alignment, measures: Measures) -> None:
        self.alignment, self.measures = alignment, measures
        self.target_flow, self.golden_flow = alignment.target_flow, Flow(alignment.golden)
        self.node, self.nodes = alignment.node, len(alignment.target_call)
        self.node_kind: Ints = alignment.call_column("kind")
        self.node_phase: Ints = alignment.call_column("phase")
        self.node_paired: Bools = np.minimum(alignment.target_call, alignment.golden_call) != ABSENT
        self.node_holds: Bools = np.zeros(self.nodes + 1, bool)  # other calls of the model's
        self.node_holds[alignment.parent[self.node_kind != CallKind.GRADIENTS]] = True
        self.node_holds = self.node_holds[:-1]
        self.node_family: Ints = self.by_operator(family_of, np.int8)

        self.kind, self.phase = self.node_kind[self.node], self.node_phase[self.node]
        self.family = self.node_family[self.node]
        self.is_output: Bools = alignment.slot_column("role") == Role.OUTPUT
        self.is_tensor: Bools = alignment.slot_column("kind") == ValueKind.TENSOR
        self.size: Floats = np.maximum(alignment.slot_column("size"), 1)
        ours, theirs = alignment.slot_columns("roundoff", 0.0)
        self.roundoff: Floats = np.where(alignment.paired, np.maximum(ours, theirs), 0.0)
        self.is_discrete: Bools = self.is_tensor & (np.minimum(ours, theirs) == 0)
        self.is_float: Bools = self.is_tensor & ~self.is_discrete
        self.is_narrowed = np.zeros(len(self.node), bool)  # by TF32 or HF32
        if kinds := alignment.target.narrowed | alignment.golden.narrowed:
            narrows = self.by_operator(lambda name: product_kind(name) in kinds, bool)
            self.is_narrowed = narrows[self.node] & self.is_output & (self.roundoff == 2.0**-24)
            self.roundoff[self.is_narrowed] = TF32_ROUNDOFF
        self.is_blind: Bools = measures.evidence == Evidence.STATISTICS  # to the order of elements

    def by_form(self, describe: Callable[[SlotForm], object], dtype: DTypeLike) -> Array:
        """Something about the form of the target's slot; zero where there is none."""
        column = self.alignment.target.slots.by_form(describe, dtype)
        return take(column, self.alignment.target_slot, 0)

    def by_operator(self, describe: Callable[[str], object], dtype: DTypeLike) -> Array:
        """By node, something about the operator or the module's class."""
        alignment = self.alignment
        ours = take(self.target_flow.by_operator(describe, dtype), alignment.target_call, 0)
        theirs = take(self.golden_flow.by_operator(describe, dtype), alignment.golden_call, 0)
        return np.where(alignment.target_call != ABSENT, ours, theirs)

    def statistic(self, which: int) -> tuple[Floats, Floats]:
        """The target's, with any loss scale divided out, and the golden one."""
        alignment = self.alignment
        ours = take(alignment.target.slots.statistics[:, which], alignment.target_slot, np.nan)
        theirs = take(alignment.golden.slots.statistics[:, which], alignment.golden_slot, np.nan)
        return ours / self.measures.scale, theirs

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

    def rows_of(self, node: int) -> range:
        return range(*np.searchsorted(self.node, [node, node + 1]))

    @cached_property
    def node_of_target_call(self) -> Ints:
        return invert(self.alignment.target_call, len(self.alignment.target.calls))

    @cached_property
    def node_forward(self) -> Ints:
        """The forward call that a backward call, or a module's gradients, come from."""
        alignment = self.alignment
        twin = take(alignment.target.calls.twin, alignment.target_call, ABSENT)
        forward = take(self.node_of_target_call, twin, ABSENT)
        of_parent = take(forward, alignment.parent, ABSENT)
        return np.where(
            (self.node_kind == CallKind.GRADIENTS) & (twin == ABSENT), of_parent, forward
        )

    @cached_property
    def comparable(self) -> Bools:
        """Rows whose difference, if they have one, means something."""
        alignment, ours, theirs = self.alignment, self.target_flow, self.golden_flow
        junk = take(ours.uninitialised, alignment.target_slot, False)
        junk |= take(theirs.uninitialised, alignment.golden_slot, False)
        junk |= take(ours.overwritten, alignment.target_slot, False) != take(
            theirs.overwritten, alignment.golden_slot, False
        )
        junk |= self._unwritten_destinations()
        named = self.by_form(lambda form: form.key.rpartition(".")[2] in _HOW_NOT_WHAT, bool)
        incidental = ~self.is_tensor & (named | (self.family == Family.COPY))
        comparable: Bools = (self.measures.evidence != Evidence.NONE) & ~junk & ~incidental
        return comparable

    def _unwritten_destinations(self) -> Bools:
        """What is about to be written into may come from an `empty` that was not recorded."""
        writes = self.by_operator(lambda name: plain_name(name) in _WRITES_INTO, bool)[self.node]
        is_first = self.by_form(lambda form: form.key == "0", bool) & ~self.is_output
        if not (
            destinations := writes
            & is_first
            & self.is_float
            & ~self.is_backward
            & self.measures.differs
        ).any():
            return destinations
        unwritten: Bools = destinations & (np.maximum(*self.producers) == ABSENT)
        return unwritten

    @cached_property
    def error(self) -> Floats:
        """Finite, so that it can be computed with: zero without evidence, and never infinite."""
        return np.minimum(np.where(self.comparable, np.nan_to_num(self.measures.error), 0.0), 1e9)

    @cached_property
    def magnitude(self) -> Floats:
        """Of a typical element of the golden value, or of the target's if that one is all zero."""
        ours, theirs = self.alignment.slot_columns("magnitude", np.nan)
        magnitude = np.where(theirs > 0, theirs, ours / self.measures.scale)
        return np.where(np.isfinite(magnitude), magnitude, 0.0)

    @cached_property
    def is_all_zero(self) -> Bools:
        """In the target."""
        is_all_zero: Bools = (self.statistic(MAX)[0] == 0) & (self.statistic(MIN)[0] == 0)
        return is_all_zero

    @cached_property
    def breadth(self) -> Floats:
        """The root of how many elements carry the value's norm. Errors average out over those."""
        peak = np.maximum(np.abs(self.statistic(MAX)[1]), np.abs(self.statistic(MIN)[1]))
        breadth: Floats = np.fmax(np.sqrt(self.size) * np.minimum(self.magnitude / peak, 1), 1)
        return breadth

    @cached_property
    def flatness(self) -> Floats:
        """The golden value's magnitude over its standard deviation."""
        mean = self.statistic(MEAN)[1]
        return 1 / np.sqrt(np.clip(np.nan_to_num(1 - (mean / self.magnitude) ** 2, nan=1), 1e-6, 1))

    @cached_property
    def slack(self) -> Floats:
        """The error of a few elements strays further from the usual than that of many."""
        return 1 + 2 / self.breadth

    @cached_property
    def is_reduced_gradient(self) -> Bools:
        """Of a bias, a scale or another operand that was broadcast."""
        arriving = self.most_by_node(self.size, self.is_float & ~self.is_output)[self.node]
        is_small = (self.axes <= 1) | (self.family == Family.PRODUCT)
        is_reduced = (self.size < arriving) | (self.kind == CallKind.GRADIENTS)
        reduced: Bools = self.is_backward & self.is_output & is_small & is_reduced
        return reduced

    @cached_property
    def crosses_jump(self) -> Bools:
        jumping = np.where(self.is_backward, Family.KINKED, Family.STEP)
        crosses: Bools = self.is_computed & (self.family == jumping)
        if (self.node_kind == CallKind.OPERATOR).any():
            return crosses
        # Where only modules are recorded, values that stop at zero betray a ReLU between them.
        rectified = self.is_float & (self.statistic(MIN)[1] == 0) & (self.statistic(MAX)[1] > 0)
        shows = self.any_by_node(rectified & ~self.is_backward & ~self.is_parameter)
        parent = self.alignment.parent
        rectifies = np.isin(np.arange(self.nodes), parent[shows]) | shows
        rectifies = take(rectifies, self.node_forward, False)
        between = np.where(
            self.is_output, rectifies[self.node], take(rectifies, parent, False)[self.node]
        )
        unseen: Bools = (
            between & self.is_backward & ~self.is_computed & (self.kind == CallKind.MODULE)
        )
        return crosses | unseen

    @cached_property
    def axes(self) -> Ints:
        """How many are longer than 1."""
        return self.by_form(lambda form: sum(length > 1 for length in form.shape), np.int8)

    @cached_property
    def width(self) -> Floats:
        """The length of the longest axis."""
        return self.by_form(lambda form: max((1, *form.shape)), np.float64)

    @cached_property
    def learns(self) -> Bools:
        """Whether the weight in this row is one that an optimizer may update."""
        slots = self.alignment.target.slots
        learns = slots.by_form(lambda form: form.requires_grad is not False, bool)
        return take(learns, self.parameter_slot, False)

    @cached_property
    def producers(self) -> tuple[Ints, Ints]:
        """The row that made the target's value, and the one that made the golden value."""
        return (
            lineage.producer_rows(self.target_flow, self.alignment.target_slot),
            lineage.producer_rows(self.golden_flow, self.alignment.golden_slot),
        )

    @cached_property
    def origin(self) -> Ints:
        """An earlier row that holds this very pair of values, or ABSENT."""
        alignment = self.alignment
        origin = lineage.first_equal_rows(
            alignment, self.target_flow, self.golden_flow, self.comparable
        )
        if alignment.target.slots.has_edges and alignment.golden.slots.has_edges:
            ours, theirs = self.producers
            origin = np.where((ours == theirs) & (ours != ABSENT), ours, origin)
        tensors = self.comparable & self.is_tensor
        given = tensors & (self.kind == CallKind.UPDATE) & ~self.is_output & (origin == ABSENT)
        if given.any():
            rows, left = given & ~self.is_parameter, tensors & (self.kind == CallKind.GRADIENTS)
            origin[rows] = lineage.gradients_behind(alignment, rows, left)
        return np.where(origin == ABSENT, self.gradient_taken_up, origin)

    @cached_property
    def gradient_taken_up(self) -> Ints:
        """For what clipping is handed, the gradient that it is in either run; else ABSENT.

        In the other run something came between, such as a gradient that was never cleared.
        """
        tensors = self.comparable & self.is_float & (self.breadth > 2) & ~self.is_parameter
        taken = tensors & (self.phase == Phase.OPTIMIZER) & (self.kind == CallKind.OPERATOR)
        # Weights may come in another order. Then the two values have nothing in common.
        taken &= ~self.is_output & (self.measures.cosine > _RELATED)
        if not taken.any():
            return np.full(len(taken), ABSENT)
        left, alignment = tensors & (self.kind == CallKind.GRADIENTS), self.alignment
        ours = lineage.same_on_one_side(self.target_flow, alignment.target_slot, taken, left)
        theirs = lineage.same_on_one_side(self.golden_flow, alignment.golden_slot, taken, left)
        return np.where(theirs == ABSENT, ours, theirs)

    @cached_property
    def parameter_slot(self) -> Ints:
        """The target slot that describes the weight in this row, if it is one."""
        alignment = self.alignment
        slot = take(self.target_flow.parameter, alignment.target_slot, ABSENT)
        if (alignment.golden.slots.role == Role.PARAMETER).any():
            # In a narrow dtype an activation can have a weight's extremes by chance.
            slot[take(self.golden_flow.parameter, alignment.golden_slot, 0) == ABSENT] = ABSENT
        return slot

    @cached_property
    def is_parameter(self) -> Bools:
        is_parameter: Bools = self.parameter_slot != ABSENT
        return is_parameter

    @cached_property
    def is_argument(self) -> Bools:
        is_argument: Bools = ~self.is_tensor & ~self.is_output
        return is_argument

    @cached_property
    def is_computed(self) -> Bools:
        """Outputs of a call that holds no other, so that its inputs alone decide them."""
        is_call = (self.kind == CallKind.OPERATOR) | (self.kind == CallKind.MODULE)
        is_computed: Bools = self.is_output & is_call & ~self.node_holds[self.node]
        return is_computed

    @cached_property
    def is_backward(self) -> Bools:
        is_backward: Bools = self.phase == Phase.BACKWARD
        return is_backward

    @cached_property
    def stands_alone(self) -> Bools:
        """Values that no recorded call takes, so that nothing later can vouch for their layout."""
        alone: Bools = (self.kind == CallKind.SAVED) | self.is_checkpoint
        return alone

    @cached_property
    def is_checkpoint(self) -> bool:
        return self.alignment.target.slots.are_only_weights
