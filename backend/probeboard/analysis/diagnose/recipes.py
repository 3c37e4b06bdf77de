"""Compares optimizers in dumps that show them only as loose operators, as msprobe's do.

The operators that lead up to each weight's new value are its recipe. Recipes are compared weight by
weight, since parameter groups may come in any order.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from probeboard.analysis.diagnose.alarms import is_computed_number
from probeboard.analysis.diagnose.rows import weight_name
from probeboard.analysis.reasons import NextStep, Parameter, Reason
from probeboard.analysis.results import Cause, Confidence, Statement, Suspect
from probeboard.core.operators import canonical_name, is_in_place
from probeboard.trace import MAX, MIN, CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import Bools, Floats

Weight: TypeAlias = tuple[str | None, str]

_MOSTLY = 0.7  # if fewer recipes agree, the optimizers are two implementations


class Operation(NamedTuple):
    call: int
    operator: str
    factors: list[int]  # the slots of its float arguments


def recipe_suspects(target: Trace, golden: Trace) -> list[tuple[Suspect, int]] | None:
    """Each with the target's call that it names. None if the dumps show no recipes to compare."""
    if np.array_equal(_outline(target), _outline(golden), equal_nan=True):
        return None  # as in nearly every run, and much quicker to tell
    if not (in_target := _recipes(target)) or not (in_golden := _recipes(golden)):
        return None
    alike = {
        name
        for name in in_golden
        if _operators(in_target.get(name, [])) == _operators(in_golden[name])
    }
    if len(alike) < _MOSTLY * len(in_golden):
        return None
    found: list[tuple[Suspect, int]] = []
    for name, slot in _weights(target).items():
        if name in alike:
            found += _changed_factor(target, golden, name, in_target[name], in_golden[name])
        elif name in in_golden and _is_unmistakable(target, slot):
            call = in_target[name][0].call if name in in_target else int(target.slots.call[slot])
            reason = (
                Reason.UPDATED_OTHERWISE if name in in_target else Reason.UPDATED_ONLY_IN_GOLDEN
            )
            found.append((_suspect(target, call, name, Cause.STRUCTURE, reason, {}), call))
    return found


def _outline(trace: Trace) -> Floats:
    """The numbers that the optimizer's operators take, and the sizes of their other values."""
    slots = trace.slots
    outline = np.where(slots.kind == ValueKind.NUMBER, slots.statistics[:, MAX], slots.size)
    return outline[_is_step(trace)[slots.call]]


def _is_step(trace: Trace) -> Bools:
    calls = trace.calls
    is_step: Bools = (calls.phase == Phase.OPTIMIZER) & (calls.kind == CallKind.OPERATOR)
    return is_step


def _recipes(trace: Trace) -> dict[Weight, list[Operation]]:
    slots, calls = trace.slots, trace.calls
    if not (is_step := _is_step(trace)).any():
        return {}
    owners: dict[object, set[Weight]] = defaultdict(set)
    named = (slots.role == Role.PARAMETER) | (calls.kind[slots.call] == CallKind.GRADIENTS)
    for slot in np.flatnonzero(named & slots.known[:, MAX]).tolist():
        owners[_identity(trace, slot)].add(weight_name(trace, slot))
    recipes: dict[Weight, list[Operation]] = defaultdict(list)
    pending: list[Operation] = []
    for call in np.flatnonzero(is_step).tolist():
        if not (tensors := [slot for slot in trace.slots_of(call) if slots.size[slot] > 1]):
            continue
        factors = [slot for slot in trace.slots_of(call) if isinstance(slots.value[slot], float)]
        pending.append(Operation(call, canonical_name(calls.operator[call]), factors))
        taken = [
            owners[_identity(trace, slot)] for slot in tensors if slots.role[slot] == Role.INPUT
        ]
        if taken and is_in_place(calls.operator[call]):
            owners[_identity(trace, tensors[-1])] |= taken[0]
        if found := [names for names in taken if names]:
            # Equal weights cannot be told apart, nor can those of one batched call.
            if len(weights := set.intersection(*found)) == 1:
                recipes[weights.pop()] += pending
            pending = []
    return recipes


def _identity(trace: Trace, slot: int) -> object:
    return trace.slots.shape[slot], trace.slots.statistics[slot].tobytes()


def _weights(trace: Trace) -> dict[Weight, int]:
    declared = np.flatnonzero(trace.slots.role == Role.PARAMETER).tolist()
    return {weight_name(trace, slot): slot for slot in declared}


def _is_unmistakable(trace: Trace, slot: int) -> bool:
    """Whether this weight's recipe must be whole: it is not constant, and not tied to another."""
    slots = trace.slots
    equal = (slots.role == Role.PARAMETER) & (slots.statistics == slots.statistics[slot]).all(
        axis=1
    )
    names = {weight_name(trace, other) for other in np.flatnonzero(equal).tolist()}
    is_varied = slots.statistics[slot, MAX] > slots.statistics[slot, MIN]
    return bool(len(names) == 1 and is_varied and len(slots.shape[slot]) > 1)


def _operators(recipe: list[Operation]) -> list[tuple[str, int]]:
    return [(operation.operator, len(operation.factors)) for operation in recipe]


def _changed_factor(
    target: Trace,
    golden: Trace,
    weight: Weight,
    in_target: list[Operation],
    in_golden: list[Operation],
) -> Iterator[tuple[Suspect, int]]:
    for target_step, golden_step in zip(in_target, in_golden, strict=True):
        for target_slot, golden_slot in zip(target_step.factors, golden_step.factors, strict=True):
            left, right = target.slots.value[target_slot], golden.slots.value[golden_slot]
            is_measured = is_computed_number(left) and is_computed_number(right)
            if not math.isclose(left, right, rel_tol=0.05 if is_measured else 1e-7):
                values: dict[str, Parameter] = {"target": f"{left:.8g}", "golden": f"{right:.8g}"}
                values["operator"] = target_step.operator
                reason = Reason.UPDATE_FACTOR_CHANGED
                yield (
                    _suspect(target, target_step.call, weight, Cause.ARGUMENT, reason, values),
                    target_step.call,
                )
                return


def _suspect(
    trace: Trace,
    call: int,
    weight: Weight,
    cause: Cause,
    reason: Reason,
    values: dict[str, Parameter],
) -> Suspect:
    return replace(
        Suspect.at(trace, call, cause, reason, {"name": weight[1], **values}),
        module=weight[0],
        phase=Phase.OPTIMIZER.name.lower(),
        confidence=Confidence.HIGH if cause is Cause.ARGUMENT else Confidence.MEDIUM,
        next_step=Statement.of(NextStep.CHECK_OPTIMIZER),
    )
