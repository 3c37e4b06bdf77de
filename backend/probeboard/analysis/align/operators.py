"""Pairs the operators that each pair of modules ran, fused against unfused included."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.align.conventions import REARRANGING, UNFUSED_ENDINGS, WEIGHTED
from probeboard.analysis.align.sequences import pair_in_order
from probeboard.analysis.align.sides import Side, Sides, indices
from probeboard.trace import CallKind, Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT, Ints

_REACH = 64  # how many unpaired operators are tried as the counterpart of one


class Body(NamedTuple):
    """What a pair of modules ran: operators, and paired modules as landmarks among them."""

    owner: int  # the target's call; ABSENT outside any paired module
    ours: list[int]
    theirs: list[int]


def argument_digests(side: Side) -> tuple[Ints, Ints]:
    """For each operator call, a hash of its input shapes, and one with its numbers too."""
    slots = side.slots
    counted = (slots.role == Role.INPUT) & side.is_operator[slots.call]
    shapes = slots.by_form(
        lambda form: hash(form.shape) if form.kind is ValueKind.TENSOR else 0, np.int64
    )
    is_plain_number = (slots.kind == ValueKind.NUMBER) & ~slots.masked
    numbers = np.where(is_plain_number, slots.statistics[:, 0], 0.0).view(np.int64)
    return (
        side.sum_by_call(np.where(counted, shapes, 0)),
        side.sum_by_call(np.where(counted, shapes + (numbers >> 11), 0)),
    )


class _Keys:
    """Ever looser descriptions of a call. One that is paired already matches only its partner."""

    def __init__(self, sides: Sides, side: Side, paths: dict[str, str] | None) -> None:
        self._sides, self._side, self._paths = sides, side, paths

    @cached_property
    def _digests(self) -> list[list[int]]:
        return [digest.tolist() for digest in argument_digests(self._side)]

    def name(self, call: int) -> Hashable:
        side = self._side
        if not side.is_free(call):
            return self._sides.pair_id(side, call)
        if side.kind[call] == CallKind.OPERATOR:
            return side.job[call], side.phase[call]
        path = side.calls.module[call] or ""
        return path if self._paths is None else self._paths.get(path)

    def shapes(self, call: int) -> Hashable:
        return self.name(call), self._side.is_free(call) and self._digests[0][call]

    def exact(self, call: int) -> Hashable:
        return self.name(call), self._side.is_free(call) and self._digests[1][call]


class OperatorPairing:
    def __init__(self, sides: Sides, paths: dict[str, str]) -> None:
        self._sides = sides
        ours, theirs = _Keys(sides, sides.ours, paths), _Keys(sides, sides.theirs, None)
        self._keys = [(ours.exact, theirs.exact), (ours.shapes, theirs.shapes)]
        self._keys.append((ours.name, theirs.name))

    def pair_forward(self) -> list[Body]:
        sides = self._sides
        nested = _nests_operators(sides.ours) and _nests_operators(sides.theirs)
        their_bodies = self._bodies(sides.theirs, nested)
        bodies = [
            Body(owner, calls, their_bodies[owner, phase])
            for (owner, phase), calls in self._bodies(sides.ours, nested).items()
            if (owner, phase) in their_bodies
        ]
        for body in bodies:
            pairs = list(pair_in_order(body.ours, body.theirs, self._keys))
            sides.join(pairs)
            if len(pairs) < max(len(body.ours), len(body.theirs)):
                self._pair_rewritten(body)
        return bodies

    def pair_leftover_backward(self) -> None:
        """Where either side lacks the forward records, backward calls go by their own sequence."""
        both = (self._sides.ours, self._sides.theirs)
        free = [
            (side.calls.phase == Phase.BACKWARD)
            & (side.calls.partial | (side.calls.kind == CallKind.MODULE))
            & (np.array(side.partner, np.int64) == ABSENT)
            for side in both
        ]
        if any((mask & side.is_original).any() for mask, side in zip(free, both, strict=True)):
            self._sides.join(list(pair_in_order(indices(free[0]), indices(free[1]), self._keys)))

    def _bodies(self, side: Side, nested: bool) -> dict[tuple[int, int], list[int]]:
        """By owner and phase. An unpaired module's operators count as its parent's."""
        calls, parents = side.calls, _parents(side)
        bodies: dict[tuple[int, int], list[int]] = defaultdict(list)
        members = side.is_operator & ~calls.partial
        if nested:
            members |= (calls.kind == CallKind.MODULE) & (np.array(side.partner) != ABSENT)
        for call in indices(members & side.is_original):
            outer = parents[call] if nested else ABSENT
            while outer != ABSENT and side.partner[outer] == ABSENT:
                outer = parents[outer]
            owner = ABSENT if outer == ABSENT else self._sides.pair_id(side, outer)
            bodies[owner, side.phase[call]].append(call)
        return bodies

    def _pair_rewritten(self, body: Body) -> None:
        """Names have said all that they can, so results decide."""
        sides = self._sides
        for ours, theirs in list(self._gaps(body)):
            self._pair_fused(ours, theirs, in_module=body.owner != ABSENT)
        for ours, theirs in list(self._gaps(body)):
            for call in ours:
                same = (o for o in theirs[:_REACH] if self._gives_the_same(call, o))
                if (other := next(same, None)) is not None:
                    sides.join([(call, other)])
                    del theirs[: theirs.index(other) + 1]

    def _gaps(self, body: Body) -> Iterator[tuple[list[int], list[int]]]:
        """The free operators of each side that lie between two neighbouring pairs."""
        ours, theirs = self._sides.ours, self._sides.theirs
        before: dict[int, list[int]] = {}
        gap: list[int] = []
        for call in body.theirs:
            if theirs.partner[call] == ABSENT:
                gap.append(call)
            else:
                before[theirs.partner[call]], gap = gap, []
        before[ABSENT], gap = gap, []
        for call in [*body.ours, ABSENT]:
            if call != ABSENT and ours.partner[call] == ABSENT:
                gap.append(call)
            else:
                if gap and before.get(call):
                    yield gap, before[call]
                gap = []

    def _pair_fused(self, ours: list[int], theirs: list[int], in_module: bool) -> None:
        """A fused operator pairs with the last of those that it stands for."""
        left, right = self._sides.ours.job, self._sides.theirs.job
        for call in ours:
            if endings := UNFUSED_ENDINGS.get(left[call]):
                candidates = [(call, other) for other in theirs if right[other] in endings]
                self._join_nearest(candidates, must_agree=in_module and left[call] in WEIGHTED)
        for other in theirs:
            if endings := UNFUSED_ENDINGS.get(right[other]):
                candidates = [(call, other) for call in ours if left[call] in endings]
                self._join_nearest(candidates, must_agree=in_module and right[other] in WEIGHTED)

    def _join_nearest(self, candidates: list[tuple[int, int]], must_agree: bool) -> None:
        """If no result agrees, the fault may be in here, and the last that fits is the result.

        With weights it must agree: these two show none to compare, and their module does.
        """
        sides = self._sides
        free = [p for p in candidates if sides.ours.is_free(p[0]) and sides.theirs.is_free(p[1])]
        distances = {pair: sides.output_distance(*pair) for pair in free[:_REACH]}
        fitting = [pair for pair, distance in distances.items() if distance < np.inf]
        if not fitting:
            return
        nearest = min(reversed(fitting), key=distances.__getitem__)
        if distances[nearest] <= sides.likeness.tolerance():
            sides.join([nearest])
        elif not must_agree:
            sides.join([fitting[-1]])

    def _gives_the_same(self, call: int, other: int) -> bool:
        """Statistics cannot tell what only moves elements from what made them, so that is out."""
        sides = self._sides
        return (
            sides.ours.job[call] not in REARRANGING
            and sides.theirs.job[other] not in REARRANGING
            and sides.output_distance(call, other) <= sides.likeness.tolerance()
            and not (_passes_on(sides.ours, call) or _passes_on(sides.theirs, other))
        )


def _passes_on(side: Side, call: int) -> bool:
    """Whether its result is its input, as that of a dropout which is off."""
    taken, given = side.main_input[call], side.main_output[call]
    statistics = side.slots.statistics
    return taken != ABSENT and statistics[taken].tobytes() == statistics[given].tobytes()


def _nests_operators(side: Side) -> bool:
    return bool((side.is_operator & (side.calls.parent != ABSENT)).any())


def _parents(side: Side) -> list[int]:
    """Where a partial dump gives a module no parent, its path names one: the nearest to end."""
    calls = side.calls
    parents: list[int] = calls.parent.tolist()
    is_module = (calls.kind == CallKind.MODULE) & (calls.phase == Phase.FORWARD) & side.is_original
    orphans = [
        c for c in indices(is_module & (calls.parent == ABSENT)) if "." in (calls.module[c] or "")
    ]
    by_path: dict[str | None, list[int]] = defaultdict(list)
    for call in indices(is_module) if orphans else ():
        by_path[calls.module[call]].append(call)
    for call in orphans:
        path = calls.module[call] or ""
        while (path := path.rpartition(".")[0]) and path not in by_path:
            pass
        if path:
            parents[call] = min(by_path[path], key=lambda outer: (outer < call, abs(outer - call)))
    return parents
