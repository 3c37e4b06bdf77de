"""Picks, from all the alarms, those that are faults of their own and not echoes of another."""

from collections.abc import Iterable

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import Family
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE, Noise
from probeboard.analysis.measure import Evidence
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools

# Bounds assume small errors. Once there are large ones, an alarm must exceed its bound this far.
_AFTER_FAULT, _AFTER_FLIP = 6.0, 2.5
_CLEARLY, _AROUND = 2.0, 16
_BARELY = 1.35  # among the thousands of statistics of a deep model, one gets this far by chance
_BUILT_UP = 6.0  # times the root of the roundoff: 1% in float32, 38% in bfloat16


def births_among(facts: Facts, noise: Noise, alarms: Iterable[Alarm]) -> list[Alarm]:
    """In the order in which they happen, with one for each call and for each value."""
    births: list[Alarm] = []
    nodes: set[int] = set()
    named: set[int] = set()
    spreading: Alarm | None = None
    for alarm in sorted(alarms, key=lambda alarm: (alarm.row, alarm.sign.value)):
        row, node = alarm.row, int(facts.node[alarm.row])
        if spreading and not _is_independent(facts, noise, alarm, spreading):
            continue
        if not (alarm.is_ruled or facts.is_parameter[row]) and _is_a_blip(facts, noise, alarm):
            continue
        is_new = facts.origin[row] not in named or not facts.is_tensor[row]
        if is_new and (node not in nodes or facts.is_checkpoint):
            births.append(alarm)
            if alarm.spreads:
                nodes.add(node)
                spreading = spreading or alarm
        named |= {row, int(facts.origin[row])} - {ABSENT}
    return births


def _is_a_blip(facts: Facts, noise: Noise, alarm: Alarm) -> bool:
    """A statistic strays a little now and then. A fault leaves the errors after it higher."""
    row = alarm.row
    if noise.choices.after_flip[row] and alarm.excess < _AFTER_FLIP:
        return True
    if not facts.is_blind[row] or not 1 < alarm.excess < _CLEARLY:
        return False
    if alarm.excess < _BARELY:
        return True
    if alarm.sign is Sign.GROWTH:  # a norm rests on every element, and strays no further
        return False
    is_result = noise.judged & facts.is_output & facts.is_float & ~noise.is_repeat
    results = np.flatnonzero(is_result & (facts.phase == facts.phase[row]))
    before, after = (
        noise.error[results[results < row][-_AROUND:]],
        noise.error[results[results > row][:_AROUND]],
    )
    if len(after) < _AROUND / 4 or (len(before) < _AROUND and facts.alignment.target.step):
        return True  # too little to go by, and drifted weights make the first errors climb
    return bool(len(before) and np.quantile(after, 0.75) < _CLEARLY * np.quantile(before, 0.75))


def far_apart(facts: Facts, noise: Noise) -> Bools:
    """Forward results with more error than rounding at their precision usually builds up."""
    precision = np.maximum.accumulate(noise.rounding)
    telling = (
        facts.is_output & facts.is_float & (facts.phase == Phase.FORWARD) & (facts.breadth > 3)
    )
    telling &= ~noise.choices.after_flip & (facts.alignment.target.step == 0)
    far: Bools = telling & (
        noise.error / noise.conditioning.cancellation > _BUILT_UP * np.sqrt(precision)
    )
    return far


def unexplained_growth(facts: Facts, noise: Noise, births: list[Alarm]) -> list[Alarm]:
    """In float32, errors that grow this far are a fault even if no one call stands out."""
    if any(birth.spreads for birth in births):
        return []
    is_wide = np.maximum.accumulate(facts.roundoff) < FLOAT32_NOISE
    if not len(far := np.flatnonzero(far_apart(facts, noise) & is_wide)):
        return []
    before = np.maximum(np.append(0, np.maximum.accumulate(noise.error[: far[0]])), FLOAT32_NOISE)
    row = int(np.argmax(noise.error[: far[0] + 1] / before * facts.is_tensor[: far[0] + 1]))
    return [Alarm(row, Sign.ERROR, float(noise.error[row]), float(before[row]))]


def _is_independent(facts: Facts, noise: Noise, alarm: Alarm, first: Alarm) -> bool:
    row = alarm.row
    if alarm.sign in (Sign.ARGUMENT, Sign.SETTING, Sign.ALONE, Sign.GRAPH) or facts.is_checkpoint:
        return True
    if facts.is_parameter[row]:
        is_written = facts.phase[row] == Phase.OPTIMIZER or not facts.learns[row]
        return not is_written or (facts.alignment.target.step == 0 and alarm.excess > _AFTER_FAULT)
    if facts.kind[row] == CallKind.SAVED:  # nothing says which of these was made from which
        return bool(facts.phase[row] == Phase.FORWARD)
    if alarm.sign is Sign.UPDATE:
        return first.sign is Sign.UPDATE
    # Inputs whose statistics agree may be in another order, and NaN spreads from any fault.
    if facts.measures.evidence[row] not in (Evidence.SKETCH, Evidence.TENSOR):
        return False
    inputs = [one for one in facts.rows_of(facts.node[row]) if not facts.is_output[one]]
    tensors = [one for one in inputs if facts.is_tensor[one]]
    is_fully_seen = all(noise.judged[one] and not facts.is_blind[one] for one in tensors)
    return bool(
        facts.is_computed[row]
        and facts.is_float[row]
        and facts.family[row] != Family.PERIODIC  # it is held to less than it inherits
        and facts.phase[row] != Phase.OPTIMIZER
        and np.isfinite(alarm.error)
        and alarm.sign is Sign.ERROR
        and is_fully_seen
        and alarm.excess > _AFTER_FAULT
    )
