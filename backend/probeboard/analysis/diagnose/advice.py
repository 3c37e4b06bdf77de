"""How sure a suspect is, and what the user should do next."""

from dataclasses import replace

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.measure import Evidence
from probeboard.analysis.reasons import NextStep, Reason
from probeboard.analysis.results import Cause, Confidence, Statement, Suspect
from probeboard.trace import CallKind

_CLEARLY = 2.0  # times its bound
_BY_REASON = {
    Reason.RANDOM_DRAW.code: NextStep.FIX_RANDOMNESS,
    Reason.GRADIENT_ONLY_IN_GOLDEN.code: NextStep.CHECK_GRAPH,
    Reason.GRADIENT_ONLY_IN_TARGET.code: NextStep.CHECK_GRAPH,
    Reason.UPDATE_DIFFERS.code: NextStep.CHECK_OPTIMIZER,
    Reason.UPDATED_ONLY_IN_GOLDEN.code: NextStep.CHECK_OPTIMIZER,
    Reason.UPDATED_ONLY_IN_TARGET.code: NextStep.CHECK_OPTIMIZER,
    Reason.WEIGHT_ONLY_IN_GOLDEN.code: NextStep.CHECK_LOADING,
    Reason.WEIGHT_ONLY_IN_TARGET.code: NextStep.CHECK_LOADING,
    Reason.GRADIENT_DIFFERS.code: NextStep.CHECK_GRADIENT,
    Reason.IN_ANOTHER_ORDER.code: NextStep.CAPTURE_SKETCHES,
    Reason.WRITTEN_OTHERWISE.code: NextStep.READ_CODE,
}
_BY_CAUSE = {
    Cause.ARGUMENT: NextStep.MATCH_ARGUMENT,
    Cause.INPUT: NextStep.CHECK_DATA,
    Cause.STRUCTURE: NextStep.READ_CODE,
    Cause.NONFINITE: NextStep.TRACE_OVERFLOW,
    Cause.COMMUNICATION: NextStep.CAPTURE_ALL_RANKS,
}


def advise(facts: Facts, alarm: Alarm, suspect: Suspect) -> Suspect:
    evidence = Evidence(facts.measures.evidence[alarm.row])
    is_measured = alarm.sign not in (Sign.ALONE, Sign.GRAPH)
    confidence = _confidence(alarm, evidence, suspect.kind) if is_measured else Confidence.HIGH
    step = _next_step(facts, alarm, suspect, confidence)
    return replace(
        suspect,
        confidence=confidence,
        evidence=evidence.name.lower() if is_measured and evidence else None,
        next_step=Statement.of(step, pattern=_pattern(facts, suspect, step)),
    )


def _pattern(facts: Facts, suspect: Suspect, step: NextStep) -> str:
    """The root module has no path, so its code goes by its class."""
    if suspect.module == "" and step in (NextStep.READ_CODE, NextStep.CHECK_GRAPH):
        calls = facts.alignment.target.calls
        modules = np.flatnonzero(calls.kind == CallKind.MODULE).tolist()
        if (root := next((one for one in modules if calls.module[one] == ""), None)) is not None:
            return calls.operator[root]
    return suspect.module or suspect.call.rpartition(".")[0]


def _confidence(alarm: Alarm, evidence: Evidence, cause: Cause) -> Confidence:
    if alarm.sign is Sign.ARGUMENT:
        return Confidence.LOW
    # Statistics can miss a fault where it is born, and checksums differ by rounding too.
    may_lie_elsewhere = evidence <= Evidence.STATISTICS and cause is Cause.COMPUTATION
    is_marginal = 1 < alarm.excess < _CLEARLY and cause is not Cause.ARGUMENT
    doubts = may_lie_elsewhere + (
        is_marginal or (may_lie_elsewhere and evidence is Evidence.CHECKSUM)
    )
    return (Confidence.HIGH, Confidence.MEDIUM, Confidence.LOW)[doubts]


def _next_step(facts: Facts, alarm: Alarm, suspect: Suspect, confidence: Confidence) -> NextStep:
    row, evidence = alarm.row, facts.measures.evidence[alarm.row]
    if step := _BY_REASON.get(suspect.reason_code) or _BY_CAUSE.get(suspect.kind):
        return step
    if suspect.kind is Cause.PARAMETER:
        return NextStep.CHECK_OPTIMIZER if suspect.step else NextStep.CHECK_LOADING
    if evidence <= Evidence.STATISTICS:
        return NextStep.CAPTURE_SKETCHES
    if confidence is not Confidence.HIGH:
        return NextStep.ADD_BASELINE
    if not facts.is_computed[row] or facts.kind[row] != CallKind.OPERATOR:
        has_operators = (facts.node_kind == CallKind.OPERATOR).any()
        return (
            NextStep.READ_CODE
            if has_operators or not suspect.module
            else NextStep.CAPTURE_OPERATORS
        )
    return NextStep.CAPTURE_TENSORS if evidence == Evidence.SKETCH else NextStep.CHECK_OPERATOR
