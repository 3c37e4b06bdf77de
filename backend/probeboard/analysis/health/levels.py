"""The sizes that rules look at, without what says nothing about training."""

import numpy as np

from probeboard.analysis.health.findings import GRADIENTS
from probeboard.core.history import SKIPPED, Quantity
from probeboard.trace.arrays import Array, Bools
from probeboard.trace.history import ALL_ROWS, Curves, History, Rows

_SCALED = (Quantity.ACTIVATION_GRADIENT, *GRADIENTS)
_LEAST_DIGITS = 100  # times the resolution


def skipped_steps(history: History) -> Bools:
    return history.scalar(SKIPPED) > 0


def is_judged(history: History, quantity: Quantity) -> Bools:
    """By step. Gradients are meant to overflow in the steps that loss scaling skips."""
    return ~(skipped_steps(history) & (quantity in _SCALED))


def levels(
    history: History, quantity: Quantity, names: list[str] | None = None, rows: Rows = ALL_ROWS
) -> Curves:
    """Magnitudes. NaN where there is none that is finite and can be trusted."""
    curves = history.curves(quantity, names=names, rows=rows)
    values = np.abs(curves.values, out=curves.values)
    known = np.isfinite(values) & is_judged(history, quantity)[rows, None]
    if history.resolution:
        np.maximum(values, _LEAST_DIGITS * history.resolution, out=values)
    values[~known] = np.nan
    return Curves(curves.steps, curves.names, values, known)


def largest_by_step(values: Array) -> Array:
    largest: Array = np.fmax.reduce(values, axis=1, initial=np.nan, keepdims=True)
    return largest
