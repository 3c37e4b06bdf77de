"""Weights that stand still, and whether that was meant."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace

import numpy as np

from probeboard.analysis.health.findings import Alarm, Finding, finding_of
from probeboard.analysis.health.levels import skipped_steps
from probeboard.analysis.health.windows import start_of_last_run
from probeboard.analysis.reasons.health import HealthNote, Symptom
from probeboard.analysis.results import Cause
from probeboard.core import dtypes
from probeboard.core.history import LEARNING_RATE, ParameterTraits, Quantity, learning_rate_name
from probeboard.trace.arrays import Array, Bools
from probeboard.trace.history import History

_LEAST_FROM_START, _LEAST_LATER = 3, 8  # records in which it should have moved
_LEAST_ROUNDED = 20  # where only rounded statistics can show a move
_BRISK_RATE = 0.1  # of the run's highest learning rate
_REGULAR = 0.95  # the share of earlier steps with a gradient, for its loss to be news


@dataclass
class Stalls:
    findings: list[Finding] = field(default_factory=list)
    notes: dict[HealthNote, list[str]] = field(default_factory=lambda: defaultdict(list))


def find_stalls(history: History) -> Stalls:
    stalls, trained = Stalls(), history.names(Quantity.WEIGHT)
    if not trained:
        return stalls
    stalls.notes[HealthNote.WEIGHTS_FROZEN] += sorted(history.parameters.keys() - set(trained))
    due = _steps_that_move_weights(history)
    causes = {}
    for name in trained:
        if stall := _stall(history, name, due):
            causes[name] = stall
    for name, (row, cause) in causes.items():
        alike = [other for other, (_, its) in causes.items() if its is cause]
        if _is_policy(cause, alike, trained):
            stalls.notes[HealthNote.WEIGHTS_FROZEN].append(name)
        elif isinstance(cause, HealthNote):
            stalls.notes[cause].append(name)
        else:
            stalls.findings.append(_finding(history, name, row, cause))
    return stalls


def _steps_that_move_weights(history: History) -> Bools:
    """Not those that are skipped, nor those at either end of a schedule."""
    names = [name for name in history.names(Quantity.SCALAR) if name.startswith(LEARNING_RATE)]
    rates = np.fmax.reduce(history.curves(Quantity.SCALAR, "value", names).values, 1, initial=0)
    due: Bools = (rates >= _BRISK_RATE * rates.max(initial=0)) & ~skipped_steps(history)
    return due


def _stall(history: History, name: str, due: Bools) -> tuple[int, Symptom | HealthNote] | None:
    """The row from which the weight never moves again, and why."""
    statistics = [key for quantity, key in history.columns if quantity is Quantity.WEIGHT]
    last = slice(-_LEAST_FROM_START - 1, None)
    if not _is_still(history, name, statistics, last)[-_LEAST_FROM_START + 1 :].all():
        return None  # spares reading the rest
    weight = history.curves(Quantity.WEIGHT, names=[name])
    start = start_of_last_run(_is_still(history, name, statistics, slice(None)))
    frozen_from = start_of_last_run(~weight.known[:, 0])
    if (~skipped_steps(history)[frozen_from:]).sum() >= _LEAST_LATER:
        return frozen_from, Symptom.STOPS_TRAINING
    due = due & weight.known[:, 0]
    if history.names(Quantity.UPDATE):
        due &= history.curves(Quantity.UPDATE, names=[name]).known[:, 0]
    least = _LEAST_ROUNDED if history.resolution else _LEAST_LATER if start else _LEAST_FROM_START
    if due[start:-1].sum() < least or not np.isfinite(weight.values[start:]).any():
        return None
    cause = _cause(history, name, start, float(np.nanmax(weight.values[start:])))
    return (start, cause) if cause else None


def _is_still(history: History, name: str, statistics: list[str], rows: slice) -> Bools:
    """By record but the last: whether the next finds the weight as it was."""
    tables = [history.curves(Quantity.WEIGHT, key, [name], rows).values for key in statistics]
    still: Bools = np.count_nonzero(np.abs(np.diff(np.hstack(tables), axis=0)) > 0, axis=1) == 0
    return still


def _cause(history: History, name: str, start: int, weight: float) -> Symptom | HealthNote | None:
    traits = history.parameters.get(name, ParameterTraits(group=0))
    gradient = history.curves(Quantity.GRADIENT, names=[name]).values[:, 0]
    rate = _most(history.scalar(learning_rate_name(traits.group or 0))[start:])
    has_gradient, most = gradient > 0, _most(gradient[start:])
    if not most > 0 and _is_idle(history, name.rpartition(".")[0], start):
        return HealthNote.WEIGHTS_UNUSED
    if traits.group is None:
        return Symptom.NOT_OPTIMIZED
    if most == 0 or (
        start and history.names(Quantity.GRADIENT) and has_gradient[:start].mean() < _REGULAR
    ):
        return None  # a gradient of zero has its own rule, and an expert may rest
    if np.isnan(most) and history.names(Quantity.GRADIENT):
        return Symptom.GETS_NO_GRADIENT
    if rate == 0:
        return Symptom.RATE_IS_ZERO
    roundoff = dtypes.float_format(traits.dtype or "").roundoff
    updates = history.curves(Quantity.UPDATE, names=[name]).values[:, 0]
    is_adaptive = bool(history.names(Quantity.SECOND_MOMENT))  # each element moves by the rate
    expected = rate * (math.sqrt(math.prod(traits.shape)) if is_adaptive else most)
    if start and np.isfinite(updates[start - 1]):  # a converged weight comes to rest gently
        expected = updates[start - 1]
    if _most(updates[start:]) > 0 or expected > 16 * roundoff * weight:
        return Symptom.STANDS_STILL
    # A gain of 1 in bfloat16 stands still in many a sound run.
    is_minor = start > 0 or len(traits.shape) < 2
    if np.isnan(rate) and not (is_minor and roundoff > 1e-4):
        return Symptom.STANDS_STILL
    return HealthNote.WEIGHTS_TOO_COARSE if is_minor else Symptom.UPDATE_ROUNDED_AWAY


def _is_idle(history: History, module: str, start: int) -> bool:
    """Whether the module never runs from this row on, as an expert that is not chosen."""
    ran = history.curves(Quantity.ACTIVATION, names=[module]).known
    has_stopped = start > 0 and ran.any() and not ran[start:].any()
    return bool(has_stopped or (not start and module in history.uncalled))


def _most(values: Array) -> float:
    return float(np.fmax.reduce(values, initial=np.nan))


def _is_policy(cause: Symptom | HealthNote, alike: list[str], trained: list[str]) -> bool:
    """A slip loses one module. Who trains only a head, or freezes in stages, means it."""
    modules = {name.rpartition(".")[0] for name in alike}
    if cause is Symptom.NOT_OPTIMIZED:
        return len(modules) > 1 and len(trained) < 2 * len(alike) < 2 * len(trained)
    return cause is Symptom.STOPS_TRAINING and len(modules) > 1


def _finding(history: History, name: str, row: int, symptom: Symptom) -> Finding:
    dtype = history.parameters.get(name, ParameterTraits()).dtype
    parameters = {"dtype": str(dtype)} if symptom is Symptom.UPDATE_ROUNDED_AWAY else {}
    alarm = Alarm(int(history.steps[row]), name, symptom, {**parameters})
    # Backward breaks off at the last of the weights that it fails to reach.
    position = -history.names(Quantity.WEIGHT).index(name)
    found = finding_of(history.rank, Quantity.WEIGHT, Cause.PARAMETER, alarm, position)
    return replace(found, stage=len(Quantity), suspect=replace(found.suspect, phase="optimizer"))
