"""Gradients that die away, while training as a whole has not converged."""

from collections.abc import Iterator

import numpy as np

from probeboard.analysis.health.findings import GRADIENTS, NEGLIGIBLE, Alarm, Finding, first_of
from probeboard.analysis.health.levels import is_judged, largest_by_step, levels
from probeboard.analysis.health.spikes import LEAST_HISTORY
from probeboard.analysis.health.windows import ahead, behind, column_blocks, shifted
from probeboard.analysis.reasons.health import Symptom
from probeboard.analysis.results import Cause
from probeboard.core.history import LOSS, ParameterTraits, Quantity
from probeboard.trace.arrays import Array, Bools
from probeboard.trace.history import History

_BEFORE, _JUST_BEFORE, _AFTER = 32, 8, 16  # records
_DROP = 1e-2  # of the least that it was before
_DECAY = 1e-5  # of the most that it ever steadily was, or of the largest gradient


def find_vanishing(history: History) -> Iterator[Finding]:
    for quantity in GRADIENTS:
        # A shard of an embedding may hold no row that is in use.
        names = [
            name
            for name in history.names(quantity)
            if quantity is Quantity.LOCAL_GRADIENT or _traits(history, name).placement != "sharded"
        ]
        rows = np.flatnonzero(is_judged(history, quantity))
        curves = levels(history, quantity, names, rows)
        largest = largest_by_step(curves.values)
        collapses = _collapses(largest, history.scalar(LOSS)[rows, None])
        alarms: list[Alarm] = []
        for block in column_blocks(curves.values):
            values = curves.values[:, block]
            alarms += _fading(curves.steps, names[block], values, largest, collapses)
            alarms += _stillborn(history, curves.steps, names[block], values, largest)
        yield from first_of(history, quantity, Cause.COMPUTATION, alarms)


def _traits(history: History, name: str) -> ParameterTraits:
    return history.parameters.get(name, ParameterTraits())


def _least_before(values: Array, window: int = _BEFORE) -> Array:
    """A step without a gradient counts as 0, so one that comes and goes never drops."""
    least = behind(np.fmin, np.nan_to_num(values), window)
    least[:LEAST_HISTORY] = np.nan
    return least


def _most_after(values: Array) -> Array:
    return ahead(np.maximum, np.nan_to_num(values, nan=np.inf), _AFTER, LEAST_HISTORY)


def _collapses(largest: Array, loss: Array) -> Bools:
    """By step: whether every gradient drops at once, with no drop of the loss to explain it."""
    is_solved = ahead(np.fmax, np.abs(loss), _AFTER, 1) < 0.3 * behind(np.fmin, np.abs(loss), 4)
    drops: Bools = (_most_after(largest) < _DROP * _least_before(largest)) & ~is_solved
    return drops


def _fading(
    steps: Array, names: list[str], values: Array, largest: Array, collapses: Bools
) -> Iterator[Alarm]:
    """It must fall both by itself and as a share, since all fall together as a run converges."""
    share = values / largest
    after, share_after = _most_after(values), _most_after(share)
    before, share_before = _least_before(values), _least_before(share)
    if (plunges := (values > 0) & (after < _DROP**2 * shifted(values, 1))).any():
        # It may have been as low long ago, if it passes through a weight that began at zero.
        before = np.where(plunges, _least_before(values, _JUST_BEFORE), before)
        share_before = np.where(plunges, _least_before(share, _JUST_BEFORE), share_before)
    # A noisy curve that falls off a cliff need not end so far below its lowest.
    drop = np.where(values < _DROP * shifted(values, 1), 10 * _DROP, _DROP)
    drops = (after < drop * before) & (collapses | (share_after < drop * share_before))
    best, best_share = np.fmax.accumulate(before), np.fmax.accumulate(share_before)
    decays = (after < _DECAY * best) & (share_after < _DECAY * best_share) & (before > 0)
    fades = (drops & (share_before > NEGLIGIBLE / 10)) | (decays & (best_share > NEGLIGIBLE))
    for column in np.flatnonzero(fades.any(axis=0)):
        row = int(np.argmax(fades[:, column]))
        usual = (before if drops[row, column] else best)[row, column]
        parameters = {"value": float(after[row, column]), "usual": float(usual)}
        yield Alarm(int(steps[row]), names[column], Symptom.VANISHES, {**parameters})


def _stillborn(
    history: History, steps: Array, names: list[str], values: Array, largest: Array
) -> Iterator[Alarm]:
    """A bias may have no gradient by construction, but a matrix has one, or is of no use."""
    most = np.fmax.reduce(values, axis=0, initial=np.nan)
    share = np.fmax.reduce(values / largest, axis=0, initial=np.nan)
    is_steady = np.isfinite(values).sum(axis=0) >= max(LEAST_HISTORY, len(steps) // 2)
    for column in np.flatnonzero(is_steady & ((most == 0) | (share < _DECAY))):
        name, step = names[column], int(steps[0])
        if name.rpartition(".")[0] in history.uncalled:
            continue
        if most[column] == 0:
            yield Alarm(step, name, Symptom.ALWAYS_ZERO, {})
        elif len(_traits(history, name).shape) > 1 and len(steps) >= _AFTER:
            yield Alarm(step, name, Symptom.ALWAYS_VANISHED, {"share": float(share[column])})
