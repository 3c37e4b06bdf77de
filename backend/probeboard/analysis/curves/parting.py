"""Finds where the curves of two runs part by more than rounding explains.

Training amplifies rounding, so a gap may widen as it likes, as long as it does so gradually.
"""

from collections.abc import Iterator

import numpy as np

from probeboard.analysis.curves.directions import Directions
from probeboard.analysis.health.findings import NEGLIGIBLE, Alarm, Finding, first_of
from probeboard.analysis.health.levels import largest_by_step, levels, skipped_steps
from probeboard.analysis.health.windows import shifted
from probeboard.analysis.reasons.health import Symptom
from probeboard.analysis.results import Cause
from probeboard.core import dtypes
from probeboard.core.history import LEARNING_RATE, LOSS, Quantity
from probeboard.trace.arrays import Array, Bools
from probeboard.trace.history import Curves, History

# The gap that is always explained: in float32, and in anything narrower or unknown.
_FLOORS = {
    Quantity.WEIGHT: (1e-3, 2e-2),
    Quantity.ACTIVATION: (1e-2, 5e-2),
    Quantity.SCALAR: (1e-2, 5e-2),
}
_FLOORS_OF_GRADIENTS = (2e-2, 0.15)
_FLOORS_OF_SIGNS = (0.1, 0.25)
_WIDENING = 10.0  # from the widest gap of any earlier step
_SAME_RATE = 1e-4
_DRIFT_RECORDS, _DRIFT_ERRORS, _DRIFT_OF_PROGRESS = 16, 5.0, 0.1
_CAUSES = {Quantity.WEIGHT: Cause.PARAMETER}


class Parting:
    """Of one rank in two runs."""

    def __init__(self, target: History, golden: History) -> None:
        self._target = target
        self._resolution = max(target.resolution, golden.resolution)
        roundoffs = [
            max((dtypes.float_format(one).roundoff for one in history.dtypes), default=1.0)
            for history in (target, golden)
        ]
        self._is_coarse = int(max(roundoffs) > 1e-4)
        self._skipped = np.concatenate([h.steps[skipped_steps(h)] for h in (target, golden)])
        gradients = levels(target, Quantity.GRADIENT)
        shares = np.fmax.reduce(gradients.values / largest_by_step(gradients.values), 0, initial=0)
        self._negligible = {
            n for n, s in zip(gradients.names, shares, strict=True) if s < NEGLIGIBLE
        }

    def of_curves(self, quantity: Quantity, ours: Curves, theirs: Curves) -> list[Finding]:
        both = ours.known & theirs.known & ~np.isin(ours.steps, self._skipped)[:, None]
        if quantity is Quantity.SCALAR:
            return self._of_scalars(ours, theirs, both)
        found = self._first(quantity, Cause.NONFINITE, _one_sided(ours, theirs, both))
        both &= ~np.isin(ours.names, list(self._negligible))
        floor = _FLOORS.get(quantity, _FLOORS_OF_GRADIENTS)[self._is_coarse]
        sudden = self._sudden(ours, theirs, both, floor)
        return found + self._first(quantity, _CAUSES.get(quantity, Cause.COMPUTATION), sudden)

    def of_directions(self, directions: Directions) -> list[Finding]:
        """Norms cannot see a gradient that is turned round."""
        shares = directions.shares
        counts = (directions.sizes >= 16) & ~np.isin(shares.names, list(self._negligible))
        counts = counts & shares.known & ~np.isin(shares.steps, self._skipped)[:, None]
        gaps = np.where(counts, 1 - shares.values, 0)
        bound = _bound(gaps, _FLOORS_OF_SIGNS[self._is_coarse])
        alarms = (
            Alarm(
                int(shares.steps[row]),
                shares.names[column],
                Symptom.DIRECTIONS_PART,
                {"share": float(shares.values[row, column])},
                float(gaps[row, column]),
            )
            for row, column in _first_row(gaps > bound + 1 / np.sqrt(directions.sizes))
        )
        return self._first(Quantity.GRADIENT, Cause.COMPUTATION, alarms)

    def _first(self, quantity: Quantity, kind: Cause, alarms: Iterator[Alarm]) -> list[Finding]:
        return first_of(self._target, quantity, kind, alarms)

    def _of_scalars(self, ours: Curves, theirs: Curves, both: Bools) -> list[Finding]:
        loss = both & np.isin(ours.names, [LOSS])
        rates = both & np.char.startswith(ours.names, LEARNING_RATE)
        rates &= ~np.isclose(ours.values, theirs.values, rtol=_SAME_RATE, atol=0)
        if len(self._skipped):  # a schedule may wait for a step that is skipped
            rates &= ours.steps[:, None] < self._skipped.min()
        floor = _FLOORS[Quantity.SCALAR][self._is_coarse]
        found = {
            Cause.NONFINITE: _one_sided(ours, theirs, loss),
            Cause.ARGUMENT: _unequal(ours, theirs, rates),
            Cause.COMPUTATION: iter(
                [*self._sudden(ours, theirs, loss, floor), *_drift(ours, theirs, loss)]
            ),
        }
        return [
            one
            for kind, alarms in found.items()
            for one in self._first(Quantity.SCALAR, kind, alarms)
        ]

    def _sudden(self, ours: Curves, theirs: Curves, both: Bools, floor: float) -> Iterator[Alarm]:
        first, second = (np.where(both, one.values, np.nan) for one in (ours, theirs))
        least = np.minimum(np.abs(first), np.abs(second))
        # A curve that passes near zero has no relative error there.
        usual = np.cumsum(np.nan_to_num(least, posinf=0), axis=0) / np.cumsum(both, axis=0)
        size = np.maximum(np.maximum(least, usual), 1e-3 * np.abs(second))
        gaps = np.nan_to_num((np.abs(first - second) - self._resolution) / size, posinf=1e3)
        gaps[~np.isfinite(first - second)] = 0
        bound = _bound(gaps, floor)
        for row, column in _first_row(gaps > bound):
            values, symptom = _sides(ours, theirs, row, column), Symptom.VALUES_UNEQUAL
            if golden := abs(values["golden"]):  # a reader checks the share against that figure
                explained = bound[row, 0] * size[row, column] + self._resolution
                error = abs(values["target"] - values["golden"]) / golden
                values |= {"error": error, "bound": float(explained / golden)}
                symptom = Symptom.CURVES_PART
            step, name = int(ours.steps[row]), ours.names[column]
            yield Alarm(step, name, symptom, {**values}, float(np.log1p(gaps[row, column])))


def _bound(gaps: Array, floor: float) -> Array:
    widest = np.maximum.accumulate(gaps.max(axis=1, initial=0, keepdims=True))
    bound: Array = np.fmax(_WIDENING * shifted(widest, 1), floor)
    return bound


def _first_row(chosen: Bools) -> Iterator[tuple[int, int]]:
    for row in np.flatnonzero(chosen.any(axis=1))[:1].tolist():
        yield from ((row, column) for column in np.flatnonzero(chosen[row]).tolist())


def _sides(ours: Curves, theirs: Curves, row: int, column: int) -> dict[str, float]:
    return {"target": float(ours.values[row, column]), "golden": float(theirs.values[row, column])}


def _one_sided(ours: Curves, theirs: Curves, both: Bools) -> Iterator[Alarm]:
    return _unequal(ours, theirs, both & (ours.nonfinite != theirs.nonfinite))


def _unequal(ours: Curves, theirs: Curves, chosen: Bools) -> Iterator[Alarm]:
    for row, column in _first_row(chosen):
        values = _sides(ours, theirs, row, column)
        yield Alarm(int(ours.steps[row]), ours.names[column], Symptom.VALUES_UNEQUAL, {**values})


def _drift(ours: Curves, theirs: Curves, chosen: Bools) -> Iterator[Alarm]:
    """However gradually it came about, a loss that ends up apart has parted."""
    rows, columns = np.nonzero(chosen & np.isfinite(ours.values - theirs.values))
    span = max(_DRIFT_RECORDS, len(rows) // 20)
    if len(rows) < 2 * span:
        return
    first, second = (one.values[rows, columns].astype(np.float64) for one in (ours, theirs))
    gaps, last = first - second, slice(-span, None)
    gap, level = gaps[last].mean(), second[last].mean()
    progress = abs(second[: _DRIFT_RECORDS // 4].mean() - level)
    noise = _DRIFT_ERRORS * gaps[last].std() / np.sqrt(span)
    if abs(gap) > max(noise, _DRIFT_OF_PROGRESS * progress, 0.02 * abs(level)):
        # The step from which the gap's running total only grows.
        start = int(np.argmin(np.append(0, np.cumsum(gaps / gap - 0.1))[:-1]))
        values = {"target": float(first[last].mean()), "golden": float(level)}
        yield Alarm(int(ours.steps[rows[start]]), LOSS, Symptom.CURVES_DRIFT, {**values})
