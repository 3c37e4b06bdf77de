"""A schedule may do as it likes, unless training breaks because it has jumped."""

from collections.abc import Iterator

import numpy as np

from probeboard.analysis.health.findings import GRADIENTS, Alarm, Finding, finding_of
from probeboard.analysis.health.levels import largest_by_step, levels
from probeboard.analysis.health.spikes import LEAST_HISTORY, RATE_JUMP
from probeboard.analysis.health.windows import shifted
from probeboard.analysis.reasons.health import Symptom
from probeboard.analysis.results import Cause
from probeboard.core.history import LEARNING_RATE, LOSS, Quantity
from probeboard.trace.history import History

_AT_ONCE, _MOST_DELAY = 3, 20  # records from the jump to the break
_RECENT = 16
_STRAIN = 3.0  # times the largest recent gradient


def blame_learning_rate(history: History, step: int) -> Iterator[Finding]:
    """For what went wrong in `step`."""
    rates = history.scalar(LEARNING_RATE)
    highest = shifted(np.fmax.accumulate(rates), 1)
    last = int(np.searchsorted(history.steps, step, "right")) - 1
    for row in range(max(last - _MOST_DELAY + 1, LEAST_HISTORY), last + 1):
        has_jumped = rates[row] > RATE_JUMP * highest[row]
        if has_jumped and (last - row <= _AT_ONCE or _was_strained(history, row, last)):
            values = {"value": float(rates[row]), "usual": float(highest[row]), "step": step}
            alarm = Alarm(int(history.steps[row]), LEARNING_RATE, Symptom.RATE_JUMPS, {**values})
            yield finding_of(history.rank, Quantity.SCALAR, Cause.ARGUMENT, alarm)
            return


def _was_strained(history: History, jump: int, broken: int) -> bool:
    """Whether the loss or the gradients rose between the two. If not, it bore the new rate well."""
    before, between = slice(max(jump - _RECENT, 0), jump + 1), slice(jump + 1, broken)
    loss = history.scalar(LOSS)
    high, low = np.fmax.reduce(loss[before]), np.fmin.reduce(loss[before])
    gradients = (
        [largest_by_step(levels(history, quantity, rows=rows).values) for rows in (before, between)]
        for quantity in GRADIENTS
    )
    return bool((loss[between] > 2 * high - low).any()) or any(
        (later > _STRAIN * np.fmax.reduce(earlier)).any() for earlier, later in gradients
    )
