"""Weighs the findings of one step's ranks against each other, and against their collectives."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from probeboard.analysis import causality
from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose import Finding
from probeboard.analysis.flow import Flow
from probeboard.analysis.layout.survey import parameter_name
from probeboard.analysis.layout.wording import ranks_text
from probeboard.analysis.reasons import Parameter
from probeboard.analysis.reasons.ranks import RankDetail, RankReason, RankStep
from probeboard.analysis.results import Cause, Statement
from probeboard.core.operators import Family, family_of
from probeboard.trace import NORM, CallKind, Role, Trace
from probeboard.trace.arrays import ABSENT

LONGEST_CHAIN = 16  # of the calls that may lie between a collective and a value
SAME_FACTOR = 0.02


def first_hand_findings(
    findings: Mapping[int, Sequence[Finding]], events: Mapping[int, Sequence[causality.Event]]
) -> list[Finding]:
    """Drop what a rank found after it heard from one that had already diverged."""
    spreading = {rank: [_origin(f) for f in found if f.spreads] for rank, found in findings.items()}
    origins = {rank: min(calls) for rank, calls in spreading.items() if calls}
    reached = causality.first_reached(causality.link(events), origins)
    everything = [
        (place, finding, _origin(finding) < reached.get(rank, finding.position + 1))
        for rank, found in findings.items()
        for place, finding in enumerate(found)
    ]
    kept = [
        (not finding.spreads, not is_first_hand, place, finding.position, finding)
        for place, finding, is_first_hand in everything
        if is_first_hand or finding.suspect.kind in (Cause.PARAMETER, Cause.ARGUMENT)
    ]
    ranked = [entry[-1] for entry in sorted(kept, key=lambda entry: entry[:-1])]
    return [_with_absent_peers(one, events) for one in ranked or [f for _, f, _ in everything]]


def _origin(finding: Finding) -> int:
    """What a collective was given was wrong before it ran, and so reaches its peers."""
    return finding.position - (finding.suspect.kind is not Cause.COMMUNICATION)


def _with_absent_peers(
    finding: Finding, events: Mapping[int, Sequence[causality.Event]]
) -> Finding:
    calls = [
        e.communication for e in events.get(finding.suspect.rank, ()) if e.call == finding.position
    ]
    peers = {
        rank for one in calls for rank in ((one.peer,) if one.peer is not None else one.group or ())
    }
    if finding.suspect.kind is not Cause.COMMUNICATION or not (absent := peers - events.keys()):
        return finding
    detail = Statement.of(RankDetail.PEER_ABSENT, ranks=ranks_text(absent))
    return replace(finding, suspect=finding.suspect.detailed(detail))


def with_collectives_blamed(alignment: Alignment, findings: list[Finding]) -> list[Finding]:
    """Name a missing collective, and a sum in place of a mean, as what they are."""
    if not (alignment.target.calls.communication or alignment.golden.calls.communication):
        return findings
    return [_reblamed(alignment, finding) for finding in findings]


def _reblamed(alignment: Alignment, finding: Finding) -> Finding:
    suspect, row = finding.suspect, finding.row
    if (
        row == ABSENT
        or not alignment.paired[row]
        or suspect.kind in (Cause.PARAMETER, Cause.ARGUMENT)
    ):
        return finding
    if factor := _number_of_ranks(alignment, row):
        name = parameter_name(alignment.target, int(alignment.target_slot[row]))
        (reason, parameters), step = scaled_gradient(name, factor), RankStep.CHECK_DIVISION
    elif operation := _missing_collective(alignment, row):
        reason, step = RankReason.COLLECTIVE_MISSING, RankStep.ADD_REDUCTION
        parameters = {"operation": operation}
    else:
        return finding
    return replace(finding, suspect=suspect.restated(Cause.COMMUNICATION, reason, parameters, step))


def scaled_gradient(name: Parameter, factor: float) -> tuple[RankReason, dict[str, Parameter]]:
    reason = RankReason.GRADIENT_SUMMED if factor > 1 else RankReason.GRADIENT_SHRUNK
    return reason, {"name": name, "factor": max(factor, 1 / factor)}


def _number_of_ranks(alignment: Alignment, row: int) -> float | None:
    """The factor by which an optimizer's gradient is off, if that is the size of a group."""
    target, golden, slot = alignment.target, alignment.golden, int(alignment.target_slot[row])
    if (
        target.calls.kind[target.slots.call[slot]] != CallKind.UPDATE
        or target.slots.role[slot] != Role.INPUT
    ):
        return None
    ratio = (
        target.slots.statistics[slot, NORM]
        / golden.slots.statistics[alignment.golden_slot[row], NORM]
    )
    batches = target.calls.communication.values()
    sizes = {len(one.group) for batch in batches for one in batch if one.group} - {1}
    factors = (factor for size in sizes for factor in (size, 1 / size))
    return next((factor for factor in factors if abs(ratio / factor - 1) < SAME_FACTOR), None)


def _missing_collective(alignment: Alignment, row: int) -> str | None:
    """The one behind the golden value, if the target's value has none behind it."""
    ours = _collective_behind(alignment.target, int(alignment.target_slot[row]))
    theirs = _collective_behind(alignment.golden, int(alignment.golden_slot[row]))
    is_missing = (
        theirs and not ours and _count(alignment.target, theirs) < _count(alignment.golden, theirs)
    )
    return theirs if is_missing else None


def _count(trace: Trace, operation: str) -> int:
    return sum(batch[0].operation == operation for batch in trace.calls.communication.values())


def _collective_behind(trace: Trace, slot: int) -> str | None:
    """Through modules that hand the value on, and operators that copy or scale it."""
    producer = Flow(trace).producer
    for _ in range(LONGEST_CHAIN):
        if (slot := int(producer[slot])) == ABSENT:
            break
        call = int(trace.slots.call[slot])
        if call in trace.calls.communication:
            return trace.calls.communication[call][0].operation
        if trace.calls.kind[call] == CallKind.OPERATOR:
            if family_of(trace.calls.operator[call]) not in (Family.COPY, Family.PRODUCT):
                break
            slot = int(trace.first_slot[call])
    return None
