"""Turns the row where a difference is born into a suspect with a reason."""

import math

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.measure import Evidence
from probeboard.analysis.reasons import Parameter, Reason
from probeboard.analysis.results import Cause, Suspect
from probeboard.trace import CallKind
from probeboard.trace.arrays import ABSENT

_TOO_FAR = {
    Cause.PARAMETER: Reason.PARAMETER_DIFFERS,
    Cause.INPUT: Reason.INPUT_DIFFERS,
    Cause.COMPUTATION: Reason.OUTPUT_DIFFERS,
    Cause.COMMUNICATION: Reason.RECEIVED_DIFFERS,
}
_OTHER_BITS = {Cause.PARAMETER: Reason.PARAMETER_BITS_DIFFER, Cause.INPUT: Reason.INPUT_BITS_DIFFER}


def explain(facts: Facts, row: int, bound: float) -> tuple[Suspect, int]:
    """The suspect, and the node that it names."""
    alignment = facts.alignment
    if (stranger := _one_sided_producer(facts, row)) != ABSENT:
        return explain_one_sided(alignment, stranger), stranger
    node, slot = int(alignment.node[row]), int(alignment.target_slot[row])
    cause = _cause(facts, row)
    reason, parameters = _reason(facts, row, cause, bound)
    if reason in (Reason.TARGET_NONFINITE, Reason.GOLDEN_NONFINITE) and facts.is_output[row]:
        cause = Cause.NONFINITE
    call = int(alignment.target_call[node])
    return Suspect.at(alignment.target, call, cause, reason, parameters, slot), node


def explain_one_sided(alignment: Alignment, node: int) -> Suspect:
    in_target = alignment.target_call[node] != ABSENT
    trace = alignment.target if in_target else alignment.golden
    call = int((alignment.target_call if in_target else alignment.golden_call)[node])
    is_module = trace.calls.kind[call] == CallKind.MODULE
    name = (is_module and trace.calls.module[call]) or trace.calls.operator[call]
    reason = Reason.ONLY_IN_TARGET if in_target else Reason.ONLY_IN_GOLDEN
    return Suspect.at(trace, call, Cause.STRUCTURE, reason, {"name": name})


def _one_sided_producer(facts: Facts, row: int) -> int:
    """The node that made this input on one side, if the other side has no such call."""
    alignment = facts.alignment
    if facts.is_output[row] or facts.is_parameter[row] or not facts.is_tensor[row]:
        return ABSENT
    for flow, slots, calls, others in (
        (facts.target_flow, alignment.target_slot, alignment.target_call, alignment.golden_call),
        (facts.golden_flow, alignment.golden_slot, alignment.golden_call, alignment.target_call),
    ):
        producer = flow.producer[slots[row]]
        if producer != ABSENT:
            call = int(flow.trace.slots.call[producer])
            node = int(np.flatnonzero(calls == call)[0])
            if others[node] == ABSENT and not flow.trace.calls.artefact[call]:
                return node
    return ABSENT


def _cause(facts: Facts, row: int) -> Cause:
    if facts.is_parameter[row]:
        return Cause.PARAMETER
    if not facts.is_output[row]:
        return Cause.INPUT if facts.is_tensor[row] else Cause.ARGUMENT
    call = facts.alignment.target_call[facts.alignment.node[row]]
    communicates = call in facts.alignment.target.calls.communication
    return Cause.COMMUNICATION if communicates else Cause.COMPUTATION


def _reason(
    facts: Facts, row: int, cause: Cause, bound: float
) -> tuple[Reason, dict[str, Parameter]]:
    alignment, measures = facts.alignment, facts.measures
    ours, theirs = alignment.target.slots, alignment.golden.slots
    our_slot, their_slot = int(alignment.target_slot[row]), int(alignment.golden_slot[row])
    named = int(facts.parameter_slot[row]) if cause is Cause.PARAMETER else our_slot
    name, error = ours.form_of(named).key, float(measures.error[row])
    full_name = alignment.target.slot_name(our_slot)
    short_name = ours.form_of(named).suffix[1:] or full_name

    if cause is Cause.ARGUMENT:
        values = {"target": str(ours.value[our_slot]), "golden": str(theirs.value[their_slot])}
        return Reason.ARGUMENT_CHANGED, {"name": name, **values}
    if measures.other_shape[row]:
        shapes = str(list(ours.shape[our_slot])), str(list(theirs.shape[their_slot]))
        return Reason.SHAPE_DIFFERS, {"name": short_name, "target": shapes[0], "golden": shapes[1]}
    if math.isinf(error):
        in_target = ours.nonfinite[our_slot] or not theirs.nonfinite[their_slot]
        return Reason.TARGET_NONFINITE if in_target else Reason.GOLDEN_NONFINITE, {
            "name": short_name
        }
    if measures.evidence[row] == Evidence.CHECKSUM or error <= bound:
        return _OTHER_BITS.get(cause, Reason.OUTPUT_BITS_DIFFER), {"name": name}

    sizes: dict[str, Parameter] = {"name": name, "error": error, "bound": bound}
    if facts.call_kind[row] == CallKind.SAVED:
        return Reason.VALUE_DIFFERS, {**sizes, "name": full_name}
    if facts.call_kind[row] == CallKind.GRADIENTS:
        return Reason.GRADIENT_DIFFERS, sizes
    return _TOO_FAR[cause], sizes
