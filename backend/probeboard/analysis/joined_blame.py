"""Traces what was found in a joined trace to the ranks and collectives that caused it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probeboard.analysis.across_ranks import LONGEST_CHAIN, SAME_FACTOR, scaled_gradient
from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose import Finding
from probeboard.analysis.layout import values
from probeboard.analysis.layout.accumulator import MICRO, MODEL, GridCoord, ShardAccumulator
from probeboard.analysis.layout.distributed_run import flat_updates, gradient_norm
from probeboard.analysis.layout.plan import LayoutPlan
from probeboard.analysis.layout.survey import NO_DIGEST, is_embedding, parameter_name
from probeboard.analysis.layout.wording import ranks_text
from probeboard.analysis.reasons import Parameter, Sentence
from probeboard.analysis.reasons.ranks import RankDetail, RankReason, RankStep
from probeboard.analysis.results import Cause, Confidence, Site, Statement, Suspect
from probeboard.core.errors import InputError
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT

_OF_THE_WORST = 0.1  # a piece with a smaller share of the worst piece's error only inherits


class Restatement(NamedTuple):
    call: int
    reason: Sentence
    parameters: dict[str, Parameter]
    next_step: Sentence
    slot: int = ABSENT  # an unchecked value that may be at fault. A collective's fault has none


class RankBlamer:
    def __init__(self, plan: LayoutPlan, alignment: Alignment) -> None:
        self._plan, self._run, self._tensors = plan, plan.target, plan.tensors
        self._alignment, self._trace = alignment, alignment.target
        self._causes = Causes(plan, alignment)

    def blame(self, findings: list[Finding]) -> list[Finding]:
        kept = [one for one in findings if not self._is_due_to_layout(one)]
        if not any(one.spreads for one in kept):
            kept = [*self._causes.in_flat_buffers(), *kept]
        return [*map(self._on_ranks, kept)]

    def _is_due_to_layout(self, finding: Finding) -> bool:
        """An absent stage has no calls, and each stage updates its own copy of a tied weight."""
        views = self._tensors.views
        return finding.suspect.kind is Cause.STRUCTURE and any(
            view.run.survey.absent or finding.suspect.module in view.run.tied_modules
            for view in views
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
            slot = next((s for s in named if self._run.accumulator.varies[s].any()), slot)
        if call == ABSENT:
            return finding
        return replace(finding, suspect=self._placed(suspect, call, slot))

    def _placed(self, suspect: Suspect, call: int, slot: int) -> Suspect:
        run = self._run
        ran = run.places_of(call)
        culprits = None if slot == ABSENT else culprits_of(self._plan, slot)
        places = [place for place in culprits.places if place in ran] if culprits else []
        rank = run.rank_at(call, (places or ran)[0])
        trace = run.read(rank)
        site = Site.fields_of(trace, run.own_call(call, (places or ran)[0]))
        details = []
        if culprits and places and culprits.twin:
            details.append(
                Statement.of(
                    RankDetail.SAME_SHARD, rank=rank, other=run.rank_at(call, culprits.twin)
                )
            )
        elif (everyone := self._ranks(call, ran)) != str(rank):
            row = ABSENT if slot == ABSENT else self._plan.row[slot]
            is_unknown = not places and row != ABSENT and self._tensors.piece[row] == ABSENT
            wrong = self._ranks(call, places or ran)
            detail = RankDetail.ON_ALL_RANKS if wrong == everyone else RankDetail.ON_RANKS
            detail = RankDetail.RANK_UNKNOWN if is_unknown else detail
            details.append(Statement.of(detail, ranks=wrong, group=everyone))
        if site["module"] != suspect.module and suspect.module:
            details.append(Statement.of(RankDetail.WHOLE_PATH, path=suspect.module))
        if run.accumulator.grid[MICRO] > 1:
            site["micro_step"] = places[0][1] if places else None
        own_slot = suspect.slot and suspect.slot.replace(suspect.call, site["call"])
        site["source"], site["phase"] = suspect.source or site["source"], suspect.phase
        return replace(suspect, **site, slot=own_slot, joined_call=suspect.call).detailed(*details)

    def _ranks(self, call: int, places: list[GridCoord]) -> str:
        return ranks_text(self._run.rank_at(call, place) for place in places)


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


class Causes:
    def __init__(self, plan: LayoutPlan, alignment: Alignment) -> None:
        self._plan, self._run, self._tensors = plan, plan.target, plan.tensors
        self._alignment, self._trace = alignment, alignment.target
        self._margin = max(SAME_FACTOR, 4 * plan.tensors.tolerance)
        self._digests = self._run.accumulator.digests.reshape(-1, len(self._trace.slots)).max(
            axis=0
        )

    def in_flat_buffers(self) -> list[Finding]:
        if not (updates := flat_updates(self._run)):
            return []
        ratio = np.divide(gradient_norm(self._run), gradient_norm(self._plan.golden))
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
        view, taken = self._tensors.ours, self._digests[self._trace.slots_of(collective)[0]]
        unchecked = view.slots[view.is_padded & view.is_output & ~self._tensors.is_joined]
        sources = unchecked[self._digests[unchecked] == taken].tolist()
        if not sources:
            return None
        call, later = int(self._trace.slots.call[sources[0]]), self._trace.slot_name(slot)
        return Restatement(
            call, RankReason.UNJOINED, {"name": later}, RankStep.SAVE_TENSORS, sources[0]
        )

    def in_communication(self, slot: int) -> Restatement | None:
        view, row = self._tensors.ours, int(self._plan.row[slot])
        if row == ABSENT:
            return None
        call = int(view.call[row])
        if view.is_unreduced[row]:
            return Restatement(call, RankReason.NOT_REDUCED, {}, RankStep.ADD_REDUCTION)
        collective = self._collective_behind(slot)
        if view.kind[row] == CallKind.UPDATE and view.form(row).role is Role.INPUT:
            return self._in_gradient(slot, collective)
        if collective == ABSENT or self._adds_up(collective):
            return None
        operation = self._trace.calls.communication[collective][0].operation
        reason = RankReason.DELIVERS_OTHERWISE
        return Restatement(collective, reason, {"operation": operation}, RankStep.CHECK_GROUP)

    def _in_gradient(self, slot: int, collective: int) -> Restatement | None:
        """One that an optimizer takes."""
        row, call = int(self._plan.row[slot]), int(self._trace.slots.call[slot])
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
        calls, slots, first = self._trace.calls, self._trace.slots, self._run.accumulator.first
        tied = self._run.tied_modules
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
        return float(1 / nearest[0]) if is_multiple and len(self._run.mesh.coords) > 1 else 1.0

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
        slots, accumulator = self._trace.slots, self._run.accumulator
        tensors = [s for s in self._trace.slots_of(call) if slots.kind[s] == ValueKind.TENSOR]
        if not self._trace.calls.communication[call][0].operation.startswith("all_reduce"):
            return False
        taken, given = accumulator.laid_out(np.array([tensors[0], tensors[-1]]), np.ones(2, int))[
            "statistics"
        ]
        typical = given[NORM] / np.sqrt(
            accumulator.size[tensors[-1]] / accumulator.count[tensors[-1]]
        )
        is_sum = (
            abs(taken[MEAN] * accumulator.grid[MODEL] - given[MEAN])
            <= self._tensors.tolerance * typical
        )
        return bool(is_sum and not accumulator.varies[tensors[-1], MODEL])


class Culprits(NamedTuple):
    places: list[GridCoord]  # the likeliest first
    twin: GridCoord | None = (
        None  # a piece that should hold another shard than the first, but does not
    )


def culprits_of(plan: LayoutPlan, slot: int) -> Culprits | None:
    """None if the evidence does not set any piece apart."""
    accumulator, row, piece = plan.target.accumulator, int(plan.row[slot]), int(plan.piece[slot])
    if piece != ABSENT:
        return _holders(accumulator, slot, piece) if accumulator.varies[slot].any() else None
    if row == ABSENT:
        return None
    places = _by_tensors(plan, row) or _by_norms(plan, row) or _by_extremes(plan, row)
    twins = _equal_shards(plan, row)
    if twins and (not places or twins[1] in places):
        return Culprits([twins[1]], twins[0])
    if twins and twins[0] in places:
        return Culprits([twins[0]], twins[1])
    return Culprits(places) if places else None


def _holders(accumulator: ShardAccumulator, slot: int, piece: int) -> Culprits:
    digests = accumulator.digests[..., slot].ravel()
    return Culprits(
        [accumulator.place_of(one) for one in np.flatnonzero(digests == digests[piece]).tolist()]
    )


@np.errstate(all="ignore")
def _by_tensors(plan: LayoutPlan, row: int) -> list[GridCoord]:
    if row not in plan.tensors.sharded or plan.tensors.is_summed[row]:
        return []
    ours, theirs = plan.tensors.sharded[row]
    errors = {}
    try:
        golden = theirs.whole()
        for shard in ours.shards:
            piece = np.real(shard.load()).astype(np.float64) * plan.tensors.factor[row]
            wanted = np.real(golden[np.ix_(*shard.indices)]).astype(np.float64)
            apart = np.where(piece == wanted, 0, piece - wanted)
            errors[shard.place] = np.nan_to_num(np.linalg.norm(apart), nan=np.inf, posinf=np.inf)
    except InputError:
        return []
    return _worst(errors)


def _by_norms(plan: LayoutPlan, row: int) -> list[GridCoord]:
    """If both runs have the same pieces, each can be held to its counterpart."""
    views = plan.tensors.views
    if not np.array_equal(*(view.extents[row] * view.is_cut[row] for view in views)):
        return []
    ours, theirs = (view.accumulator.norms[..., view.slots[row]] for view in views)
    cut = tuple(
        slice(n if is_cut else 1)
        for n, is_cut in zip(views[0].extents[row], views[0].is_cut[row], strict=True)
    )
    apart = np.nan_to_num(np.abs(ours[cut] * plan.tensors.factor[row] - theirs[cut]))
    return _worst({(d, m, t): float(apart[d, m, t]) for d, m, t in np.ndindex(apart.shape)})


def _by_extremes(plan: LayoutPlan, row: int) -> list[GridCoord]:
    """A piece that holds a value beyond the golden tensor's range is wrong for certain."""
    tensors = plan.tensors
    if tensors.is_summed[row] or not tensors.is_joined[row]:
        return []
    ours, theirs = (values["statistics"][row] for values in tensors.values)
    margin = tensors.tolerance * np.abs(theirs[[MAX, MIN]]).max()
    accumulator, slot = tensors.ours.accumulator, tensors.ours.slots[row]
    beyond = (
        (accumulator.highest[slot], not ours[MAX] <= theirs[MAX] + margin),
        (accumulator.lowest[slot], not ours[MIN] >= theirs[MIN] - margin),
    )
    return [
        accumulator.place_of(piece) for piece, is_beyond in beyond if is_beyond and piece != ABSENT
    ]


def _equal_shards(plan: LayoutPlan, row: int) -> tuple[GridCoord, GridCoord] | None:
    view = plan.tensors.ours
    statistics = plan.tensors.values[0]["statistics"][row]
    if not statistics[MAX] > statistics[MIN]:
        return None
    seen: dict[int, GridCoord] = {}
    digests = view.accumulator.digests[..., view.slots[row]]
    for piece in np.flatnonzero(digests != NO_DIGEST).tolist():
        place = view.accumulator.place_of(piece)
        earlier = seen.setdefault(int(digests[place]), place)
        if (np.not_equal(earlier, place) & view.is_cut[row]).any():
            return earlier, place
    return None


def _worst(errors: dict[GridCoord, float]) -> list[GridCoord]:
    most = max(errors.values(), default=0.0)
    ranked = sorted(errors, key=errors.__getitem__, reverse=True)
    wrong = [place for place in ranked if errors[place] >= _OF_THE_WORST * most > 0]
    return sorted(wrong) if len(wrong) == len(errors) else wrong
