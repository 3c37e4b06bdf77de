"""The calls of one step and rank, each summed up in a status and a few figures."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import Any, Literal, TypeAlias

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.diagnose import Status
from probeboard.analysis.views.arrays import narrow, prominence, top_of_groups
from probeboard.analysis.views.rows import tolerances
from probeboard.analysis.views.search import Searchable
from probeboard.analysis.views.tree import Tree
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Role, Trace, ValueKind, dtypes
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, Objects, objects, take

# All but the error describe the call's largest output in the target.
Measure: TypeAlias = Literal["error", "magnitude", "max", "min", "mean", "norm"]

STATUS_WEIGHT = 1000.0  # more than any two prominences differ by


@dataclass(frozen=True)
class Outline(Tree):
    """By node, in the target's order of execution. A figure that is not known is NaN."""

    name: Objects
    operator: Objects
    module: Objects
    kind: Ints
    phase: Ints
    micro_step: Ints
    recomputed: Bools
    target_call: Ints
    golden_call: Ints
    partner: Objects  # the golden module's path or operator's name, where that is another

    status: Ints
    sidedness: Ints  # the status of a call that one side lacks, even if it is born; else 0
    worst: Ints  # of the call and all inside it
    evidence: Ints  # this and the next two are of the call's worst tensor
    error: Floats
    tolerance: Floats

    nonfinite: Bools  # masks aside; if so, a NaN among the figures below is data
    magnitude: Floats  # the largest absolute value, masks aside
    limit: Floats  # the largest that the dtype holds
    max: Floats
    min: Floats
    mean: Floats
    norm: Floats
    # Where that is another. The first release kept none.
    golden_name: Objects = field(default_factory=lambda: objects(()))

    def __len__(self) -> int:
        return len(self.name)

    def severity(self, measure: Measure) -> Floats:
        """A key that rises with how much attention a call deserves."""
        if measure == "error":
            return _severity(self.status, self.error)
        return prominence(getattr(self, measure), self.nonfinite)

    def has_figure(self, measure: Measure) -> Bools:
        known: Bools = ~np.isnan(getattr(self, measure))
        return known if measure == "error" else known | self.nonfinite

    @cached_property
    def nonfinite_inside(self) -> Bools:
        return self.holds(self.nonfinite)

    @cached_property
    def searchable(self) -> Searchable:
        columns = self.name, self.module, self.partner, self.golden_name
        lines = zip_longest(*(column.tolist() for column in columns))
        return Searchable(
            [
                f"{name}\n{path or ''}\n{other or ''}\n{theirs or ''}\n"
                for name, path, other, theirs in lines
            ]
        )


def outline_of_run(trace: Trace) -> Outline:
    count = len(trace.calls)
    unknown, unchecked = np.full(count, np.nan), np.zeros(count, np.int8)
    return Outline(
        **vars(Tree.of(trace.calls.parent)),
        **_description(lambda name: getattr(trace.calls, name)),
        **_largest_outputs(trace, np.arange(count)),
        target_call=narrow(np.arange(count)),
        golden_call=np.full(count, ABSENT, np.int8),
        partner=np.full(count, None),
        status=unchecked,
        sidedness=unchecked,
        worst=unchecked,
        evidence=unchecked,
        error=unknown,
        tolerance=unknown,
    )


def outline_of_comparison(comparison: TraceComparison) -> Outline:
    alignment, diagnosis = comparison.alignment, comparison.diagnosis
    tree = Tree.of(alignment.parent)
    status = np.full(len(tree.parent), Status.UNCHECKED, np.int8)
    np.maximum.at(status, alignment.node[alignment.paired], diagnosis.status[alignment.paired])
    status[_only_inputs_checked(comparison) & (status <= Status.NOISE)] = Status.UNCHECKED
    sidedness = np.select(
        [alignment.golden_call == ABSENT, alignment.target_call == ABSENT],
        [Status.TARGET_ONLY, Status.GOLDEN_ONLY],
    ).astype(np.int8)
    status = np.where(sidedness > 0, sidedness, status)
    for found in diagnosis.findings:
        if found.node != ABSENT:
            is_received = found.row != ABSENT and diagnosis.status[found.row] == Status.INHERITED
            status[found.node] = Status.INHERITED if is_received else Status.BORN

    error = comparison.measures.error
    is_tensor = alignment.slot_column("kind") == ValueKind.TENSOR
    rows = np.flatnonzero(is_tensor & (diagnosis.status != Status.UNCHECKED) & ~np.isnan(error))
    severity = _severity(diagnosis.status[rows], error[rows])
    worst_row = take(rows, top_of_groups(alignment.node[rows], severity, len(status)), ABSENT)
    return Outline(
        **vars(tree),
        **_description(alignment.call_column),
        **_largest_outputs(alignment.target, alignment.target_call),
        target_call=narrow(alignment.target_call),
        golden_call=narrow(alignment.golden_call),
        partner=_partners(alignment),
        golden_name=_golden_names(alignment),
        status=status,
        sidedness=sidedness,
        worst=tree.largest_inside(status),
        evidence=take(comparison.measures.evidence, worst_row, 0),
        error=take(error, worst_row, np.nan),
        tolerance=take(tolerances(comparison), worst_row, np.nan),
    )


def _only_inputs_checked(comparison: TraceComparison) -> Bools:
    """By node. Inputs that agree say nothing of a call whose results could not be compared."""
    alignment, nodes = comparison.alignment, len(comparison.alignment.parent)
    results = alignment.paired & (alignment.slot_column("role") == Role.OUTPUT)
    checked = results & (comparison.diagnosis.status != Status.UNCHECKED)
    has_results, has_checked = (
        np.bincount(alignment.node[rows], minlength=nodes) > 0 for rows in (results, checked)
    )
    only_inputs: Bools = has_results & ~has_checked
    return only_inputs


def _severity(status: Ints, error: Floats) -> Floats:
    """By error, except that what is beyond rounding outranks all that is within it."""
    return np.where(status >= Status.INHERITED, status, 0) * STATUS_WEIGHT + prominence(error)


def _description(column: Callable[[str], Any]) -> dict[str, Array]:
    return {
        **{name: np.asarray(column(name), object) for name in ("name", "operator", "module")},
        **{name: column(name) for name in ("kind", "phase", "micro_step")},
        "recomputed": column("repeats") != ABSENT,
    }


def _partners(alignment: Alignment) -> Objects:
    def names(trace: Trace, chosen: Ints) -> Objects:
        calls = trace.calls
        is_module = calls.kind == CallKind.MODULE
        return take(
            np.where(is_module, objects(calls.module), objects(calls.operator)), chosen, None
        )

    ours = names(alignment.target, alignment.target_call)
    theirs = names(alignment.golden, alignment.golden_call)
    return np.where((alignment.target_call != ABSENT) & (ours != theirs), theirs, np.array(None))


def _golden_names(alignment: Alignment) -> Objects:
    theirs = take(objects(alignment.golden.calls.name), alignment.golden_call, None)
    return np.where(alignment.call_column("name") != theirs, theirs, np.array(None))


def _largest_outputs(trace: Trace, calls: Ints) -> dict[str, Array]:
    """In a checkpoint, weights stand in for them."""
    slots = trace.slots
    role = Role.PARAMETER if slots.are_only_weights else Role.OUTPUT
    highest, lowest = slots.statistics[:, MAX], slots.statistics[:, MIN]
    magnitude = np.maximum(np.abs(highest), np.where(slots.masked, 0, np.abs(lowest)))
    nonfinite = slots.nonfinite & ~(slots.masked & (highest < np.inf))
    outputs = np.flatnonzero((slots.role == role) & (slots.kind == ValueKind.TENSOR))
    key = prominence(magnitude[outputs], nonfinite[outputs])
    top = take(outputs, top_of_groups(slots.call[outputs], key, len(trace.calls)), ABSENT)
    chosen = take(top, calls, ABSENT)
    limit = slots.by_form(lambda form: dtypes.float_format(form.dtype).largest, np.float64)
    statistics = {"max": MAX, "min": MIN, "mean": MEAN, "norm": NORM}
    return {
        "nonfinite": take(nonfinite, chosen, False),
        "magnitude": take(magnitude, chosen, np.nan),
        "limit": take(limit, chosen, np.nan),
        **{name: take(slots.statistics[:, at], chosen, np.nan) for name, at in statistics.items()},
    }
