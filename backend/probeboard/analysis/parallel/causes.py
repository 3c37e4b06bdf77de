"""Says what a finding in a joined trace means, where the cause lies between the ranks."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probeboard.analysis.across_ranks import LONGEST_CHAIN, SAME_FACTOR, scaled_gradient
from probeboard.analysis.diagnose import Finding
from probeboard.analysis.parallel import values
from probeboard.analysis.parallel.buffers import flat_updates, gradient_norm
from probeboard.analysis.parallel.joining import Joining
from probeboard.analysis.parallel.pile import MODEL
from probeboard.analysis.parallel.survey import is_embedding, parameter_name
from probeboard.analysis.reasons import Parameter, Sentence
from probeboard.analysis.reasons.ranks import RankReason, RankStep
from probeboard.analysis.results import Cause, Statement, Suspect
from probeboard.trace import MEAN, NORM, CallKind, Role, ValueKind
from probeboard.trace.arrays import ABSENT


class Restatement(NamedTuple):
    call: int
    reason: Sentence
    parameters: dict[str, Parameter]
    next_step: Sentence
    slot: int = ABSENT  # an unchecked value that may be at fault. A collective's fault has none


class Causes:
    def __init__(self, joining: Joining) -> None:
        self._joining, self._team, self._tensors = joining, joining.target, joining.tensors
        self._alignment, self._trace = joining.alignment, joining.alignment.target
        self._margin = max(SAME_FACTOR, 4 * joining.tensors.tolerance)
        self._digests = self._team.pile.digests.reshape(-1, len(self._trace.slots)).max(axis=0)

    def in_flat_buffers(self) -> list[Finding]:
        if not (updates := flat_updates(self._team)):
            return []
        ratio = np.divide(gradient_norm(self._team), gradient_norm(self._joining.golden))
        factor = float(self._tensors.factors.nearest(np.array([ratio]))[0])
        if factor == 1 or not abs(ratio / factor - 1) < self._margin:
            return []
        call, (reason, parameters) = updates[0], scaled_gradient("the flat buffers", factor)
        suspect = Suspect.at(self._trace, call, Cause.COMMUNICATION, reason, parameters)
        suspect = replace(suspect, next_step=Statement.of(RankStep.CHECK_DIVISION))
        return [Finding(suspect, int(np.argmax(self._alignment.target_call == call)), ABSENT, call)]

    def in_unjoined_result(self, slot: int) -> Restatement | None:
        """If a collective made this value from a padded result that was not checked."""
        if (collective := self._collective_behind(slot)) == ABSENT:
            return None
        hand, taken = self._tensors.ours, self._digests[self._trace.slots_of(collective)[0]]
        unchecked = hand.slots[hand.is_padded & hand.is_output & ~self._tensors.is_joined]
        sources = unchecked[self._digests[unchecked] == taken].tolist()
        if not sources:
            return None
        call, later = int(self._trace.slots.call[sources[0]]), self._trace.slot_name(slot)
        return Restatement(
            call, RankReason.UNJOINED, {"name": later}, RankStep.SAVE_TENSORS, sources[0]
        )

    def in_communication(self, slot: int) -> Restatement | None:
        hand, row = self._tensors.ours, int(self._joining.row[slot])
        if row == ABSENT:
            return None
        call = int(hand.call[row])
        if hand.is_unreduced[row]:
            return Restatement(call, RankReason.NOT_REDUCED, {}, RankStep.ADD_REDUCTION)
        collective = self._collective_behind(slot)
        if hand.kind[row] == CallKind.UPDATE and hand.form(row).role is Role.INPUT:
            return self._in_gradient(slot, collective)
        if collective == ABSENT or self._adds_up(collective):
            return None
        operation = self._trace.calls.communication[collective][0].operation
        reason = RankReason.DELIVERS_OTHERWISE
        return Restatement(collective, reason, {"operation": operation}, RankStep.CHECK_GROUP)

    def _in_gradient(self, slot: int, collective: int) -> Restatement | None:
        """One that an optimizer takes."""
        row, call = int(self._joining.row[slot]), int(self._trace.slots.call[slot])
        name, step = parameter_name(self._trace, slot), RankStep.ADD_REDUCTION
        if self._tensors.ours.overlaps[row].any() and not self._tensors.is_summed[row]:
            return Restatement(call, RankReason.GRADIENT_NOT_REDUCED, {"name": name}, step)
        if (tied := self._tied_with_another_gradient(call, slot)) != ABSENT:
            other, reason = parameter_name(self._trace, tied), RankReason.TIED_NOT_REDUCED
            return Restatement(call, reason, {"name": name, "other": other}, step)
        if (factor := self._factor(row)) == 1:
            return None
        call = call if collective == ABSENT else collective
        return Restatement(call, *scaled_gradient(name, factor), RankStep.CHECK_DIVISION)

    def _tied_with_another_gradient(self, update: int, gradient: int) -> int:
        """The gradient of the same embedding on another stage, if it is not the same as this."""
        calls, slots, first = self._trace.calls, self._trace.slots, self._team.pile.first
        tied = self._team.tied_modules
        tables = {p for p, op in zip(calls.module, calls.operator, strict=True) if is_embedding(op)}
        if calls.module[update] not in tied & tables:
            return ABSENT
        is_weight = (calls.kind[slots.call] == CallKind.UPDATE) & (slots.role == Role.PARAMETER)
        own = self._digests[is_weight & (slots.call == update)]
        for call in slots.call[is_weight & np.isin(self._digests, own)].tolist():
            other = self._trace.slots_of(call)[0]
            error = values.distance(first[[other]], first[[gradient]], slots.size[[gradient]])
            if error[0] > self._tensors.tolerance:
                return other
        return ABSENT

    def _factor(self, row: int) -> float:
        """How many times the golden value this is, if that is a number of ranks; else 1."""
        ours, theirs = (one[row : row + 1] for one in self._tensors.values)
        nearest = self._tensors.factors.nearest(values.ratio(ours, theirs))
        error = values.distance(
            values.scaled(ours, nearest), theirs, self._tensors.ours.size[[row]]
        )
        is_multiple = error[0] < self._margin
        return float(1 / nearest[0]) if is_multiple and len(self._team.mesh.seats) > 1 else 1.0

    def _collective_behind(self, slot: int) -> int:
        """The collective that made this value, through calls that the golden run does not have."""
        trace, slots = self._trace, self._trace.slots
        paired = set(self._alignment.target_call[self._alignment.golden_call != ABSENT].tolist())
        for _ in range(LONGEST_CHAIN):
            if (slot := self._source(slot)) == ABSENT:
                break
            call = int(slots.call[slot])
            if slots.role[slot] == Role.OUTPUT and call in trace.calls.communication:
                return call
            if trace.calls.kind[call] != CallKind.MODULE and slots.role[slot] == Role.OUTPUT:
                if call in paired:
                    break
                slot = trace.slots_of(call)[0]
        return ABSENT

    def _source(self, slot: int) -> int:
        """The latest earlier output with the same pieces. DTensors and msprobe record no edges."""
        same = self._digests[:slot] == self._digests[slot]
        same &= self._trace.slots.role[:slot] == Role.OUTPUT
        return int(np.flatnonzero(same).max(initial=ABSENT))

    def _adds_up(self, call: int) -> bool:
        """Whether it is an all-reduce that gave the sum over the model's shares, as it should."""
        slots, pile = self._trace.slots, self._team.pile
        tensors = [s for s in self._trace.slots_of(call) if slots.kind[s] == ValueKind.TENSOR]
        if not self._trace.calls.communication[call][0].operation.startswith("all_reduce"):
            return False
        taken, given = pile.laid_out(np.array([tensors[0], tensors[-1]]), np.ones(2, int))[
            "statistics"
        ]
        typical = given[NORM] / np.sqrt(pile.size[tensors[-1]] / pile.count[tensors[-1]])
        is_sum = (
            abs(taken[MEAN] * pile.grid[MODEL] - given[MEAN]) <= self._tensors.tolerance * typical
        )
        return bool(is_sum and not pile.varies[tensors[-1], MODEL])
