"""What the rules need to know about each row, as columns."""

from functools import cached_property

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.alignment import invert
from probeboard.analysis.flow import Flow
from probeboard.analysis.measure import Evidence, Measures
from probeboard.core.operators import canonical_name
from probeboard.trace import CallKind, Role, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, take

# Arguments that choose where or how a call runs, and not what it computes.
_HOW_NOT_WHAT = frozenset(
    {"async_op", "copy", "device", "foreach", "fused", "group_id", "inplace", "non_blocking",
     "pin_memory", "requires_grad", "return_dict", "tag", "use_cache"}
)  # fmt: skip
_MOVES = frozenset({"to", "cuda", "npu", "cpu", "type", "astype", "cast"})


class Facts:
    def __init__(self, alignment: Alignment, measures: Measures) -> None:
        self.alignment, self.measures = alignment, measures
        self.target_flow, self.golden_flow = Flow(alignment.target), Flow(alignment.golden)
        self.is_output: Bools = alignment.slot_column("role") == Role.OUTPUT
        self.is_tensor: Bools = alignment.slot_column("kind") == ValueKind.TENSOR
        self.roundoff: Floats = np.maximum(*alignment.slot_columns("roundoff", 0.0))
        self.phase: Ints = alignment.call_column("phase")[alignment.node]
        self.call_kind: Ints = alignment.call_column("kind")[alignment.node]
        self.is_discrete: Bools = self.is_tensor & (self.roundoff == 0)

    def runs(self, operators: frozenset[str]) -> Bools:
        """Rows of the operators with these canonical names."""
        calls = self.alignment.target.calls
        names = {name for name in set(calls.operator) if canonical_name(name) in operators}
        chosen = np.fromiter(map(names.__contains__, calls.operator), bool, len(calls))
        chosen &= calls.kind == CallKind.OPERATOR
        return take(chosen, self.alignment.target_call, False)[self.alignment.node]

    def worst_in_call(self, values: Floats, rows: Bools) -> Floats:
        """For each row, the largest of `values` over those of its call's rows that are chosen."""
        worst = np.zeros(len(self.alignment.target_call))
        np.fmax.at(worst, self.alignment.node[rows], values[rows])
        return worst[self.alignment.node]

    @cached_property
    def judged(self) -> Bools:
        """Rows whose difference, if they have one, means something."""
        alignment = self.alignment
        junk = take(self.target_flow.uninitialised, alignment.target_slot, False)
        junk |= take(self.golden_flow.uninitialised, alignment.golden_slot, False)
        junk |= take(self.target_flow.overwritten, alignment.target_slot, False) != take(
            self.golden_flow.overwritten, alignment.golden_slot, False
        )
        named = alignment.target.slots.by_form(
            lambda form: form.key.rpartition(".")[2] in _HOW_NOT_WHAT, bool
        )
        incidental = ~self.is_tensor & (
            take(named, alignment.target_slot, False) | self.runs(_MOVES)
        )
        judged: Bools = (self.measures.evidence != Evidence.NONE) & ~junk & ~incidental
        return judged

    @cached_property
    def producer(self) -> Ints:
        """The row at which the target's value was made."""
        alignment = self.alignment
        slot = take(self.target_flow.producer, alignment.target_slot, ABSENT)
        return take(invert(alignment.target_slot, len(alignment.target.slots)), slot, ABSENT)

    @cached_property
    def parameter_slot(self) -> Ints:
        """The target slot that describes the weight in this row, if it is one."""
        return take(self.target_flow.parameter, self.alignment.target_slot, ABSENT)

    @cached_property
    def is_parameter(self) -> Bools:
        is_parameter: Bools = self.parameter_slot != ABSENT
        return is_parameter

    @cached_property
    def is_argument(self) -> Bools:
        """A setting, or a number that no earlier call computed."""
        number_type = self.alignment.slot_columns("dtype", None)[0]
        computed = (number_type == "float") & (self.producer != ABSENT)
        computed &= take(self.measures.differs, self.producer, False)
        is_argument: Bools = ~self.is_tensor & ~self.is_output & ~computed
        return is_argument
