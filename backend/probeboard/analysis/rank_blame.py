"""Traces each suspect to the rank and the collective that caused it.

`blame_ranks` takes the findings of one comparison, whether its traces were joined or are those of
one rank. `first_hand_findings` then weighs the comparisons of one step against each other.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from probeboard.analysis import causality
from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose import Finding
from probeboard.analysis.flow import Flow
from probeboard.analysis.layout import values
from probeboard.analysis.layout.survey import parameter_name
from probeboard.analysis.layout.wording import ranks_text
from probeboard.analysis.reasons import Parameter, Sentence
from probeboard.analysis.reasons.ranks import RankDetail, RankReason, RankStep
from probeboard.analysis.results import Cause, Confidence, Statement, Suspect
from probeboard.core.operators import Family, family_of
from probeboard.trace import CallKind, Role, Trace
from probeboard.trace.arrays import ABSENT

if TYPE_CHECKING:
    from probeboard.analysis.layout.shards import Shards

_LONGEST_CHAIN = 16  # of the calls that may lie between a collective and a value
_SAME_FACTOR = 0.02


def blame_ranks(
    alignment: Alignment, findings: list[Finding], shards: "Shards | None"
) -> list[Finding]:
    """`shards` tells what each rank held, if the traces were joined."""
    if shards:
        findings = [one for one in findings if not shards.explains(one.suspect)]
    elif not (alignment.target.calls.communication or alignment.golden.calls.communication):
        return findings
    blamer = _Blamer(alignment, shards)
    if not any(one.spreads for one in findings):
        findings = [*blamer.in_flat_buffers(), *findings]
    return [*map(blamer.blame, findings)]


class _Blamer:
    """Calls and slots are the target's."""

    def __init__(self, alignment: Alignment, shards: "Shards | None") -> None:
        self._alignment, self._trace, self._shards = alignment, alignment.target, shards
        traces = alignment.target, alignment.golden
        self._tolerance = max(values.tolerance_of(trace.slots) for trace in traces)
        self._paired_calls = set(alignment.target_call[alignment.golden_call != ABSENT].tolist())

    def blame(self, finding: Finding) -> Finding:
        suspect, row = finding.suspect, finding.row
        call = int(self._alignment.target_call[finding.node])
        slot = ABSENT if row == ABSENT else int(self._alignment.target_slot[row])
        if slot != ABSENT and (found := self._root_cause(suspect, call, row)):
            suspect, call, slot = found
        elif self._shards and call != ABSENT:
            slot = self._shards.varying_slot(call, suspect.slot, slot)
        if self._shards and call != ABSENT:
            suspect = self._shards.on_its_rank(suspect, call, slot)
        return replace(finding, suspect=suspect)

    def _root_cause(self, suspect: Suspect, site: int, row: int) -> tuple[Suspect, int, int] | None:
        """The suspect again, with its call, and with the value that may be at fault if any is."""
        alignment, trace, shards = self._alignment, self._trace, self._shards
        slot = int(alignment.target_slot[row])
        own = int(trace.slots.call[slot])
        source = shards.source_of if shards else alignment.target_flow.producer.item
        collective = _collective_behind(trace, source, self._paired_calls, slot)

        def at(
            call: int, reason: Sentence, step: Sentence, **parameters: Parameter
        ) -> tuple[Suspect, int, int]:
            better = Suspect.at(trace, call, Cause.COMMUNICATION, reason, parameters, slot)
            return _in_place_of(suspect, better, step, Confidence.HIGH), call, ABSENT

        if shards and (unchecked := shards.unjoined_input_of(collective)) != ABSENT:
            call, name = int(trace.slots.call[unchecked]), trace.slot_name(slot)
            guess = Suspect.at(
                trace, call, Cause.COMPUTATION, RankReason.UNJOINED, {"name": name}, unchecked
            )
            guess = _in_place_of(suspect, guess, RankStep.SAVE_TENSORS, Confidence.LOW)
            return guess, call, unchecked
        if shards and (missing := shards.missing_reduction(slot)):
            return at(own, missing[0], RankStep.ADD_REDUCTION, **missing[1])
        if not alignment.paired[row] or suspect.kind in (Cause.PARAMETER, Cause.ARGUMENT):
            return None
        is_gradient = (
            trace.calls.kind[own] == CallKind.UPDATE and trace.slots.role[slot] == Role.INPUT
        )
        if is_gradient and (factor := self._gradient_factor(row)) != 1:
            # A collective that both runs call does the same in both.
            call = own if collective == ABSENT or collective in self._paired_calls else collective
            reason, parameters = _scaled_gradient(parameter_name(trace, slot), factor)
            return at(call, reason, RankStep.CHECK_DIVISION, **parameters)
        if not shards and collective == ABSENT and (operation := self._missing_collective(row)):
            reason, step = RankReason.COLLECTIVE_MISSING, RankStep.ADD_REDUCTION
            return (
                suspect.restated(Cause.COMMUNICATION, reason, {"operation": operation}, step),
                site,
                slot,
            )
        if shards and collective != ABSENT and not (is_gradient or shards.adds_up(collective)):
            operation = _operation(trace, collective)
            return at(
                collective, RankReason.DELIVERS_OTHERWISE, RankStep.CHECK_GROUP, operation=operation
            )
        return None

    def in_flat_buffers(self) -> list[Finding]:
        """Gradients in flat buffers have no counterparts, but their overall norm has one."""
        if not (self._shards and (flat := self._shards.flat_gradients())):
            return []
        call, ratio = flat
        if (factor := self._nearest_factor(ratio)) == 1 or not abs(
            ratio / factor - 1
        ) < self._margin:
            return []
        reason, parameters = _scaled_gradient("the flat buffers", factor)
        suspect = Suspect.at(self._trace, call, Cause.COMMUNICATION, reason, parameters)
        suspect = replace(suspect, next_step=Statement.of(RankStep.CHECK_DIVISION))
        return [Finding(suspect, int(np.argmax(self._alignment.target_call == call)), ABSENT, call)]

    @property
    def _margin(self) -> float:
        return max(_SAME_FACTOR, 4 * self._tolerance)

    def _gradient_factor(self, row: int) -> float:
        """How many times the golden value this is, if that is a number of ranks; else 1."""
        alignment, slots = self._alignment, self._alignment.target_slot[[row]]
        target = values.values_of(self._trace.slots, slots)
        golden = values.values_of(alignment.golden.slots, alignment.golden_slot[[row]])
        factor = self._nearest_factor(float(values.ratio(golden, target)[0]))
        rescaled = values.scaled(target, np.array([1 / factor]))
        error = values.distance(rescaled, golden, self._trace.slots.size[slots])
        return factor if error[0] < self._margin else 1.0

    def _nearest_factor(self, ratio: float) -> float:
        """Of those by which a sum in place of a mean, or the reverse, can scale a gradient."""
        if self._shards:
            factors = self._shards.factors()
        else:
            batches = self._trace.calls.communication.values()
            sizes = [1, *{len(one.group) for batch in batches for one in batch if one.group}]
            factors = np.append(sizes, np.divide(1, sizes))
        apart = np.abs(np.log(ratio / factors))
        return float(factors[apart.argmin()]) if np.isfinite(apart).all() else 1.0

    def _missing_collective(self, row: int) -> str | None:
        """The one behind the golden value, if the target calls it less often."""
        golden, slot = self._alignment.golden, int(self._alignment.golden_slot[row])
        paired = set(self._alignment.golden_call[self._alignment.target_call != ABSENT].tolist())
        if (call := _collective_behind(golden, Flow(golden).producer.item, paired, slot)) == ABSENT:
            return None
        operation = _operation(golden, call)
        return operation if _count(self._trace, operation) < _count(golden, operation) else None


def _collective_behind(
    trace: Trace, source_of: Callable[[int], int], paired: set[int], slot: int
) -> int:
    """Through modules, operators that copy or scale the value, and those of one run only."""
    for _ in range(_LONGEST_CHAIN):
        if (slot := source_of(slot)) == ABSENT:
            break
        call = int(trace.slots.call[slot])
        if call in trace.calls.communication:
            return call
        if trace.calls.kind[call] != CallKind.MODULE:
            hands_on = family_of(trace.calls.operator[call]) in (Family.COPY, Family.PRODUCT)
            if call in paired and not hands_on:
                break
            slot = int(trace.first_slot[call])
    return ABSENT


def _operation(trace: Trace, call: int) -> str:
    return trace.calls.communication[call][0].operation


def _count(trace: Trace, operation: str) -> int:
    return sum(_operation(trace, call) == operation for call in trace.calls.communication)


def _scaled_gradient(name: Parameter, factor: float) -> tuple[RankReason, dict[str, Parameter]]:
    reason = RankReason.GRADIENT_SUMMED if factor > 1 else RankReason.GRADIENT_SHRUNK
    return reason, {"name": name, "factor": max(factor, 1 / factor)}


def _in_place_of(old: Suspect, new: Suspect, step: Sentence, confidence: Confidence) -> Suspect:
    return replace(
        new,
        next_step=Statement.of(step),
        confidence=confidence,
        evidence=old.evidence,
        consequences=old.consequences,
    )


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
