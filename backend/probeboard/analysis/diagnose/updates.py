"""Judges what an optimizer did to each weight: the weight after, less the weight before."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.graph import of_shared_weights
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE
from probeboard.analysis.measure import Evidence
from probeboard.analysis.measure.sketches import SKETCH_ROUNDOFF, sketches_of
from probeboard.trace import CallKind
from probeboard.trace.arrays import ABSENT, Floats

_MARGIN = 4.0
_ADAM_EPSILON = 1e-8


class Update(NamedTuple):
    """The rows of one weight's update."""

    before: int
    gradient: int
    after: int


def updates_of(facts: Facts) -> list[Update]:
    """Those that both runs recorded with sketches."""
    sketched = (facts.kind == CallKind.UPDATE) & facts.is_float & np.isfinite(facts.measures.error)
    if not sketched.any():
        return []
    sketched &= facts.measures.evidence >= Evidence.SKETCH
    sketched &= np.minimum(*facts.alignment.slot_columns("sketch", ABSENT)) != ABSENT
    is_gradient = facts.by_form(lambda form: form.key.endswith(".grad"), bool)
    rows = np.full((3, facts.nodes), ABSENT)
    for places, chosen in zip(
        rows, (facts.is_parameter, is_gradient, facts.is_output), strict=True
    ):
        places[facts.node[sketched & chosen]] = np.flatnonzero(sketched & chosen)
    return [Update(*one) for one in rows.T[rows.min(axis=0) != ABSENT].tolist()]


def update_alarms(facts: Facts) -> Iterator[Alarm]:
    results = (facts.kind == CallKind.UPDATE) & facts.is_output
    is_paired = facts.node_paired[facts.node]
    if (results & is_paired).any():
        for row in np.flatnonzero(of_shared_weights(facts, results & ~is_paired)).tolist():
            yield Alarm(row, Sign.ALONE)
    if updates := updates_of(facts):
        usual = float(np.median(facts.error[[update.gradient for update in updates]]))
        alarms = (_judge(facts, *update, usual) for update in updates)
        yield from (alarm for alarm in alarms if alarm.error > alarm.bound)


def step_size(facts: Facts) -> float:
    """How far the golden run's step moves its median matrix, relative to it; zero if unknown."""
    sizes = [
        np.linalg.norm(steps_of(facts, before, after)[1]) / _norm(facts, after)
        for before, _, after in updates_of(facts)
        if facts.axes[after] > 1 and facts.magnitude[after]
    ]
    return float(np.median(sizes)) if sizes else 0.0


def steps_of(facts: Facts, before: int, after: int) -> tuple[Floats, Floats]:
    """The sketches of the target's update and of the golden one."""
    alignment = facts.alignment
    ours, theirs = (
        sketches_of(trace.slots, slots[after]) - sketches_of(trace.slots, slots[before])
        for trace, slots in (
            (alignment.target, alignment.target_slot),
            (alignment.golden, alignment.golden_slot),
        )
    )
    return ours, theirs


def _judge(facts: Facts, before: int, gradient: int, after: int, usual: float) -> Alarm:
    ours, theirs = steps_of(facts, before, after)
    step = float(max(np.linalg.norm(theirs), np.linalg.norm(ours)))
    if not step:
        return Alarm(after, Sign.UPDATE, 0.0)
    # The weights' own error stands for the unrecorded history of the optimizer's state.
    inherited = _norm(facts, after) * (
        facts.roundoff[after] + SKETCH_ROUNDOFF + 2 * facts.error[before]
    )
    error = max(facts.error[gradient], usual, FLOAT32_NOISE)
    operator = facts.alignment.target.calls.operator[facts.alignment.target_call[facts.node[after]]]
    if "sgd" not in operator.lower():
        # Others follow the sign of each element. Part of a bias's gradient can be all rounding.
        amount = error * facts.magnitude[gradient] / _ADAM_EPSILON
        error = max(np.sqrt(error), min(amount, 1.0) if facts.axes[after] <= 1 else 0.0)
    apart = float(np.linalg.norm(ours - theirs))
    return Alarm(after, Sign.UPDATE, apart / step, float(_MARGIN * error + inherited / step))


def _norm(facts: Facts, row: int) -> float:
    return float(facts.magnitude[row] * np.sqrt(facts.size[row]))
