"""The values of one step and rank: a row for each slot, or pair of slots."""

from dataclasses import dataclass, field

import numpy as np

from probeboard.analysis.align.alignment import invert
from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.diagnose import UNBOUNDED, Status
from probeboard.analysis.flow import Flow
from probeboard.analysis.measure import TensorMetrics
from probeboard.analysis.views.arrays import narrow
from probeboard.trace import CallKind, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Floats, Ints, Objects, objects, take


@dataclass(frozen=True)
class Flows:
    node: Ints  # ascending
    role: Ints
    target_slot: Ints
    source: Ints  # the output row that made the value; an operator's output is its own source

    @classmethod
    def of_run(cls, trace: Trace) -> "Flows":
        slots = trace.slots
        return cls(
            narrow(slots.call), slots.role, narrow(np.arange(len(slots))), _sources(Flow(trace))
        )

    def rows_of(self, node: int) -> range:
        return range(*np.searchsorted(self.node, np.array([node, node + 1], self.node.dtype)))

    def users_of(self, row: int) -> Ints:
        """The later calls that take the value of an output row."""
        if self.role[row] != Role.OUTPUT or self.source[row] == ABSENT:
            return np.zeros(0, np.int32)
        rows = row + np.flatnonzero(self.source[row:] == self.source[row])
        return np.unique(self.node[rows[self.role[rows] != Role.OUTPUT]])


@dataclass(frozen=True)
class ComparedRows(Flows):
    golden_slot: Ints
    status: Ints
    evidence: Ints
    error: Floats
    tolerance: Floats
    cosine: Floats
    measured: Ints  # the rows whose tensors were compared, ascending
    metric_names: Objects
    metrics: Floats  # by measured row and metric
    rule: Objects = field(default_factory=lambda: objects(()))  # the first release kept none

    @classmethod
    def of(cls, comparison: TraceComparison) -> "ComparedRows":
        alignment, measures = comparison.alignment, comparison.measures
        ours = alignment.target_slot
        source = take(_sources(alignment.target_flow), ours, ABSENT)
        measured = sorted(measures.metrics)
        return cls(
            node=narrow(alignment.node),
            role=alignment.slot_column("role"),
            target_slot=narrow(ours),
            source=narrow(take(invert(ours, len(alignment.target.slots)), source, ABSENT)),
            golden_slot=narrow(alignment.golden_slot),
            status=comparison.diagnosis.status,
            evidence=measures.evidence,
            error=measures.error,
            tolerance=tolerances(comparison),
            cosine=measures.cosine,
            measured=np.array(measured, np.int32),
            metric_names=objects(TensorMetrics._fields),
            metrics=np.array([measures.metrics[row] for row in measured], np.float64),
            rule=comparison.diagnosis.rule,
        )

    def metrics_of(self, row: int) -> dict[str, float] | None:
        place = int(np.searchsorted(self.measured, np.int32(row)))
        if place == len(self.measured) or self.measured[place] != row:
            return None
        return dict(zip(self.metric_names, self.metrics[place].tolist(), strict=True))


def tolerances(comparison: TraceComparison) -> Floats:
    """By row. NaN for one that is held to no bound, such as an input judged where it was made."""
    diagnosis = comparison.diagnosis
    is_judged = ~np.isnan(comparison.measures.error) & (diagnosis.status != Status.UNCHECKED)
    return np.where(is_judged & (diagnosis.bound < UNBOUNDED), diagnosis.bound, np.nan)


def _sources(flow: Flow) -> Ints:
    """A module only hands on what an operator made, so its outputs are followed inwards."""
    slots, producer = flow.trace.slots, flow.producer
    hands_on = (flow.trace.calls.kind[slots.call] == CallKind.MODULE) & (producer != ABSENT)
    source = np.where((slots.role == Role.OUTPUT) & ~hands_on, np.arange(len(slots)), producer)
    source[slots.kind != ValueKind.TENSOR] = ABSENT
    for _ in range(len(slots).bit_length()):  # each pass halves every chain
        further = take(source, source, ABSENT)
        if np.array_equal(further, source):
            break
        source = further
    return narrow(source)
