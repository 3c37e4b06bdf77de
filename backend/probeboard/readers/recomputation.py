"""Finds the forward call that a recomputed call repeats."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence

from probeboard.trace import Call
from probeboard.trace.arrays import ABSENT
from probeboard.trace.calls import BACKWARD, FORWARD, MODULE


def link_recomputation(
    calls: Sequence[Call],
    candidates: set[int],
    first_value: Callable[[int], Hashable],
    order: Sequence[int],
) -> None:
    """A recomputed call takes the same value as its original, or follows one that did.

    `order` lists the calls as they ended. A candidate that repeats nothing was made by a
    hand-written backward, and moves to that phase.
    """
    if not candidates:
        return
    originals: dict[Hashable, deque[int]] = defaultdict(deque)
    following = dict(zip(order, [*order[1:], ABSENT], strict=True))
    repeated: set[int] = set()
    expected = ABSENT
    for number in order:
        call = calls[number]
        if call.phase is not FORWARD:
            expected = ABSENT
            continue
        same_value = originals[_identity(call), first_value(number)]
        if number not in candidates:
            same_value.append(number)
            continue
        while same_value and same_value[0] in repeated:
            same_value.popleft()
        follows = expected != ABSENT and expected not in candidates and expected not in repeated
        if follows and _identity(calls[expected]) == _identity(call):
            call.repeats = expected
        elif same_value:
            call.repeats = same_value[0]
        else:
            call.phase = BACKWARD
            continue
        repeated.add(call.repeats)
        call.module = calls[call.repeats].module
        expected = following[call.repeats]


def _identity(call: Call) -> Hashable:
    return call.operator, call.module if call.kind is MODULE else None
