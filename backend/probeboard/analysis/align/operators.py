"""Pairs the operators that each pair of modules ran, by name, shapes and arguments."""

from collections import defaultdict

import numpy as np

from probeboard.analysis.align.by_result import pair_by_result
from probeboard.analysis.align.sequences import pair_in_order
from probeboard.analysis.align.sides import Body, Side, Sides, indices
from probeboard.trace import CallKind, Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT, Ints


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


def _descriptions(sides: Sides, side: Side, paths: dict[str, str] | None) -> list[list[int]]:
    """Ever looser hashes of each call. One that is paired already matches only its partner."""
    calls = side.calls
    modules = calls.module if paths is None else [paths.get(path or "") for path in calls.module]
    names = [hash(job or path or "") for job, path in zip(side.job, modules, strict=True)]
    free = np.array(names, np.int64) + calls.phase
    shapes, exact = argument_digests(side)
    pair = sides.pair_ids(side)
    return [np.where(pair == ABSENT, free + detail, pair).tolist() for detail in (exact, shapes, 0)]


class OperatorPairing:
    def __init__(self, sides: Sides, paths: dict[str, str]) -> None:
        self._sides = sides
        ours = _descriptions(sides, sides.ours, paths)
        theirs = _descriptions(sides, sides.theirs, None)
        self._keys = [(a.__getitem__, b.__getitem__) for a, b in zip(ours, theirs, strict=True)]

    def pair_forward(self) -> list[Body]:
        sides = self._sides
        nested = _nests_operators(sides.ours) and _nests_operators(sides.theirs)
        ours, theirs = self._bodies(sides.ours, nested), self._bodies(sides.theirs, nested)
        bodies = [
            Body(owner, Phase(phase), ours.get((owner, phase), []), theirs.get((owner, phase), []))
            for owner, phase in ours | theirs
        ]
        for body in bodies:
            pairs = list(pair_in_order(body.target, body.golden, self._keys))
            sides.join(pairs)
            if len(pairs) < max(len(body.target), len(body.golden)):
                pair_by_result(sides, body)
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
        pair, phase = self._sides.pair_ids(side).tolist(), side.phase
        for call in indices(members & side.is_original):
            outer = parents[call] if nested else ABSENT
            while outer != ABSENT and pair[outer] == ABSENT:
                outer = parents[outer]
            bodies[ABSENT if outer == ABSENT else pair[outer], phase[call]].append(call)
        return bodies


def _nests_operators(side: Side) -> bool:
    """Whether the dump says which module ran each operator, even if that is always the root."""
    first = indices(side.is_operator)[:1]
    is_known = any(side.calls.module[call] is not None for call in first)
    return is_known and CallKind.MODULE in side.kind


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
