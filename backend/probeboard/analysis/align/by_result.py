"""Pairs the operators that names left over, by what they give: fused against unfused."""

import math
from collections.abc import Iterator
from itertools import islice

from probeboard.analysis.align.sides import Body, Side, Sides
from probeboard.core.operators import Trait, has_trait, op_info
from probeboard.trace.arrays import ABSENT

_REACH = 64  # how many unpaired operators are tried as the counterpart of one

_Pair = tuple[int, int]


def pair_by_result(sides: Sides, body: Body) -> None:
    for fused_side in (sides.ours, sides.theirs):
        for _, candidates in _endings(sides, body, fused_side):
            nearest = min(candidates, key=lambda pair: sides.output_distance(*pair))
            if sides.output_distance(*nearest) <= sides.likeness.tolerance():
                sides.join([nearest])
    # If no result agrees, the fault may be in here, and the last that fits is the result. A
    # module with weights is left to say so itself, since its two operators show none to compare.
    for fused_side in (sides.ours, sides.theirs):
        for job, candidates in _endings(sides, body, fused_side):
            if not has_trait(job, Trait.WEIGHTED) or body.owner == ABSENT:
                sides.join(candidates[:1])
    for ours, theirs in list(_gaps(sides, body)):
        for call in ours:
            same = (other for other in theirs[:_REACH] if _give_the_same(sides, call, other))
            if (other := next(same, None)) is not None:
                sides.join([(call, other)])
                del theirs[: theirs.index(other) + 1]


def _gaps(sides: Sides, body: Body) -> Iterator[tuple[list[int], list[int]]]:
    """The unpaired operators of each side that come before one pair, or after the last."""
    before: dict[int, list[int]] = {}
    gap: list[int] = []
    for call in body.golden:
        if (partner := sides.theirs.partner[call]) == ABSENT:
            gap.append(call)
        else:
            before[partner], gap = gap, []
    before[ABSENT], gap = gap, []
    for call in [*body.target, ABSENT]:
        if call != ABSENT and sides.ours.partner[call] == ABSENT:
            gap.append(call)
        else:
            if gap and before.get(call):
                yield gap, before[call]
            gap = []


def _endings(sides: Sides, body: Body, side: Side) -> Iterator[tuple[str, list[_Pair]]]:
    """For each fused operator of `side`, the pairs that it could form. Both run last to first."""
    is_ours = side is sides.ours
    other_side = sides.theirs if is_ours else sides.ours
    for gap in list(_gaps(sides, body)):
        fused, unfused = gap if is_ours else reversed(gap)
        for call in reversed(fused):
            if endings := op_info(side.job[call]).unfused.split():
                others = (
                    other
                    for other in reversed(unfused)
                    if other_side.job[other] in endings and other_side.is_free(other)
                )
                pairs = [(call, o) if is_ours else (o, call) for o in islice(others, _REACH)]
                if fitting := [pair for pair in pairs if sides.output_distance(*pair) < math.inf]:
                    yield side.job[call], fitting


def _give_the_same(sides: Sides, call: int, other: int) -> bool:
    """Statistics cannot tell what only moves elements from what made them, so that is left out."""
    return (
        _computes(sides.ours, call)
        and _computes(sides.theirs, other)
        and sides.output_distance(call, other) <= sides.likeness.tolerance()
    )


def _computes(side: Side, call: int) -> bool:
    return not side.rearranges(call) and side.changes_values(call)
