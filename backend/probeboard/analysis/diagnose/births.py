"""Picks, from all the alarms, those that are faults of their own and not echoes of another."""

from collections.abc import Iterable

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.noise import Noise
from probeboard.analysis.measure import Evidence
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT

# Bounds assume small errors. Once there are large ones, an alarm must exceed its bound this far.
_AFTER_FAULT, _AFTER_FLIP = 6.0, 2.5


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
        if (
            noise.choices.after_flip[row]
            and alarm.excess < _AFTER_FLIP
            and not facts.is_parameter[row]
        ):
            continue
        is_new = facts.origin[row] not in named or not facts.is_tensor[row]
        if is_new and (node not in nodes or facts.is_checkpoint):
            births.append(alarm)
            if alarm.sign is not Sign.ARGUMENT:
                nodes.add(node)
                spreading = spreading or alarm
        named |= {row, int(facts.origin[row])} - {ABSENT}
    return births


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
        and facts.phase[row] != Phase.OPTIMIZER
        and np.isfinite(alarm.error)
        and alarm.sign is Sign.ERROR
        and is_fully_seen
        and alarm.excess > _AFTER_FAULT
    )
