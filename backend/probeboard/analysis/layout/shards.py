"""Answers what each rank held of a joined value, and which of those pieces is wrong."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from probeboard.analysis.layout import values
from probeboard.analysis.layout.accumulator import MICRO, MODEL, GridCoord, ShardAccumulator
from probeboard.analysis.layout.distributed_run import flat_updates, gradient_norm
from probeboard.analysis.layout.plan import LayoutPlan
from probeboard.analysis.layout.survey import NO_DIGEST, is_embedding, parameter_name
from probeboard.analysis.layout.wording import listed, ranks_text
from probeboard.analysis.reasons import Parameter, Reason
from probeboard.analysis.reasons.ranks import RankDetail, RankReason
from probeboard.analysis.results import Cause, Site, Statement, Suspect
from probeboard.core.errors import InputError
from probeboard.core.operators import canonical_name
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Floats

_OF_THE_WORST = 0.1  # a piece with a smaller share of the worst piece's error only inherits


class Shards:
    """Calls and slots are those of `trace`, the target as the plan joined it."""

    def __init__(self, plan: LayoutPlan, trace: Trace) -> None:
        self._plan, self._run, self._tensors, self._trace = plan, plan.target, plan.tensors, trace
        self._digests = self._run.accumulator.digests.reshape(-1, len(trace.slots)).max(axis=0)

    def explains(self, suspect: Suspect) -> bool:
        """An absent stage has no calls, and each stage updates its own copy of a tied weight."""
        return suspect.kind is Cause.STRUCTURE and any(
            run.survey.absent or suspect.module in run.tied_modules for run in self._plan.runs
        )

    def factors(self) -> Floats:
        """By which ranks that sum in place of averaging, or the reverse, can scale a value."""
        return self._tensors.factors.allowed if len(self._run.mesh.coords) > 1 else np.ones(1)

    def flat_gradients(self) -> tuple[int, float] | None:
        """The first update of a flat buffer, and the gradients' norm over the golden run's."""
        if not (updates := flat_updates(self._run)):
            return None
        target, golden = map(gradient_norm, self._plan.runs)
        return updates[0], float(np.divide(target, golden))

    def varying_slot(self, call: int, name: str | None, otherwise: int) -> int:
        """The call's slot of this name, if its pieces differ."""
        named = (s for s in self._trace.slots_of(call) if self._trace.slot_name(s) == name)
        return next((s for s in named if self._run.accumulator.varies[s].any()), otherwise)

    def on_its_rank(self, suspect: Suspect, call: int, slot: int) -> Suspect:
        """Named as the rank names it whose piece of `slot` is the likeliest to be wrong."""
        run = self._run
        ran = run.places_of(call)
        culprits = None if slot == ABSENT else _culprits_of(self._plan, slot)
        places = [place for place in culprits.places if place in ran] if culprits else []
        odd_places, other_code = self._other_code_in(call, ran)
        places = odd_places or places
        rank = run.rank_at(call, (places or ran)[0])
        trace = run.read(rank)
        site = Site.fields_of(trace, run.own_call(call, (places or ran)[0]))
        details = [*other_code]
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

    def _other_code_in(
        self, module: int, ran: list[GridCoord]
    ) -> tuple[list[GridCoord], list[Statement]]:
        """Where only some ranks run operators of their own, and the others the golden run's."""
        calls, partner = self._trace.calls, self._plan.pairs.matching.target.partner
        inside = np.flatnonzero((calls.parent == module) & (calls.kind == CallKind.OPERATOR))
        where = {call: set(self._run.places_of(call)) for call in inside.tolist()}
        own = [call for call in where if partner[call] == ABSENT and where[call] < set(ran)]
        odd = {place for call in own for place in where[call]}
        usual = [call for call in where if partner[call] != ABSENT and not where[call] & odd]
        if not (own and usual):
            return [], []
        target, golden = (
            listed(canonical_name(calls.operator[call]) for call in some) for some in (own, usual)
        )
        return sorted(odd), [Statement.of(Reason.WRITTEN_OTHERWISE, target=target, golden=golden)]

    def _ranks(self, call: int, places: list[GridCoord]) -> str:
        return ranks_text(self._run.rank_at(call, place) for place in places)

    def unjoined_input_of(self, collective: int) -> int:
        """A padded result that the collective took, and that could not be checked; or ABSENT."""
        if collective == ABSENT:
            return ABSENT
        view, taken = self._tensors.ours, self._digests[self._trace.slots_of(collective)[0]]
        unchecked = view.slots[view.is_padded & view.is_output & ~self._tensors.is_joined]
        return next(iter(unchecked[self._digests[unchecked] == taken].tolist()), ABSENT)

    def missing_reduction(self, slot: int) -> tuple[RankReason, dict[str, Parameter]] | None:
        """If the pieces of this value are terms that no all-reduce added up."""
        view, row = self._tensors.ours, int(self._plan.row[slot])
        if row == ABSENT:
            return None
        if view.is_unreduced[row]:
            return RankReason.NOT_REDUCED, {}
        if view.kind[row] != CallKind.UPDATE or view.form(row).role is not Role.INPUT:
            return None
        name = parameter_name(self._trace, slot)
        if view.overlaps[row].any() and not self._tensors.is_summed[row]:
            return RankReason.GRADIENT_NOT_REDUCED, {"name": name}
        if (tied := self._tied_with_another_gradient(int(view.call[row]), slot)) != ABSENT:
            other = parameter_name(self._trace, tied)
            return RankReason.TIED_NOT_REDUCED, {"name": name, "other": other}
        return None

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

    def source_of(self, slot: int) -> int:
        """The latest earlier output with the same pieces. DTensors and msprobe record no edges."""
        same = self._digests[:slot] == self._digests[slot]
        same &= self._trace.slots.role[:slot] == Role.OUTPUT
        return int(np.flatnonzero(same).max(initial=ABSENT))

    def adds_up(self, call: int) -> bool:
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


class _Culprits(NamedTuple):
    places: list[GridCoord]  # the likeliest first
    twin: GridCoord | None = (
        None  # a piece that should hold another shard than the first, but does not
    )


def _culprits_of(plan: LayoutPlan, slot: int) -> _Culprits | None:
    """None if the evidence does not set any piece apart."""
    accumulator, row, piece = plan.target.accumulator, int(plan.row[slot]), int(plan.piece[slot])
    if piece != ABSENT:
        return _holders(accumulator, slot, piece) if accumulator.varies[slot].any() else None
    if row == ABSENT:
        return None
    places = _by_tensors(plan, row) or _by_norms(plan, row) or _by_extremes(plan, row)
    twins = _equal_shards(plan, row)
    if twins and (not places or twins[1] in places):
        return _Culprits([twins[1]], twins[0])
    if twins and twins[0] in places:
        return _Culprits([twins[0]], twins[1])
    return _Culprits(places) if places else None


def _holders(accumulator: ShardAccumulator, slot: int, piece: int) -> _Culprits:
    digests = accumulator.digests[..., slot].ravel()
    return _Culprits(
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
