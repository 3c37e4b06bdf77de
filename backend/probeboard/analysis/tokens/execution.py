"""Executes a token plan: one trace of each run, which holds only the tokens that both have."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np

from probeboard.analysis.align.alignment import assemble, pair
from probeboard.analysis.align.fusions import Merge
from probeboard.analysis.align.mappings import Mappings
from probeboard.analysis.diagnose.rows import weight_names
from probeboard.analysis.layout import values
from probeboard.analysis.measure.tokens import typical_norm
from probeboard.analysis.tokens.losses import Losses, closest_losses
from probeboard.analysis.tokens.pairing import Shared, StreamPairing
from probeboard.analysis.tokens.plan import TokenPlan
from probeboard.analysis.tokens.streams import Streams
from probeboard.core.sketch import sketch
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints, take
from probeboard.trace.garbage import collection_paused

# A token weighs no more than this many typical ones, so that a huge one cannot hide the rest.
# Gradients differ more in size, and the small ones are the least exact.
_HEAVIEST, _TYPICAL = 2.0, {Phase.FORWARD: 0.5, Phase.BACKWARD: 0.9}
_SAME_INTEGERS = 1e-6
_SAME_FACTOR = 0.01


class _Side:
    """One run's skeleton, with a record of `layout.values` and a form for each of its slots."""

    def __init__(self, streams: Streams, cells: Ints, losses: Losses | None) -> None:
        self.streams, self.losses = streams, losses
        self.skeleton, self.stream = streams.skeleton(losses is not None)
        slots, calls = self.skeleton.slots, self.skeleton.calls
        self.forms = slots.by_form(lambda form: form._replace(strides=None), object)
        self.held, self.digest = values.unknown(len(slots)), np.full(len(slots), ABSENT)
        self.phase, kind = calls.phase[slots.call], calls.kind[slots.call]
        self.is_summed = (kind == CallKind.GRADIENTS) & (slots.kind == ValueKind.TENSOR)
        self.is_whole = (slots.role == Role.PARAMETER) | (kind == CallKind.UPDATE)
        self.is_whole |= slots.kind != ValueKind.TENSOR
        self.is_estimated = np.zeros(len(slots), bool)
        self.loss = int(np.argmax(self.stream == ABSENT)) if losses else ABSENT
        known: dict[Hashable, Array] = {}
        for slot, stream in enumerate(self.stream.tolist()):
            if stream == ABSENT:
                continue
            if self.is_whole[slot]:
                self.held[slot] = self.members(slot, of_each_rank=True)[0]
            elif self.is_summed[slot]:
                self._add_up(slot)
            elif own := streams.sketches(stream):
                rows = own.row_of_cell[cells]
                if len(tokens := own.values[rows[rows != ABSENT]]):
                    if own.key not in known:
                        known[own.key] = self.record(slot, tokens, own.width)
                    self.hold(slot, known[own.key], len(tokens), own.width)

    def members(self, slot: int, *, of_each_rank: bool = False) -> Array:
        parts, slots = self.streams.members(int(self.stream[slot]))
        chosen = (
            slots[parts == part][: 1 if of_each_rank else None] for part in range(parts[-1] + 1)
        )
        traces = self.streams.run.traces
        return np.concatenate(
            [values.values_of(t.slots, one) for t, one in zip(traces, chosen, strict=False)]
        )

    def record(self, slot: int, tokens: Array, width: int, heaviest: float = math.inf) -> Array:
        """Of one value made of these tokens. Only its norm and sketch leave other tokens out."""
        record, members = values.unknown(1)[0], self.streams.statistics(int(self.stream[slot]))
        is_finite = np.isfinite(tokens[:, 0])
        norm = math.hypot(*tokens[is_finite, 0].tolist())
        peak = min(heaviest, float(tokens[is_finite, 0].max(initial=0)))
        members = np.nan_to_num(members, nan=0).clip(-peak, peak)
        typical = norm / math.sqrt(len(tokens) * width)
        mean = float(np.clip(members[:, MEAN].mean(), -typical, typical))
        extremes = [max(members[:, MAX].max(), mean), min(members[:, MIN].min(), mean)]
        extremes = extremes if any(extremes) else [peak, -peak]
        record["statistics"] = [*extremes, mean, norm] if is_finite.all() else np.nan
        record["known"], record["plain_norm"], record["sketch"] = True, norm, sketch(tokens[:, 1:])
        return np.asarray(record)

    def hold(self, slot: int, record: Array, count: int, width: int) -> None:
        shape = self.skeleton.slots.form_of(slot).shape
        trailing = (shape[start:] for start in range(len(shape), 0, -1))
        rest = next((one for one in trailing if math.prod(one) == width), (width,))
        self.held[slot], self.forms[slot] = record, self.forms[slot]._replace(shape=(count, *rest))

    def _add_up(self, slot: int) -> None:
        """Sketches add. The norm of a sum is known only as well as its sketch tells it."""
        members = self.members(slot)
        total, statistics = members[0].copy(), members["statistics"]
        if len(members) > 1:
            total["sketch"], total["checksum"] = members["sketch"].sum(axis=0), None
            total["plain_norm"] = norm = np.linalg.norm(total["sketch"].astype(np.float64))
            extremes = statistics[:, MAX].max(), statistics[:, MIN].min()
            total["statistics"] = *extremes, statistics[:, MEAN].sum(), norm
            total["counts"], total["known"] = 0, values.has_sketch(members).all()
            self.is_estimated[slot] = True
        self.held[slot] = total

    def gradient_factors(self) -> set[float]:
        """By what the summed gradients may be multiplied before the optimizer gets them."""
        run, trace = self.streams.run, self.skeleton
        ranks, passes = len(run.traces), len(set(run.tokens[0].pass_of_call.tolist()) - {ABSENT})
        is_given = (
            trace.slots.by_form(lambda form: form.key.endswith(".grad"), bool) & self.is_whole
        )
        given, left = (
            dict(
                zip(
                    weight_names(trace, np.flatnonzero(chosen)),
                    self.held["sketch"][chosen],
                    strict=True,
                )
            )
            for chosen in (is_given, self.is_summed)
        )
        both = np.array(
            [(given[name], left[name]) for name in given if name in left], float
        ).reshape(-1, 2, 64)
        ratio = np.nansum(both[:, 0] * both[:, 1]) / np.nansum(both[:, 1] ** 2)
        # A loop may divide by the number of micro batches at the end, and not in each loss.
        late = (
            one for one in (1 / passes, 1 / passes / ranks) if abs(ratio / one - 1) < _SAME_FACTOR
        )
        return {1 / ranks, 1.0, *late}

    def trace(self) -> Trace:
        run, locations = self.streams.run, np.full(len(self.forms), None, object)
        slots = values.filled(self.skeleton.slots, self.held, self.forms, locations)
        return replace(
            self.skeleton,
            slots=replace(slots, digest=self.digest.copy()),
            tensors=None,
            warnings=[warning for trace in run.traces for warning in trace.warnings],
            complete=all(trace.complete for trace in run.traces),
        )


@np.errstate(all="ignore")
def execute(plan: TokenPlan, mappings: Mappings, *, forward_only: bool) -> StreamPairing:
    """`forward_only` leaves out the loss and all that follows it."""
    with collection_paused():
        sides = []
        for sequences, cells in plan.sides:
            losses = None if forward_only else Losses.of(sequences.run)
            sides.append(_Side(Streams(sequences, forward_only=forward_only), cells, losses))
        target, golden = sides
        factors = _gradient_factors(target, golden)
        for side, factor in zip(sides, factors, strict=True):
            scaled = (side.phase == Phase.BACKWARD) & ~side.is_whole
            side.held[scaled] = values.scaled(side.held[scaled], np.full(scaled.sum(), factor))
        traces = target.trace(), golden.trace()
        pairs = pair(*traces, mappings)
        if ABSENT not in (target.loss, golden.loss):  # also where only one run wraps its model
            pairs.partner[pairs.partner == golden.loss] = ABSENT
            pairs.partner[target.loss] = golden.loss
        pairing = StreamPairing(
            plan,
            (target.streams, golden.streams),
            assemble(pairs, *traces),
            (target.stream, golden.stream),
            is_joined=True,
        )
        pairing.gradient_factors = factors
        _Refinement(pairing, target, golden).apply(pairs.partner)
        pairing.alignment = assemble(pairs, target.trace(), golden.trace())
    return pairing


def _gradient_factors(target: _Side, golden: _Side) -> tuple[float, float]:
    """Of those that each run allows, the two that make the gradients most alike in size."""
    sizes = [np.nansum(side.held["plain_norm"][side.is_summed] ** 2) for side in (target, golden)]
    averaged = tuple(1 / len(side.streams.run.traces) for side in (target, golden))
    choices = [averaged, *sorted(product(target.gradient_factors(), golden.gradient_factors()))]
    gaps = [abs(np.log(sizes[0] * own**2 / (sizes[1] * other**2))) for own, other in choices]
    own, other = choices[int(np.nan_to_num(gaps, nan=0, posinf=0).round(6).argmin())]
    return own, other


class _Refinement:
    """Once slots are paired, each pair is cut down to what both of them hold."""

    def __init__(self, pairing: StreamPairing, target: _Side, golden: _Side) -> None:
        self._pairing, self._sides = pairing, (target, golden)
        self._known: dict[Hashable, list[Array]] = {}

    def apply(self, partner: Ints) -> None:
        target, golden = self._sides
        merges = {one.target_slot: one for one in self._pairing.alignment.merges}
        relative = set(self._of_shifted_positions())
        for slots in zip(
            np.flatnonzero(partner != ABSENT).tolist(),
            partner[partner != ABSENT].tolist(),
            strict=True,
        ):
            slot, other = slots
            if slot == target.loss or other == golden.loss:
                self._losses(slots)
            elif target.is_whole[slot] or golden.is_whole[other]:
                self._whole(slots)
            elif slot in merges and self._has_estimates(merges[slot]):
                self._forget(slots)
            elif target.is_summed[slot]:
                self._gradients(slots)
            elif target.streams.key(int(target.stream[slot])) in relative:
                self._forget(slots)
            elif shared := self._pairing.shared(int(target.stream[slot])):
                self._tokens(slots, shared)
            else:
                self._forget(slots)
        for stream in range(len(target.streams)) if relative else ():
            if target.streams.key(stream) in relative:
                self._pairing.partner[stream] = ABSENT
        for side, paired in zip(
            self._sides, (np.flatnonzero(partner != ABSENT), partner), strict=True
        ):
            _drop_bookkeeping(side, np.isin(np.arange(len(side.forms)), paired))

    def _has_estimates(self, merge: Merge) -> bool:
        """A sum of gradients is known only by its sketch, and those of parts do not join."""
        whole, split = self._sides[:: 1 if merge.fusion.in_target else -1]
        return bool(whole.is_estimated[merge.fused] or split.is_estimated[merge.parts].any())

    def _forget(self, slots: tuple[int, int]) -> None:
        """With one shape on both sides, or that would be a finding."""
        shape = self._sides[1].forms[slots[1]].shape
        for side, slot in zip(self._sides, slots, strict=True):
            side.held[slot], side.forms[slot] = (
                values.unknown(1)[0],
                side.forms[slot]._replace(shape=shape),
            )

    def _losses(self, slots: tuple[int, int]) -> None:
        target, golden = (side.losses for side in self._sides)
        plan = self._pairing.plan
        is_whole = plan.is_complete or all(side.run.has_backward for side, _ in plan.sides)
        if not (target and golden and is_whole):
            return self._forget(slots)
        totals = closest_losses(target, golden, self._pairing.gradient_factors)
        for side, slot, losses, total in zip(
            self._sides, slots, (target, golden), totals, strict=True
        ):
            record = values.unknown(1)[0]
            record["statistics"], record["known"] = [total, total, total, abs(total)], True
            record["plain_norm"], record["sketch"] = abs(total), sketch(np.array([total]))
            side.held[slot] = record
            side.forms[slot] = side.forms[slot]._replace(dtype=losses.dtype, spelling=losses.dtype)
        return None

    def _whole(self, slots: tuple[int, int]) -> None:
        """A weight, an update or a setting. Of several ranks' copies, the worst stands for all."""
        sides = list(zip(self._sides, slots, strict=True))
        forms = [side.forms[slot] for side, slot in sides]
        if forms[1].role is Role.PARAMETER and forms[1].requires_grad is not True:
            # A buffer that each pass writes, or that is as large as the batch, is a cache.
            varies = (
                np.ptp(side.streams.statistics(int(side.stream[slot])), axis=0).any()
                for side, slot in sides
            )
            if any(varies) or (forms[0].shape != forms[1].shape and "weight" not in forms[1].key):
                return self._forget(slots)
        (target, slot), (golden, other) = sides
        if len(target.streams.run.traces) > 1 and forms[0].kind is ValueKind.TENSOR:
            copies = target.members(slot, of_each_rank=True)
            expected = np.repeat(golden.held[other], len(copies))
            apart = values.distance(
                copies, expected, np.full(len(copies), math.prod(forms[0].shape))
            )
            target.held[slot] = copies[np.nan_to_num(apart).argmax()]
        return None

    def _gradients(self, slots: tuple[int, int]) -> None:
        """The statistics of a sum are estimates, so they must not differ unless the sketches do."""
        sides = list(zip(self._sides, slots, strict=True))
        estimated = [side.is_estimated[slot] for side, slot in sides]
        (rough, slot), (exact, other) = sides if estimated[0] else sides[::-1]
        own, known = (
            one["sketch"].astype(np.float64) for one in (rough.held[slot], exact.held[other])
        )
        ratio = own @ known / (known @ known)
        if any(estimated) and np.isfinite([ratio, *rough.held[slot]["statistics"]]).all():
            is_clear = abs(ratio - 1) > np.linalg.norm(own - known) / np.linalg.norm(known) / 2
            factor = np.linalg.norm(own) / np.linalg.norm(known) if is_clear else 1.0
            rough.held["statistics"][slot] = exact.held["statistics"][other] * factor
            rough.held["plain_norm"][slot] = exact.held["plain_norm"][other] * factor

    def _tokens(self, slots: tuple[int, int], shared: Shared) -> None:
        (target, golden), phase = self._sides, Phase(self._sides[0].phase[slots[0]])
        is_float = target.skeleton.slots.roundoff[slots[0]] > 0
        own, other = shared.target.astype(np.float64), shared.golden.astype(np.float64)
        if "label" in golden.forms[slots[1]].key and not is_float:
            # Nothing predicts a first token, so packing may well give it another label.
            is_first = self._pairing.plan.position[shared.pairs] == 0
            own[is_first] = own[is_first] if is_first.all() else other[is_first]
        if phase is Phase.BACKWARD:
            own, other = (
                one * factor
                for one, factor in zip((own, other), self._pairing.gradient_factors, strict=True)
            )
        if shared.key not in self._known or not is_float:
            heaviest = (
                _HEAVIEST * typical_norm(other, _TYPICAL.get(phase, 1.0)) if is_float else math.inf
            )
            weight = np.fmin(heaviest / other[:, :1], 1) if heaviest else 1.0
            weight = np.where(np.isfinite(other[:, :1]), weight, 1)
            records = [
                side.record(slot, tokens * weight, shared.width, heaviest or math.inf)
                for side, slot, tokens in zip(self._sides, slots, (own, other), strict=True)
            ]
            # The means are of whole tensors, padding and all, so they are no evidence.
            norms = [float(record["plain_norm"]) for record in records]
            if norms[1] and np.isfinite(records[0]["statistics"][NORM]):
                mean = np.nan_to_num(records[1]["statistics"][MEAN])
                records[0]["statistics"][MEAN] = mean * norms[0] / norms[1]
            self._known[shared.key] = records
        golden.hold(slots[1], self._known[shared.key][1], len(other), shared.width)
        target.held[slots[0]] = self._known[shared.key][0]
        target.forms[slots[0]] = target.forms[slots[0]]._replace(shape=golden.forms[slots[1]].shape)
        if not is_float:
            differ = (np.abs(own - other) > _SAME_INTEGERS * other[:, :1]).any()
            target.digest[slots[0]], golden.digest[slots[1]] = differ, 0

    def _of_shifted_positions(self) -> Iterator[Hashable]:
        """Rotary embeddings heed only the distance between tokens, so they may start anywhere.

        These are the keys of the positions, and of what modules with no weights make of them.
        """
        plan, target = self._pairing.plan, self._sides[0]
        if not plan.is_only_shifted:
            return
        trace, given = target.skeleton, plan.target.run.column("positions")[plan.target_cell]
        slots, keys = trace.slots, []
        is_integer = (slots.kind == ValueKind.TENSOR) & (slots.roundoff == 0) & ~target.is_whole
        for slot in np.flatnonzero(is_integer & (slots.role == Role.INPUT)).tolist():
            own = target.streams.sketches(int(target.stream[slot]))
            if own and np.array_equal(
                take(own.values[:, 0], own.row_of_cell[plan.target_cell], -1), given
            ):
                keys.append(own.key[0])
                beside = trace.slots_of(call := int(slots.call[slot]))
                if any(slots.form_of(one).key == "weight" for one in beside):
                    return
                if call not in trace.calls.parent:
                    results = (one for one in beside if slots.role[one] == Role.OUTPUT)
                    keys += [target.streams.key(int(target.stream[one])) for one in results]
        yield from keys


def _drop_bookkeeping(side: _Side, is_paired: Bools) -> None:
    """One layout needs positions that the other implies, and a model may return a cache."""
    slots, calls = side.skeleton.slots, side.skeleton.calls
    is_result = (slots.role == Role.OUTPUT) & (calls.parent[slots.call] == ABSENT)
    is_later = is_result & np.append(False, is_result[:-1] & (np.diff(slots.call) == 0))
    is_idle = is_later & ~side.held["known"][:, MAX] & (side.stream != ABSENT)
    is_idle |= ~is_paired & ~side.is_whole & (slots.role == Role.INPUT) & (slots.roundoff == 0)
    for slot in np.flatnonzero(is_idle):
        side.forms[slot] = side.forms[slot]._replace(kind=ValueKind.CONTEXT)
