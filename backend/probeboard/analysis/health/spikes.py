"""Curves that leave their own history behind.

Each rule first picks the few cells that might be spikes, in bulk, and then looks at those alone.
"""

from collections.abc import Callable, Iterator
from itertools import compress
from typing import TypeAlias

import numpy as np

from probeboard.analysis.health.findings import (
    GRADIENTS,
    NEGLIGIBLE,
    OF_MODULES,
    Alarm,
    Finding,
    first_of,
)
from probeboard.analysis.health.levels import largest_by_step, levels
from probeboard.analysis.health.windows import behind, column_blocks, shifted
from probeboard.analysis.reasons import Parameter
from probeboard.analysis.reasons.health import Symptom
from probeboard.analysis.results import Cause
from probeboard.core.history import LEARNING_RATE, LOSS, Quantity, learning_rate_name
from probeboard.trace.arrays import Array, Bools
from probeboard.trace.history import Curves, History

LEAST_HISTORY = 5
RATE_JUMP = 5.0

_SHORT_HISTORY = 3  # enough for a hundredfold rise
_WINDOW, _RECENT = 128, 16  # records
_JUMP, _LONE_JUMP = 10.0, 8.0  # times the most in the window
_CLIMB, _CLIMB_RECORDS = 100.0, 12
_PROGRESS = 0.85  # of the loss before a climb
_JITTERS = 3.0  # a spike clears this many of the curve's own swings from one step to the next
_WEIGHT_LEAP, _WEIGHT_CLIMB = 1.5, 3.0
_LARGE_UPDATE = 0.05  # of the weight
_SEED = 1e-4  # of the largest weight. One that begins below this must grow many times over
_MOST_LOOKS = 200  # at one curve

_Seen: TypeAlias = tuple[int, Symptom, dict[str, Parameter], float]  # its row, and an alarm's rest
_Look: TypeAlias = Callable[[Array, Array, int], _Seen | None]  # given steps, a curve and a row


def find_spikes(history: History) -> Iterator[Finding]:
    weights = levels(history, Quantity.WEIGHT)
    is_seed = _are_seeds(history, weights)
    leaps = _weights(history, weights, is_seed)
    yield from first_of(history, Quantity.WEIGHT, Cause.PARAMETER, leaps)
    seeds, seed_names = weights.values[:, is_seed], list(compress(weights.names, is_seed))
    growths = [largest_by_step(seeds / shifted(seeds, lag)) for lag in (1, _CLIMB_RECORDS)]
    del weights, seeds
    for quantity in (*OF_MODULES, *GRADIENTS):
        alarms = _signals(history, quantity, *growths)
        yield from first_of(history, quantity, Cause.COMPUTATION, alarms)
    yield from first_of(history, Quantity.UPDATE, Cause.COMPUTATION, _updates(history, seed_names))
    yield from first_of(history, Quantity.SCALAR, Cause.COMPUTATION, _loss(history))


def _confirmed(curves: Curves, block: slice, chosen: Bools, look: _Look) -> Iterator[Alarm]:
    for column in np.flatnonzero(chosen.any(axis=0)):
        curve = curves.values[:, block][:, column]
        rows = np.flatnonzero(chosen[:, column])[:_MOST_LOOKS].tolist()
        if seen := next(filter(None, (look(curves.steps, curve, row) for row in rows)), None):
            yield Alarm(int(curves.steps[seen[0]]), curves.names[block][column], *seen[1:])


def _are_seeds(history: History, weights: Curves) -> Bools:
    """By name: whether it began at about zero, as LoRA's B, a gate or a bias does."""
    first = weights.values[:1]
    is_small = first <= np.fmax(100 * history.resolution, _SEED * largest_by_step(first))
    return np.asarray(is_small.any(axis=0))


def _signals(history: History, quantity: Quantity, growth: Array, climb: Array) -> Iterator[Alarm]:
    """Activations and gradients. The others are how far any seed grew, in one record and in many.

    What passes through a seed grows with it, and may so catch up with the other curves.
    """
    curves = levels(history, quantity)
    curves.values[curves.values == 0] = np.nan  # an expert that no token reached
    largest, typical = largest_by_step(curves.values), _typical_by_step(curves.values)
    least = np.where(growth > _JUMP / 3, shifted(largest, 1), 10 * NEGLIGIBLE * largest)
    reached = np.where(climb > _CLIMB / 3, _JUMP * shifted(largest, _CLIMB_RECORDS), 0)
    # An output may have far to go to the scale of its targets, and the loss falls as it does.
    loss = np.abs(history.scalar(LOSS)[:, None])
    is_learning = loss < _PROGRESS * behind(np.fmin, loss, 4, _CLIMB_RECORDS)
    least_climbed = np.where(is_learning, np.inf, np.fmax(reached, largest / 2))
    for block in column_blocks(curves.values):
        values = curves.values[:, block]
        matters = values > least
        # A hard batch lifts every curve of a converged run, but not to where training began.
        is_record = values > shifted(np.fmax.accumulate(values), 1)
        share = values / typical
        is_lone = share > _LONE_JUMP * behind(np.fmax, share, _WINDOW)
        jumps = is_record & (values > _JUMP * behind(np.fmax, values, _WINDOW))
        yield from _confirmed(curves, block, matters & jumps, _jump)
        jumps = is_lone & (values > _LONE_JUMP * behind(np.fmax, values, _RECENT))
        yield from _confirmed(curves, block, matters & jumps, _jump)
        climbs = values > _CLIMB * behind(np.fmax, values, _WINDOW, _CLIMB_RECORDS)
        yield from _confirmed(curves, block, climbs & is_record & (values > least_climbed), _climb)


def _typical_by_step(values: Array) -> Array:
    """The geometric mean over the names."""
    total, count = np.zeros((2, len(values), 1), np.float32)
    for block in column_blocks(values):
        total += np.nansum(np.log(values[:, block]), axis=1, keepdims=True)
        count += np.isfinite(values[:, block]).sum(axis=1, keepdims=True)
    typical: Array = np.exp(total / count)
    return typical


def _usual(curve: Array, end: int, value: float) -> float | None:
    """The most that the curve lately was, if `value` clears that by more than its noise."""
    window = curve[max(end - _WINDOW, 0) : end]
    past = window[window > 0]
    least = _SHORT_HISTORY if value > _CLIMB * past.max(initial=0) else LEAST_HISTORY
    if len(past) < max(least, min(len(window) // 2, 2 * _RECENT)):
        return None
    usual, jitter = float(past[-_RECENT:].max()), np.abs(np.diff(np.log(past))).mean()
    return usual if np.log(value / usual) > _JITTERS * jitter else None


def _jump(_: Array, curve: Array, row: int) -> _Seen | None:
    value = float(curve[row])
    if (usual := _usual(curve, row, value)) is None:
        return None
    return row, Symptom.JUMPS, {"value": value, "usual": usual}, float(np.log(value / usual))


def _climb(steps: Array, curve: Array, row: int) -> _Seen | None:
    value, before = float(curve[row]), row - _CLIMB_RECORDS + 1
    if (usual := _usual(curve, before, value)) is None:
        return None
    start = before + int(np.argmax(curve[before : row + 1] > _JUMP * usual))
    if curve[start] > _JUMP * curve[start - 1]:
        return _jump(steps, curve, start)
    while start > before and curve[start - 1] > 1.5 * usual:
        start -= 1
    parameters: dict[str, Parameter] = {"value": value, "usual": usual, "step": int(steps[row])}
    return start, Symptom.CLIMBS, parameters, float(np.log(value / usual))


def _weights(history: History, curves: Curves, is_seed: Bools) -> Iterator[Alarm]:
    rates = history.scalar(LEARNING_RATE)[:, None]
    # When the schedule quickens, a weight that is small beside the others may well multiply.
    quickened = rates > RATE_JUMP * behind(np.fmin, rates, 2 * _RECENT)
    excused = np.where(quickened, shifted(largest_by_step(curves.values), _RECENT) / 2, 0)
    for block in column_blocks(curves.values):
        values = curves.values[:, block]
        change = values / shifted(values, 1)
        leaps = (change > _WEIGHT_LEAP) | (change < 1 / _WEIGHT_LEAP)
        climbs = values > _WEIGHT_CLIMB * shifted(values, _CLIMB_RECORDS)
        is_gentle = (values < excused) & (change < _JUMP)
        yield from _confirmed(curves, block, (leaps | climbs) & ~is_seed[block] & ~is_gentle, _leap)


def _leap(steps: Array, curve: Array, row: int) -> _Seen | None:
    """A weight's norm is smooth, so look for the step at which its pace changed tenfold."""
    first = max(row - _CLIMB_RECORDS - _RECENT, 0)
    paces = np.abs(np.diff(np.log(curve[first : row + 1])))
    brisk = np.log(_WEIGHT_CLIMB) / _CLIMB_RECORDS / 2
    start = len(paces) - 1
    if paces[-1] < min(paces[-_CLIMB_RECORDS:].max() / 2, np.log(_WEIGHT_LEAP)):
        return None  # it is levelling off, at the size that it needs
    while start and paces[start - 1] > brisk and paces[start - 1] > paces[-1] / 10:
        start -= 1
    if start < 2 or not paces[start] > max(10 * paces[:start].max(), brisk):
        return None
    value, usual = float(curve[row]), float(curve[first + start])
    parameters: dict[str, Parameter] = {"value": value, "usual": usual, "step": int(steps[row])}
    return first + start + 1, Symptom.LEAPS, parameters, min(float(paces[start]), 100.0)


def _updates(history: History, seeds: list[str]) -> Iterator[Alarm]:
    """Held against the learning rate, so that no schedule can look like a spike."""
    judged = [name for name in history.names(Quantity.UPDATE) if name not in seeds]
    curves = history.curves(Quantity.UPDATE, "norm", judged)
    groups = [getattr(history.parameters.get(name), "group", None) or 0 for name in curves.names]
    for block in column_blocks(curves.values):
        names = [learning_rate_name(group) for group in groups[block]]
        ratios = history.curves(Quantity.UPDATE, "ratio", curves.names[block]).values
        paces = curves.values[:, block] / history.curves(Quantity.SCALAR, "value", names).values
        jumps = np.isfinite(paces) & (paces > _JUMP * shifted(np.fmax.accumulate(paces), 1))
        yield from _confirmed(curves, block, jumps & (ratios > _LARGE_UPDATE), _jump)


def _loss(history: History) -> Iterator[Alarm]:
    curves = history.curves(Quantity.SCALAR, "value", [LOSS])
    loss = np.where(np.isfinite(curves.values), curves.values, np.nan)
    lag = 4  # a spike may take a few steps to build
    high, low = (behind(extreme, loss, _RECENT, lag) for extreme in (np.fmax, np.fmin))
    learnt = shifted(np.fmax.accumulate(loss) - np.fmin.accumulate(loss), lag)
    rise = np.maximum(np.maximum(3 * (high - low), 0.3 * np.abs(high)), 0.2 * learnt)
    # One hard batch is no spike, unless it is far above all others.
    lasts = (loss > high + rise) & (shifted(loss, 1) > high + rise)
    lasts &= shifted(loss, 2) > high + rise / 3
    towers = loss > _JUMP * behind(np.fmax, np.abs(loss), _WINDOW)

    def look(_: Array, curve: Array, row: int) -> _Seen | None:
        start, value = row, float(curve[row])
        while start > row - lag + 1 and curve[start - 1] > high[row, 0] + rise[row, 0] / 3:
            start -= 1
        usual = float(high[row, 0])
        if start < 2 * LEAST_HISTORY or (usual > 0 and _usual(curve, start, value) is None):
            return None
        return start, Symptom.JUMPS, {"value": value, "usual": usual}, 1.0

    return _confirmed(curves, slice(None), lasts | (towers & (loss > rise)), look)
