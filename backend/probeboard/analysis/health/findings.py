"""Turns what a rule saw into a suspect, and says which of several came first."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from probeboard.analysis.reasons import Parameter
from probeboard.analysis.reasons.health import Subject, Symptom
from probeboard.analysis.results import Cause, Statement, Suspect
from probeboard.core.history import Quantity
from probeboard.trace.history import History

OF_MODULES = (Quantity.ACTIVATION, Quantity.ACTIVATION_GRADIENT)
GRADIENTS = (Quantity.LOCAL_GRADIENT, Quantity.GRADIENT)
NEGLIGIBLE = 1e-4  # of the largest gradient. A key's bias has nothing but rounding for one

_STAGES = {quantity: stage for stage, quantity in enumerate(Quantity)}
_NEARLY_AS_STRONG = 0.7


class Alarm(NamedTuple):
    """One curve's first sign of trouble."""

    step: int
    name: str
    symptom: Symptom
    parameters: dict[str, Parameter]
    strength: float = 1.0


@dataclass(frozen=True, order=True)
class Finding:
    """The lesser came earlier."""

    step: int
    stage: int
    position: int
    weakness: float
    suspect: Suspect = field(compare=False)


def first_of(
    history: History, quantity: Quantity, kind: Cause, alarms: Iterable[Alarm]
) -> list[Finding]:
    """Trouble spreads, so of the first step's alarms the one furthest upstream is its source."""
    alarms = list(alarms)
    if not alarms:
        return []
    step = min(alarm.step for alarm in alarms)
    first = list({alarm.name: alarm for alarm in alarms if alarm.step == step}.values())
    least = 0 if quantity in OF_MODULES else _NEARLY_AS_STRONG * max(one.strength for one in first)
    places = {name: place for place, name in enumerate(_in_causal_order(history, quantity))}
    source = min((one for one in first if one.strength >= least), key=lambda one: places[one.name])
    return [finding_of(history.rank, quantity, kind, source, places[source.name], len(first) - 1)]


def finding_of(
    rank: int, quantity: Quantity, kind: Cause, alarm: Alarm, position: int = 0, others: int = 0
) -> Finding:
    subject = Statement.of(Subject[f"OF_{quantity.name}"], name=alarm.name or "the model")
    suspect = Suspect(
        step=alarm.step,
        rank=rank,
        phase=_phase(quantity, kind),
        module=module_of(quantity, alarm.name),
        call=alarm.name,
        slot=quantity.value,
        micro_step=None,
        source=None,
        kind=kind,
        reason=subject.text,
        reason_code=subject.code,
        reason_parameters=subject.parameters,
        consequences=others,
    ).detailed(Statement.of(alarm.symptom, **alarm.parameters))
    # A loss that is merely off names no place, so any curve that does goes before it.
    is_vague = quantity is Quantity.SCALAR and kind is Cause.COMPUTATION
    stage = len(_STAGES) if is_vague else _STAGES[quantity]
    return Finding(alarm.step, stage, position, -alarm.strength, suspect)


def module_of(quantity: Quantity, name: str) -> str | None:
    if quantity is Quantity.SCALAR:
        return None
    if quantity in OF_MODULES:
        return re.sub(r"(^|\.)(input(_\d+)?|output_\d+)$", "", name)  # msprobe's other tensors
    return name.rpartition(".")[0]


def _in_causal_order(history: History, quantity: Quantity) -> Sequence[str]:
    """Hooks record in the order of a pass. The optimizer's gradients come in that of the model."""
    names = history.names(quantity)
    return names[::-1] if quantity is Quantity.GRADIENT else names


def _phase(quantity: Quantity, kind: Cause) -> str:
    if quantity in (Quantity.ACTIVATION_GRADIENT, *GRADIENTS):
        return "backward"
    is_forward = _STAGES[quantity] <= _STAGES[Quantity.SCALAR] and kind is not Cause.ARGUMENT
    return "forward" if is_forward else "optimizer"
