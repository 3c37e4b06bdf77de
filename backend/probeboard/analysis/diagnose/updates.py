"""Judges what an optimizer did to each weight: the weight after, less the weight before."""

from collections.abc import Iterator

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.graph import of_shared_weights
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE, Noise
from probeboard.analysis.measure import Evidence
from probeboard.analysis.measure.sketches import SKETCH_ROUNDOFF, sketches_of
from probeboard.trace import CallKind
from probeboard.trace.arrays import ABSENT, Floats

_MARGIN = 4.0
_ADAM_EPSILON = 1e-8


def update_alarms(facts: Facts, noise: Noise) -> Iterator[Alarm]:
    in_update = (facts.kind == CallKind.UPDATE) & facts.is_tensor
    if not (in_update & facts.alignment.paired).any():
        return
    alone = in_update & facts.is_output & ~facts.node_paired[facts.node]
    for row in np.flatnonzero(of_shared_weights(facts, alone)).tolist():
        yield Alarm(row, Sign.ALONE)
    sketched = in_update & noise.judged & (facts.measures.evidence >= Evidence.SKETCH)
    sketched &= np.minimum(*facts.alignment.slot_columns("sketch", ABSENT)) != ABSENT
    given = sketched & ~facts.is_output & ~facts.is_parameter & facts.is_float & (facts.size > 1)
    usual = float(np.median(noise.error[given])) if given.any() else 0.0
    before, gradient = np.full((2, facts.nodes), ABSENT)
    for places, rows in ((before, sketched & facts.is_parameter), (gradient, given)):
        places[facts.node[rows]] = np.flatnonzero(rows)
    for after in np.flatnonzero(sketched & facts.is_output).tolist():
        node = facts.node[after]
        if ABSENT not in (before[node], gradient[node]) and np.isfinite(
            facts.measures.error[after]
        ):
            alarm = _judge(facts, int(before[node]), int(gradient[node]), after, usual)
            if alarm.error > alarm.bound:
                yield alarm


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
    weight = facts.magnitude[after] * np.sqrt(facts.size[after])
    inherited = weight * (facts.roundoff[after] + SKETCH_ROUNDOFF + 2 * facts.error[before])
    error = max(facts.error[gradient], usual, FLOAT32_NOISE)
    operator = facts.alignment.target.calls.operator[facts.alignment.target_call[facts.node[after]]]
    if "sgd" not in operator.lower():
        # Others follow the sign of each element. Part of a bias's gradient can be all rounding.
        amount = error * facts.magnitude[gradient] / _ADAM_EPSILON
        error = max(np.sqrt(error), min(amount, 1.0) if facts.axes[after] <= 1 else 0.0)
    apart = float(np.linalg.norm(ours - theirs))
    return Alarm(after, Sign.UPDATE, apart / step, float(_MARGIN * error + inherited / step))
