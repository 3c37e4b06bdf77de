"""Picks, from all the rows beyond their bounds, those where a difference is born."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose import tolerance
from probeboard.analysis.diagnose.explain import explain, explain_one_sided
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.measure import Evidence, Measures
from probeboard.analysis.results import MAX_SUSPECTS, Suspect
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, take

# After the first fault, another must stand out this far to count as independent of it.
_INDEPENDENCE = 20.0


class Status(IntEnum):
    """Of a row or a call, in rising order of how much attention it deserves."""

    UNCHECKED = 0
    EQUAL = 1
    NOISE = 2
    GOLDEN_ONLY = 3
    TARGET_ONLY = 4
    UNREADABLE = 5
    INHERITED = 6
    BORN = 7


@dataclass(frozen=True)
class Finding:
    suspect: Suspect
    node: int
    row: int  # ABSENT for a call that only one side has
    position: int  # the last target call at or before the node, to order it among ranks


@dataclass(frozen=True)
class Diagnosis:
    status: Ints  # by row
    bound: Floats
    findings: list[Finding]  # the likeliest cause first


def diagnose(alignment: Alignment, measures: Measures) -> Diagnosis:
    facts = Facts(alignment, measures)
    bound = tolerance.bounds(facts)
    beyond = facts.judged & ((measures.error > bound) | _weights_with_other_bits(facts))
    births = _births(facts, beyond, bound)
    position = np.maximum.accumulate(alignment.target_call)

    findings = []
    for row in births:
        suspect, node = explain(facts, row, float(bound[row]))
        findings.append(Finding(suspect, node, row, int(position[node])))
    if not (len(alignment.target.slots) and len(alignment.golden.slots)):
        findings = [
            Finding(explain_one_sided(alignment, node), node, ABSENT, int(position[node]))
            for node in _structural_differences(alignment)
        ]

    status = np.select(
        [alignment.golden_slot == ABSENT, alignment.target_slot == ABSENT, beyond, ~facts.judged],
        [Status.TARGET_ONLY, Status.GOLDEN_ONLY, Status.INHERITED, Status.UNCHECKED],
        np.where(measures.differs, Status.NOISE, Status.EQUAL),
    ).astype(np.int8)
    status[list(measures.unreadable)] = Status.UNREADABLE
    status[births] = Status.BORN
    return Diagnosis(status, bound, findings)


def _weights_with_other_bits(facts: Facts) -> Bools:
    """Before any update, a weight of the same dtype has no excuse for a single element."""
    if facts.alignment.target.step:
        return np.zeros(len(facts.alignment), bool)
    differ = facts.measures.other_checksum.copy()
    ours, theirs = facts.alignment.slot_columns("dtype", None)
    for row, metrics in facts.measures.metrics.items():
        differ[row] = ours[row] == theirs[row] and metrics.max_relative > 4 * facts.roundoff[row]
    # A widened copy has the same dtype on both sides though the weights do not.
    slots = facts.alignment.target.slots
    differ &= facts.is_parameter & (take(slots.dtype, facts.parameter_slot, None) == ours)
    return differ


def _births(facts: Facts, beyond: Bools, bound: Floats) -> list[int]:
    alignment, error = facts.alignment, facts.measures.error
    spoilt = np.flatnonzero(beyond & facts.is_output)
    before_spread = np.arange(len(beyond)) <= (spoilt[0] if len(spoilt) else len(beyond))

    checked_inputs = facts.judged & ~facts.is_output
    unchecked_inputs = (
        facts.is_tensor & ~facts.is_output & (facts.measures.evidence == Evidence.NONE)
    )
    has_children = np.isin(alignment.node, alignment.parent)
    stands_out = (
        facts.is_output
        & (facts.phase == Phase.FORWARD)
        & (facts.call_kind != CallKind.SAVED)
        & ~has_children
        & (facts.worst_in_call(np.ones(len(beyond)), checked_inputs & facts.is_tensor) > 0)
        & (
            facts.worst_in_call(np.ones(len(beyond)), checked_inputs & beyond | unchecked_inputs)
            == 0
        )
        & (error > _INDEPENDENCE * np.maximum(bound, facts.worst_in_call(error, checked_inputs)))
    )
    if len(spoilt) and facts.measures.evidence[spoilt[0]] != Evidence.TENSOR:
        stands_out[:] = False  # inputs whose statistics agree may still be in another order
    # Sizes and indices are often computed from data, so after a fault they prove nothing.
    is_setting = facts.is_argument & (alignment.slot_columns("dtype", None)[0] != "int")
    candidates = beyond & (before_spread | facts.is_parameter | is_setting | stands_out)

    births = _one_for_each_cause(facts, np.flatnonzero(candidates))
    # A change that left its call's outputs alone is the least likely cause of anything.
    had_effect = facts.worst_in_call(facts.measures.differs.astype(float), facts.is_output) > 0
    return sorted(births, key=lambda row: not had_effect[row])


def _one_for_each_cause(facts: Facts, rows: Ints) -> list[int]:
    """A call is named once, and so is a value that several calls take."""
    alignment = facts.alignment
    births: list[int] = []
    nodes: set[int] = set()
    values: set[tuple[object, ...]] = set()
    for row in rows.tolist():
        ours, theirs = alignment.target_slot[row], alignment.golden_slot[row]
        value = (
            facts.target_flow.fingerprint[ours],
            facts.golden_flow.fingerprint[theirs],
            alignment.target.slots.value[ours],
        )
        if alignment.node[row] not in nodes and value not in values:
            births.append(row)
        nodes.add(int(alignment.node[row]))
        values.add(value)
        if len(births) == MAX_SUSPECTS:
            break
    return births


def _structural_differences(alignment: Alignment) -> list[int]:
    """With no values to go by: the outermost calls that only one side has, modules first."""
    if not all(trace.complete for trace in (alignment.target, alignment.golden)):
        return []
    kind = alignment.call_column("kind")
    shared = np.intersect1d(alignment.target.calls.kind, alignment.golden.calls.kind)
    alone = (alignment.target_call == ABSENT) | (alignment.golden_call == ABSENT)
    if len(alignment.target.slots) or len(alignment.golden.slots):
        shared = shared[shared == CallKind.MODULE]  # a dump with values may omit minor operators
    outermost = alone & ~take(alone, alignment.parent, False) & np.isin(kind, shared)
    outermost &= (alignment.call_column("phase") == Phase.FORWARD) & (
        alignment.call_column("repeats") == ABSENT
    )
    nodes = np.flatnonzero(outermost)
    return [int(node) for node in nodes[np.argsort(kind[nodes], kind="stable")][:MAX_SUSPECTS]]
