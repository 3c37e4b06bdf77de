"""The places where a non-finite value does harm: outputs, the loss and gradients."""

from dataclasses import dataclass

import numpy as np

from probeboard.core.operators import is_loss
from probeboard.trace import CallKind, Phase, Role, Trace
from probeboard.trace.arrays import ABSENT, Bools


@dataclass(frozen=True)
class Sinks:
    """By slot."""

    fatal: Bools  # the loss, a weight's gradient or an update: not even a mask belongs there
    final: Bools  # a result that nothing recorded need use, such as the model's output


def find_sinks(trace: Trace) -> Sinks:
    calls, slots = trace.calls, trace.slots
    floats = (slots.role == Role.OUTPUT) & (slots.roundoff > 0)
    gives_floats = np.bincount(slots.call[floats], minlength=len(calls)) > 0
    forward = gives_floats & (calls.phase == Phase.FORWARD) & (calls.repeats == ABSENT)
    backward = calls.phase == Phase.BACKWARD

    # A pass ends where backward begins, and at the end of the step.
    ends = [*np.flatnonzero(backward & ~np.append(False, backward[:-1])), len(calls)]
    last = _last_before(forward, ends)
    outermost = _last_before(
        forward & (calls.kind == CallKind.MODULE) & (calls.parent == ABSENT), ends
    )

    named_loss = np.array([is_loss(name) for name in calls.operator], bool)
    fatal = (calls.kind == CallKind.GRADIENTS) | (calls.phase == Phase.OPTIMIZER)
    losses = (forward & (named_loss | last))[slots.call] & (slots.size == 1)
    final = last | outermost | backward | (forward & named_loss) | (calls.kind == CallKind.SAVED)
    return Sinks(floats & (fatal[slots.call] | losses), floats & final[slots.call])


def _last_before(chosen: Bools, ends: list[int]) -> Bools:
    candidates = np.flatnonzero(chosen)
    places = np.searchsorted(candidates, ends) - 1
    last = np.zeros(len(chosen), bool)
    last[candidates[places[places >= 0]]] = True
    return last
