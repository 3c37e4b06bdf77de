"""Pairs calls: modules by occurrence, their operators by sequence, backward by forward."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from probeboard.analysis.align.operators import OperatorPairing, argument_digests
from probeboard.analysis.align.paths import pair_modules
from probeboard.analysis.align.pins import Pins
from probeboard.analysis.align.sides import Body, Side, Sides, indices
from probeboard.core.operators import job_of, value_name
from probeboard.trace import CallKind, Phase, Role
from probeboard.trace.arrays import ABSENT, take

_Keyed = Iterable[tuple[int, Hashable]]


def pair_calls(sides: Sides, pins: Pins) -> list[Body]:
    """Fill in each side's partners. Return what each pair of modules ran."""
    ours, theirs = sides.ours, sides.theirs
    if not pins.pair_calls and _run_the_same_program(ours, theirs):
        ours.partner, theirs.partner = list(range(len(ours.calls))), list(range(len(ours.calls)))
        return []
    sides.barred = {call for call, other in pins.calls.items() if other == ABSENT}
    sides.join((call, other) for call, other in reversed(pins.calls.items()) if other != ABSENT)
    for call, operator in pins.operators.items():
        ours.job[call] = job_of(operator)

    paths = pair_modules(sides, pins)

    def by_occurrence(keyed: Callable[[Side, Callable[[int], str | None]], _Keyed]) -> None:
        our_keys = keyed(ours, lambda call: paths.get(ours.calls.module[call] or ""))
        _pair_by_occurrence(sides, our_keys, keyed(theirs, lambda c: theirs.calls.module[c] or ""))

    by_occurrence(_module_calls)
    _pair_saved(sides, pins)
    operators = OperatorPairing(sides, paths)
    bodies = operators.pair_forward()
    _pair_by_occurrence(sides, _derived_calls(sides, ours), _derived_calls(sides, theirs))
    by_occurrence(_gradient_calls)
    by_occurrence(_update_calls)
    operators.pair_leftover_backward()
    return bodies


def _run_the_same_program(ours: Side, theirs: Side) -> bool:
    """The usual case, which needs no search."""
    return (
        ours.calls.name == theirs.calls.name
        and np.array_equal(ours.calls.parent, theirs.calls.parent)
        and np.array_equal(argument_digests(ours)[1], argument_digests(theirs)[1])
    )


def _pair_by_occurrence(sides: Sides, ours: _Keyed, theirs: _Keyed) -> None:
    """The nth call with a key pairs with the other side's nth."""
    waiting: dict[Hashable, list[int]] = defaultdict(list)
    for call, key in reversed(list(theirs)):
        if sides.theirs.partner[call] == ABSENT:
            waiting[key].append(call)
    partner = sides.ours.partner
    keyed = [(call, key) for call, key in ours if partner[call] == ABSENT]
    if sides.barred:
        keyed = list(_without_surplus(keyed, waiting, sides.barred))
    sides.join((call, waiting[key].pop()) for call, key in keyed if waiting[key])


def _without_surplus(
    keyed: list[tuple[int, Hashable]], waiting: dict[Hashable, list[int]], barred: set[int]
) -> Iterator[tuple[int, Hashable]]:
    """A call that a mapping leaves unpaired gives up its turn only if it is one too many."""
    count = Counter(key for _, key in keyed)
    for call, key in keyed:
        if call in barred and count[key] > len(waiting[key]):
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


def _derived_calls(sides: Sides, side: Side) -> _Keyed:
    """Backward and recomputed calls, keyed by the pair of the call that they come from."""
    calls = side.calls
    is_backward = calls.twin != ABSENT
    pair = take(sides.pair_ids(side), np.where(is_backward, calls.twin, calls.repeats), ABSENT)
    derived = pair != ABSENT
    return zip(indices(derived), (2 * pair + is_backward)[derived].tolist(), strict=True)


def _pair_saved(sides: Sides, pins: Pins) -> None:
    """By name. Those that a mapping renames, and any left over, go by key and occurrence."""
    ours, theirs = sides.ours.calls, sides.theirs.calls
    left, right = (np.flatnonzero(c.kind == CallKind.SAVED).tolist() for c in (ours, theirs))
    keys = {call: pins.saved.get(ours.operator[call], ours.operator[call]) for call in left}
    names = {
        call: key.join(ours.name[call].rsplit(ours.operator[call], 1))
        for call, key in keys.items()
        if key is not None
    }
    _pair_by_occurrence(sides, names.items(), ((call, theirs.name[call]) for call in right))
    _pair_by_occurrence(sides, keys.items(), ((call, theirs.operator[call]) for call in right))
