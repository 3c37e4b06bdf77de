"""Pairs calls: modules by occurrence, their operators by sequence, backward by forward.

Operators that their names leave over, as fused against unfused, pair by their results.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import islice

import numpy as np

from probeboard.analysis.align.matching import Body, Matching, Side, indices, pair_in_order
from probeboard.analysis.align.modules import pair_modules
from probeboard.analysis.align.overrides import Overrides
from probeboard.core.operators import Trait, has_trait, job_of, op_info, value_name
from probeboard.trace import CallKind, Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT, Ints, take

_Keyed = Iterable[tuple[int, Hashable]]
_REACH = 64  # how many unpaired operators are tried as the counterpart of one

_Pair = tuple[int, int]


def pair_calls(matching: Matching, overrides: Overrides) -> list[Body]:
    """Fill in each side's partners. Return what each pair of modules ran."""
    target, golden = matching.target, matching.golden
    if not overrides.pair_calls and _run_the_same_program(target, golden):
        target.partner, golden.partner = (
            list(range(len(target.calls))),
            list(range(len(target.calls))),
        )
        return []
    matching.excluded = {call for call, other in overrides.calls.items() if other == ABSENT}
    matching.join(
        (call, other) for call, other in reversed(overrides.calls.items()) if other != ABSENT
    )
    for call, operator in overrides.operators.items():
        target.job[call] = job_of(operator)

    paths = pair_modules(matching, overrides)
    if matching.fusions:  # their operators work on values of other widths
        fused = {
            p for one in matching.fusions for p in ([one.fused] if one.in_target else one.parts)
        }
        matching.excluded.update(
            call for call in indices(target.is_operator) if target.calls.module[call] in fused
        )

    def by_occurrence(keyed: Callable[[Side, Callable[[int], str | None]], _Keyed]) -> None:
        target_keys = keyed(target, lambda call: paths.get(target.calls.module[call] or ""))
        _pair_by_occurrence(
            matching, target_keys, keyed(golden, lambda c: golden.calls.module[c] or "")
        )

    by_occurrence(_module_calls)
    _pair_saved(matching, overrides)
    operators = _OperatorPairing(matching, paths)
    bodies = operators.pair_forward()
    _pair_by_occurrence(
        matching, _derived_calls(matching, target), _derived_calls(matching, golden)
    )
    by_occurrence(_gradient_calls)
    by_occurrence(_update_calls)
    operators.pair_leftover_backward()
    return bodies


def _run_the_same_program(target: Side, golden: Side) -> bool:
    """The usual case, which needs no search."""
    return (
        target.calls.name == golden.calls.name
        and np.array_equal(target.calls.parent, golden.calls.parent)
        and np.array_equal(argument_digests(target)[1], argument_digests(golden)[1])
    )


def _pair_by_occurrence(matching: Matching, target: _Keyed, golden: _Keyed) -> None:
    """The nth call with a key pairs with the other side's nth."""
    waiting: dict[Hashable, list[int]] = defaultdict(list)
    for call, key in reversed(list(golden)):
        if matching.golden.partner[call] == ABSENT:
            waiting[key].append(call)
    partner = matching.target.partner
    keyed = [(call, key) for call, key in target if partner[call] == ABSENT]
    if matching.excluded:
        keyed = list(_without_surplus(keyed, waiting, matching.excluded))
    matching.join((call, waiting[key].pop()) for call, key in keyed if waiting[key])


def _without_surplus(
    keyed: list[tuple[int, Hashable]], waiting: dict[Hashable, list[int]], excluded: set[int]
) -> Iterator[tuple[int, Hashable]]:
    """A call that a mapping leaves unpaired gives up its turn only if it is one too many."""
    count = Counter(key for _, key in keyed)
    for call, key in keyed:
        if call in excluded and count[key] > len(waiting[key]):
            count[key] -= 1
        else:
            yield call, key


def _module_calls(side: Side, path_of: Callable[[int], str | None]) -> _Keyed:
    is_module = (side.calls.kind == CallKind.MODULE) & (side.calls.phase != Phase.BACKWARD)
    return ((call, path_of(call)) for call in indices(side.is_original & is_module))


def _gradient_calls(side: Side, path_of: Callable[[int], str | None]) -> _Keyed:
    """Last first: a writer that keeps one record for each module keeps the last."""
    for call in reversed(indices(side.calls.kind == CallKind.GRADIENTS)):
        yield call, path_of(call)


def _update_calls(side: Side, path_of: Callable[[int], str | None]) -> _Keyed:
    for call in indices(side.calls.kind == CallKind.UPDATE):
        forms = map(side.slots.form_of, side.trace.slots_of(call))
        name = next((form.key for form in forms if form.role is Role.PARAMETER), "")
        yield call, (path_of(call), value_name(name))


def _derived_calls(matching: Matching, side: Side) -> _Keyed:
    """Backward and recomputed calls, keyed by the pair of the call that they come from."""
    calls = side.calls
    is_backward = calls.twin != ABSENT
    pair = take(matching.pair_ids(side), np.where(is_backward, calls.twin, calls.repeats), ABSENT)
    derived = pair != ABSENT
    return zip(indices(derived), (2 * pair + is_backward)[derived].tolist(), strict=True)


def _pair_saved(matching: Matching, overrides: Overrides) -> None:
    """By name. Those that a mapping renames, and any left over, go by key and occurrence."""
    target, golden = matching.target.calls, matching.golden.calls
    left, right = (np.flatnonzero(c.kind == CallKind.SAVED).tolist() for c in (target, golden))
    keys = {
        call: overrides.saved.get(target.operator[call], target.operator[call]) for call in left
    }
    names = {
        call: key.join(target.name[call].rsplit(target.operator[call], 1))
        for call, key in keys.items()
        if key is not None
    }
    _pair_by_occurrence(matching, names.items(), ((call, golden.name[call]) for call in right))
    _pair_by_occurrence(matching, keys.items(), ((call, golden.operator[call]) for call in right))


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


def _descriptions(matching: Matching, side: Side, paths: dict[str, str] | None) -> list[list[int]]:
    """Ever looser hashes of each call. One that is paired already matches only its partner."""
    calls = side.calls
    modules = calls.module if paths is None else [paths.get(path or "") for path in calls.module]
    names = [hash(job or path or "") for job, path in zip(side.job, modules, strict=True)]
    free = np.array(names, np.int64) + calls.phase
    shapes, exact = argument_digests(side)
    pair = matching.pair_ids(side)
    return [np.where(pair == ABSENT, free + detail, pair).tolist() for detail in (exact, shapes, 0)]


class _OperatorPairing:
    def __init__(self, matching: Matching, paths: dict[str, str]) -> None:
        self._matching = matching
        target = _descriptions(matching, matching.target, paths)
        golden = _descriptions(matching, matching.golden, None)
        self._keys = [(a.__getitem__, b.__getitem__) for a, b in zip(target, golden, strict=True)]

    def pair_forward(self) -> list[Body]:
        matching = self._matching
        nested = _nests_operators(matching.target) and _nests_operators(matching.golden)
        target, golden = (
            self._bodies(matching.target, nested),
            self._bodies(matching.golden, nested),
        )
        bodies = [
            Body(
                owner, Phase(phase), target.get((owner, phase), []), golden.get((owner, phase), [])
            )
            for owner, phase in target | golden
        ]
        for body in bodies:
            pairs = list(pair_in_order(body.target, body.golden, self._keys))
            matching.join(pairs)
            if len(pairs) < max(len(body.target), len(body.golden)):
                pair_by_result(matching, body)
        return bodies

    def pair_leftover_backward(self) -> None:
        """Where either side lacks the forward records, backward calls go by their own sequence."""
        both = (self._matching.target, self._matching.golden)
        free = [
            (side.calls.phase == Phase.BACKWARD)
            & (side.calls.partial | (side.calls.kind == CallKind.MODULE))
            & (np.array(side.partner, np.int64) == ABSENT)
            for side in both
        ]
        if any((mask & side.is_original).any() for mask, side in zip(free, both, strict=True)):
            self._matching.join(list(pair_in_order(indices(free[0]), indices(free[1]), self._keys)))

    def _bodies(self, side: Side, nested: bool) -> dict[tuple[int, int], list[int]]:
        """By owner and phase. An unpaired module's operators count as its parent's."""
        calls, parents = side.calls, _parents(side)
        bodies: dict[tuple[int, int], list[int]] = defaultdict(list)
        members = side.is_operator & ~calls.partial
        if nested:
            members |= (calls.kind == CallKind.MODULE) & (np.array(side.partner) != ABSENT)
        pair, phase = self._matching.pair_ids(side).tolist(), side.phase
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


def pair_by_result(matching: Matching, body: Body) -> None:
    for fused_side in (matching.target, matching.golden):
        for _, candidates in _endings(matching, body, fused_side):
            nearest = min(candidates, key=lambda pair: matching.output_distance(*pair))
            if matching.output_distance(*nearest) <= matching.similarity.near:
                matching.join([nearest])
    # If no result agrees, the fault may be in here, and the last that fits is the result. A
    # module with weights is left to say so itself, since its two operators show none to compare.
    for fused_side in (matching.target, matching.golden):
        for job, candidates in _endings(matching, body, fused_side):
            if not has_trait(job, Trait.WEIGHTED) or body.owner == ABSENT:
                matching.join(candidates[:1])
    for target, golden in list(_gaps(matching, body)):
        for call in target:
            same = (other for other in golden[:_REACH] if _give_the_same(matching, call, other))
            if (other := next(same, None)) is not None:
                matching.join([(call, other)])
                del golden[: golden.index(other) + 1]


def _gaps(matching: Matching, body: Body) -> Iterator[tuple[list[int], list[int]]]:
    """The unpaired operators of each side that come before one pair, or after the last."""
    before: dict[int, list[int]] = {}
    gap: list[int] = []
    for call in body.golden:
        if (partner := matching.golden.partner[call]) == ABSENT:
            gap.append(call)
        else:
            before[partner], gap = gap, []
    before[ABSENT], gap = gap, []
    for call in [*body.target, ABSENT]:
        if call != ABSENT and matching.target.partner[call] == ABSENT:
            gap.append(call)
        else:
            if gap and before.get(call):
                yield gap, before[call]
            gap = []


def _endings(matching: Matching, body: Body, side: Side) -> Iterator[tuple[str, list[_Pair]]]:
    """For each fused operator of `side`, the pairs that it could form. Both run last to first."""
    is_target = side is matching.target
    other_side = matching.golden if is_target else matching.target
    for gap in list(_gaps(matching, body)):
        fused, unfused = gap if is_target else reversed(gap)
        for call in reversed(fused):
            if endings := op_info(side.job[call]).unfused.split():
                others = (
                    other
                    for other in reversed(unfused)
                    if other_side.job[other] in endings and other_side.is_free(other)
                )
                pairs = [(call, o) if is_target else (o, call) for o in islice(others, _REACH)]
                if fitting := [
                    pair for pair in pairs if matching.output_distance(*pair) < math.inf
                ]:
                    yield side.job[call], fitting


def _give_the_same(matching: Matching, call: int, other: int) -> bool:
    """Statistics cannot tell what only moves elements from what made them, so that is left out."""
    return (
        _computes(matching.target, call)
        and _computes(matching.golden, other)
        and matching.output_distance(call, other) <= matching.similarity.near
    )


def _computes(side: Side, call: int) -> bool:
    return not side.rearranges(call) and side.changes_values(call)
