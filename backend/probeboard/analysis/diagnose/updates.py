"""Measures what an optimizer did to each weight: the weight after, less the weight before."""

from typing import NamedTuple

import numpy as np

from probeboard.analysis.diagnose.rows import FLOAT32_NOISE, Rows
from probeboard.analysis.measure import Evidence
from probeboard.analysis.measure.sketches import SKETCH_ROUNDOFF, sketches_of
from probeboard.trace import CallKind
from probeboard.trace.arrays import ABSENT, Floats, Ints

_MARGIN = 4.0
_ADAM_EPSILON = 1e-8


class Updates(NamedTuple):
    """By weight, of those that both runs recorded with sketches."""

    before: Ints  # rows
    gradient: Ints
    after: Ints
    step: Floats  # the norm of the larger of the two updates
    error: Floats  # how far they are apart, relative to that
    bound: Floats


def measure_updates(rows: Rows) -> Updates:
    before, gradient, after = _rows_of_updates(rows)
    target, golden = steps_of(rows, before, after)
    step = np.maximum(*(np.linalg.norm(one, axis=1) for one in (target, golden)))
    error = np.nan_to_num(np.linalg.norm(target - golden, axis=1) / step)
    usual = float(np.median(rows.error[gradient])) if len(gradient) else 0.0
    given = np.maximum(rows.error[gradient], max(usual, FLOAT32_NOISE))
    # A healthy state is made of gradients like this one. One that is far worse is the fault.
    moments = rows.is_optimizer_state & rows.is_float & rows.comparable & (rows.size > 1)
    of_state = rows.most_by_node(rows.error, moments)[rows.node[after]]
    given = np.clip(of_state, given, 2 * given)
    # All but SGD follow the sign of each element. Part of a bias's gradient can be all rounding.
    is_sgd = rows.by_operator(lambda name: "sgd" in name.lower(), bool)[rows.node[after]]
    of_noise = np.minimum(given * rows.magnitude[gradient] / _ADAM_EPSILON, 1.0)
    by_signs = np.maximum(np.sqrt(given), of_noise * (rows.axes[after] <= 1))
    # The weight's own error stands for a state that was not recorded, or that a gradient cancels.
    history = 2 * rows.error[before] * (is_sgd | ~rows.any_by_node(moments)[rows.node[after]])
    stored = rows.roundoff[after] + SKETCH_ROUNDOFF + history
    bound = _MARGIN * np.where(is_sgd, given, by_signs) + rows.norm[after] * stored / step
    return Updates(before, gradient, after, step, error, np.nan_to_num(bound, posinf=0))


def _rows_of_updates(rows: Rows) -> Ints:
    sketched = (rows.kind == CallKind.UPDATE) & rows.is_float & np.isfinite(rows.measures.error)
    if not sketched.any():
        return np.zeros((3, 0), np.int64)
    sketched &= rows.measures.evidence >= Evidence.SKETCH
    sketched &= np.minimum(*rows.alignment.slot_columns("sketch", ABSENT)) != ABSENT
    is_gradient = rows.by_form(lambda form: form.key.endswith(".grad"), bool)
    table = np.full((3, rows.nodes), ABSENT)
    for places, chosen in zip(table, (rows.is_parameter, is_gradient, rows.is_output), strict=True):
        places[rows.node[sketched & chosen]] = np.flatnonzero(sketched & chosen)
    whole: Ints = table[:, table.min(axis=0) != ABSENT]
    return whole


def steps_of(rows: Rows, before: Ints | int, after: Ints | int) -> tuple[Floats, Floats]:
    """The sketches of the target's updates and of the golden ones."""
    target, golden = (
        sketches_of(run.trace.slots, run.slot[after])
        - sketches_of(run.trace.slots, run.slot[before])
        for run in rows.runs
    )
    return target, golden
