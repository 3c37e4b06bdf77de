"""Turns what was found in a joined trace into suspects on the ranks that ran the calls."""

from dataclasses import replace

from probeboard.analysis.diagnose import Finding
from probeboard.analysis.parallel.causes import Causes, Restatement
from probeboard.analysis.parallel.culprits import culprits_of
from probeboard.analysis.parallel.joining import Joining
from probeboard.analysis.parallel.pile import MICRO, Place
from probeboard.analysis.parallel.wording import ranks_text
from probeboard.analysis.reasons.ranks import RankDetail
from probeboard.analysis.results import Cause, Confidence, Site, Statement, Suspect
from probeboard.trace import Trace
from probeboard.trace.arrays import ABSENT


class RankBlamer:
    def __init__(self, joining: Joining) -> None:
        self._joining, self._team, self._tensors = joining, joining.target, joining.tensors
        self._alignment, self._trace = joining.alignment, joining.alignment.target
        self._causes = Causes(joining)

    def blame(self, findings: list[Finding]) -> list[Finding]:
        kept = [one for one in findings if not self._is_due_to_layout(one)]
        if not any(one.spreads for one in kept):
            kept = [*self._causes.in_flat_buffers(), *kept]
        return [*map(self._on_ranks, kept)]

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
        causes = self._causes
        if slot != ABSENT and (
            found := causes.in_unjoined_result(slot) or causes.in_communication(slot)
        ):
            suspect = _restated(suspect, self._trace, found, slot)
            call, slot = found.call, found.slot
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
        if team.pile.grid[MICRO] > 1:
            site["micro_step"] = places[0][1] if places else None
        own_slot = suspect.slot and suspect.slot.replace(suspect.call, site["call"])
        site["source"], site["phase"] = suspect.source or site["source"], suspect.phase
        return replace(suspect, **site, slot=own_slot, joined_call=suspect.call).detailed(*details)

    def _ranks(self, call: int, places: list[Place]) -> str:
        return ranks_text(self._team.rank_at(call, place) for place in places)


def _restated(suspect: Suspect, trace: Trace, found: Restatement, slot: int) -> Suspect:
    is_checked = found.slot == ABSENT
    kind = Cause.COMMUNICATION if is_checked else Cause.COMPUTATION
    slot = slot if is_checked else found.slot
    return replace(
        Suspect.at(trace, found.call, kind, found.reason, found.parameters, slot),
        next_step=Statement.of(found.next_step),
        confidence=Confidence.HIGH if is_checked else Confidence.LOW,
        evidence=suspect.evidence,
        consequences=suspect.consequences,
    )
