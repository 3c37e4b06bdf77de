"""Turns what was found in a joined trace into suspects on the ranks that ran the calls."""

from dataclasses import replace

import numpy as np

from probeboard.analysis.across_ranks import LONGEST_CHAIN, SAME_FACTOR, scaled_gradient
from probeboard.analysis.diagnose import Finding
from probeboard.analysis.parallel import values
from probeboard.analysis.parallel.buffers import flat_updates, gradient_norm
from probeboard.analysis.parallel.culprits import culprits_of
from probeboard.analysis.parallel.joining import Joining
from probeboard.analysis.parallel.pile import MODEL, Place
from probeboard.analysis.parallel.survey import parameter_name
from probeboard.analysis.parallel.wording import ranks_text
from probeboard.analysis.reasons import Parameter, Sentence
from probeboard.analysis.reasons.ranks import RankDetail, RankReason, RankStep
from probeboard.analysis.results import Cause, Confidence, Site, Statement, Suspect
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Role, ValueKind
from probeboard.trace.arrays import ABSENT


class RankBlamer:
    def __init__(self, joining: Joining) -> None:
        self._joining, self._team, self._tensors = joining, joining.target, joining.tensors
        self._alignment, self._trace = joining.alignment, joining.alignment.target
        self._margin = max(SAME_FACTOR, 4 * joining.tensors.tolerance)
        self._digests = self._team.pile.digests.reshape(-1, len(self._trace.slots)).max(axis=0)

    def blame(self, findings: list[Finding]) -> list[Finding]:
        kept = [one for one in findings if not self._is_due_to_layout(one)]
        if not any(one.spreads for one in kept):
            kept = [*self._in_flat_buffers(), *kept]
        return [*map(self._on_ranks, kept)]

    def _in_flat_buffers(self) -> list[Finding]:
        if not (updates := flat_updates(self._team)):
            return []
        ratio = np.divide(*map(gradient_norm, self._joining.teams))
        factor = float(self._tensors.factors.nearest(np.array([ratio]))[0])
        if factor == 1 or not abs(ratio / factor - 1) < self._margin:
            return []
        call, (reason, parameters) = updates[0], scaled_gradient("the flat buffers", factor)
        suspect = Suspect.at(self._trace, call, Cause.COMMUNICATION, reason, parameters)
        suspect = replace(suspect, next_step=Statement.of(RankStep.CHECK_DIVISION))
        return [Finding(suspect, int(np.argmax(self._alignment.target_call == call)), ABSENT, call)]

    def _is_due_to_layout(self, finding: Finding) -> bool:
        """An absent stage has no calls, and each stage updates its own copy of a tied weight."""
        hands = self._tensors.hands
        return finding.suspect.kind is Cause.STRUCTURE and any(
            hand.team.surveyed.absent or finding.suspect.module in hand.team.tied_modules
            for hand in hands
        )

    def _on_ranks(self, finding: Finding) -> Finding:
        suspect, call = finding.suspect, int(self._alignment.target_call[finding.node])
        slot = ABSENT if finding.row == ABSENT else int(self._alignment.target_slot[finding.row])
        if slot != ABSENT and (unjoined := self._unjoined_source(slot)) != ABSENT:
            call, slot = int(self._trace.slots.call[unjoined]), unjoined
            later: dict[str, Parameter] = {"name": suspect.slot or suspect.call}
            suspect = replace(
                Suspect.at(self._trace, call, Cause.COMPUTATION, RankReason.UNJOINED, later, slot),
                next_step=Statement.of(RankStep.SAVE_TENSORS),
                confidence=Confidence.LOW,
                consequences=suspect.consequences,
            )
        elif slot != ABSENT and (found := self._in_communication(slot)):
            call, reason, parameters, step = found
            suspect = replace(
                Suspect.at(self._trace, call, Cause.COMMUNICATION, reason, parameters, slot),
                next_step=Statement.of(step),
                confidence=Confidence.HIGH,
                evidence=suspect.evidence,
                consequences=suspect.consequences,
            )
            slot = ABSENT  # all of the group's ranks are in it
        elif call != ABSENT:
            named = (
                s for s in self._trace.slots_of(call) if self._trace.slot_name(s) == suspect.slot
            )
            slot = next((s for s in named if self._team.pile.varies[s].any()), slot)
        if call == ABSENT:
            return finding
        return replace(finding, suspect=self._placed(suspect, call, slot))

    def _placed(self, suspect: Suspect, call: int, slot: int) -> Suspect:
        team = self._team
        ran = team.places_of(call)
        culprits = None if slot == ABSENT else culprits_of(self._joining, slot)
        places = [place for place in culprits.places if place in ran] if culprits else []
        rank = team.rank_at(call, (places or ran)[0])
        trace = team.read(rank)
        site = Site.fields_of(trace, team.own_call(call, (places or ran)[0]))
        details = []
        if culprits and places and culprits.twin:
            details.append(
                Statement.of(
                    RankDetail.SAME_SHARD, rank=rank, other=team.rank_at(call, culprits.twin)
                )
            )
        elif (everyone := self._ranks(call, ran)) != str(rank):
            row = ABSENT if slot == ABSENT else self._joining.row[slot]
            is_unknown = not places and row != ABSENT and self._tensors.piece[row] == ABSENT
            wrong = self._ranks(call, places or ran)
            detail = RankDetail.ON_ALL_RANKS if wrong == everyone else RankDetail.ON_RANKS
            detail = RankDetail.RANK_UNKNOWN if is_unknown else detail
            details.append(Statement.of(detail, ranks=wrong, group=everyone))
        if site["module"] != suspect.module and suspect.module:
            details.append(Statement.of(RankDetail.WHOLE_PATH, path=suspect.module))
        if team.pile.grid[1] > 1:
            site["micro_step"] = places[0][1] if places else None
        own_slot = suspect.slot and suspect.slot.replace(suspect.call, site["call"])
        site["source"], site["phase"] = suspect.source or site["source"], suspect.phase
        return replace(suspect, **site, slot=own_slot, joined_call=suspect.call).detailed(*details)

    def _ranks(self, call: int, places: list[Place]) -> str:
        return ranks_text(self._team.rank_at(call, place) for place in places)

    def _unjoined_source(self, slot: int) -> int:
        """The padded result that a collective made this value from, if it was not checked."""
        if (collective := self._collective_behind(slot)) == ABSENT:
            return ABSENT
        hand, taken = self._tensors.ours, self._digests[self._trace.slots_of(collective)[0]]
        unchecked = hand.slots[hand.is_padded & hand.is_output & ~self._tensors.is_joined]
        sources = unchecked[self._digests[unchecked] == taken]
        return int(sources[0]) if len(sources) else ABSENT

    def _in_communication(
        self, slot: int
    ) -> tuple[int, Sentence, dict[str, Parameter], Sentence] | None:
        """The call, the reason and the next step, if the fault is in what ranks tell each other."""
        hand, row = self._tensors.ours, int(self._joining.row[slot])
        if row == ABSENT:
            return None
        call = int(hand.call[row])
        if hand.is_unreduced[row]:
            return call, RankReason.NOT_REDUCED, {}, RankStep.ADD_REDUCTION
        collective = self._collective_behind(slot)
        if hand.kind[row] == CallKind.UPDATE and hand.form(row).role is Role.INPUT:
            name: dict[str, Parameter] = {"name": parameter_name(self._trace, slot)}
            if hand.overlaps[row].any() and not self._tensors.is_summed[row]:
                return call, RankReason.GRADIENT_NOT_REDUCED, name, RankStep.ADD_REDUCTION
            if (other := self._tied_with_another_gradient(call, slot)) != ABSENT:
                name["other"] = parameter_name(self._trace, other)
                return call, RankReason.TIED_NOT_REDUCED, name, RankStep.ADD_REDUCTION
            if (factor := self._factor(row)) != 1:
                call = call if collective == ABSENT else collective
                return call, *scaled_gradient(name["name"], factor), RankStep.CHECK_DIVISION
        elif collective != ABSENT and not self._adds_up(collective):
            operation = self._trace.calls.communication[collective][0].operation
            return (
                collective,
                RankReason.DELIVERS_OTHERWISE,
                {"operation": operation},
                RankStep.CHECK_GROUP,
            )
        return None

    def _tied_with_another_gradient(self, update: int, gradient: int) -> int:
        """The gradient of the same weight on another stage, if it is not the same as this one."""
        slots, skeleton, first = self._trace.slots, self._team.skeleton, self._team.pile.first
        is_updated = self._trace.calls.kind[slots.call] == CallKind.UPDATE
        weights = np.flatnonzero(is_updated & (slots.role == Role.PARAMETER))
        own = first["statistics"][weights[slots.call[weights] == update]][:1]
        if not len(own) or not own[0, MAX] > own[0, MIN]:
            return ABSENT
        for call in slots.call[weights[(first["statistics"][weights] == own).all(axis=1)]].tolist():
            other = self._trace.slots_of(call)[0]
            error = values.distance(first[[other]], first[[gradient]], slots.size[[gradient]])
            is_apart = skeleton.stage_of(call) != skeleton.stage_of(update)
            if is_apart and error[0] > self._tensors.tolerance:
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
