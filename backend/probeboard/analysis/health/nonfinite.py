"""The first NaN or Inf that does harm."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from probeboard.analysis.health.findings import GRADIENTS, OF_MODULES, Alarm, Finding, first_of
from probeboard.analysis.health.levels import is_judged, skipped_steps
from probeboard.analysis.health.windows import start_of_last_run
from probeboard.analysis.reasons import Parameter
from probeboard.analysis.reasons.health import Symptom
from probeboard.analysis.results import Cause
from probeboard.core.history import LEARNING_RATE, LOSS, LOSS_SCALE, SKIPPED, Quantity
from probeboard.trace.arrays import Bools
from probeboard.trace.history import Curves, History

# A scaler halves its scale at each skip. At the start it may have far to go.
_MOST_SKIPS, _MOST_SKIPS_AT_START = 8, 40


def find_nonfinite(history: History) -> Iterator[Finding]:
    harmed = np.zeros(len(history.steps), bool)
    for quantity in Quantity:
        if quantity not in OF_MODULES:
            names = [LOSS, LEARNING_RATE] if quantity is Quantity.SCALAR else None
            curves = history.curves(quantity, names=names)
            broken = curves.nonfinite & is_judged(history, quantity)[:, None]
            harmed |= broken.any(axis=1)
            yield from first_of(history, quantity, Cause.NONFINITE, _alarms(curves, broken))
    if not any(map(history.names, GRADIENTS)):
        harmed[:] = True  # there is no telling
    for quantity in OF_MODULES:
        curves = history.curves(quantity)
        broken = curves.nonfinite & is_judged(history, quantity)[:, None]
        # What is there in sound steps too, as a mask's minus infinity is, is no news.
        is_nan = np.isnan(curves.values)
        for alike in (broken & is_nan, broken & ~is_nan):
            broken &= ~(alike & alike[~harmed].any(axis=0))
        yield from first_of(history, quantity, Cause.NONFINITE, _alarms(curves, broken))
    yield from _endless_skipping(history)


def _alarms(curves: Curves, broken: Bools) -> Iterator[Alarm]:
    for row in np.flatnonzero(broken.any(axis=1))[:1]:
        for column in np.flatnonzero(broken[row]):
            value = "NaN" if np.isnan(curves.values[row, column]) else "Inf"
            step, name = int(curves.steps[row]), curves.names[column]
            yield Alarm(step, name, Symptom.TURNS_NONFINITE, {"value": value})


def _endless_skipping(history: History) -> list[Finding]:
    edges = np.flatnonzero(np.diff(skipped_steps(history), prepend=False, append=False))
    scale = history.scalar(LOSS_SCALE)
    for start, stop in edges.reshape(-1, 2).tolist():
        most = _MOST_SKIPS if start else _MOST_SKIPS_AT_START
        if stop - start >= most or (stop - start > 1 and scale[stop - 1] < 1):
            return _overflowing(history, slice(start, stop))
    return []


def _overflowing(history: History, skipped: slice) -> list[Finding]:
    """By the last of these steps the scale is so low that no sound gradient overflows."""
    count: dict[str, Parameter] = {"count": skipped.stop - skipped.start}
    for quantity in GRADIENTS:
        curves = history.curves(quantity, rows=skipped)
        broken = curves.nonfinite
        if broken[-1].any():
            step = int(curves.steps[max(map(start_of_last_run, broken.T[broken[-1]]))])
            names = compress(curves.names, broken[-1])
            alarms = (Alarm(step, name, Symptom.KEEPS_OVERFLOWING, count) for name in names)
            return first_of(history, quantity, Cause.NONFINITE, alarms)
    alarm = Alarm(int(history.steps[skipped.start]), SKIPPED, Symptom.KEEPS_OVERFLOWING, count)
    return first_of(history, Quantity.SCALAR, Cause.NONFINITE, [alarm])
