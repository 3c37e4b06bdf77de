"""Cuts a module's operators at the points that both sides pass: modules and weighted operators."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probeboard.analysis.align.sides import Body, Side, Sides
from probeboard.analysis.align.values import PairedValues, finite
from probeboard.core.operators import Trait, has_trait
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT


class Stretch(NamedTuple):
    operators: list[int]  # the target's
    end: int  # the call that follows them; ABSENT at the end of the body
    level: float | None  # the error there, or None if that error arose in this stretch


def stretches(sides: Sides, values: PairedValues, body: Body) -> Iterator[Stretch]:
    tolerance = sides.likeness.tolerance
    level = finite(values.taken(body.owner))
    seen = {_first_input(sides.ours, body.owner)}
    operators: list[int] = []

    def close(end: int, outcome: float) -> Stretch:
        return Stretch(operators, end, max(level, outcome) if outcome <= tolerance(level) else None)

    for call in body.ours:
        if not _is_checkpoint(sides, values, call):
            operators.append(call)
            continue
        taken, given = values.taken(call), values.given(call)
        value = _first_input(sides.ours, call)
        if value not in seen:
            outcome = float(np.fmin(taken, given))
        else:
            # The key's input says nothing of what was done to the query. But if the key is at
            # fault, what follows cannot be blamed on the query's operators either.
            outcome = level if given > tolerance(max(level, taken)) else math.nan
        if not math.isnan(outcome):
            yield close(call, outcome)
            operators = []
        seen.add(value)
        level = max(level, finite(given))
    yield close(ABSENT, _outcome(sides.ours, values, body, operators))


def _is_checkpoint(sides: Sides, values: PairedValues, call: int) -> bool:
    ours = sides.ours
    if ours.partner[call] == ABSENT:
        return False
    if ours.kind[call] == CallKind.MODULE:
        return True
    jobs = ours.job[call], sides.theirs.job[ours.partner[call]]
    is_layer = any(has_trait(job, Trait.WEIGHTED) for job in jobs)
    return is_layer and not values.gives_other_shapes(call)


def _outcome(ours: Side, values: PairedValues, body: Body, last: list[int]) -> float:
    """The error at the end of a body."""
    if not math.isnan(own := values.given(body.owner)):
        return own
    if body.phase is Phase.OPTIMIZER:
        # Two implementations of a step share no intermediate. The next step's weights tell.
        paired = sum(ours.partner[call] != ABSENT for call in last)
        return 0.0 if 2 * paired < max(len(body.ours), len(body.theirs)) else math.nan
    return next((d for d in map(values.result, reversed(last)) if d >= 0), math.nan)


def _first_input(side: Side, call: int) -> bytes | None:
    slot = ABSENT if call == ABSENT else side.main_input[call]
    return None if slot == ABSENT else side.slots.statistics[slot].tobytes()
