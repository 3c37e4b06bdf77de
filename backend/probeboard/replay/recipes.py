"""A recorded call as a function and its arguments, in which each tensor is still a slot."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from probeboard.collector.opcheck.operators import operator_of
from probeboard.replay.functions import NotReplayableError, function_at, path_of
from probeboard.trace import Role, Trace, ValueKind
from probeboard.trace.checks import CheckedTrace

_NAMED_TYPES = (torch.dtype, torch.layout, torch.memory_format)
_MAX_ITEMS = 1 << 16


@dataclass(frozen=True)
class Slot:
    index: int


class Device:
    """Stands for the device under test, whichever the dump named."""


@dataclass(frozen=True)
class Recipe:
    path: str  # from `torch`
    args: tuple[Any, ...]
    kwargs: dict[str, Any] = field(default_factory=dict)


def fill(value: Any, leaf: Callable[[Any], Any]) -> Any:
    """`value` with `leaf` applied to each slot and device in it."""
    if isinstance(value, Slot) or value is Device:
        return leaf(value)
    if isinstance(value, dict):
        return {name: fill(member, leaf) for name, member in value.items()}
    if isinstance(value, list | tuple) and not isinstance(value, torch.Size):
        return type(value)(fill(member, leaf) for member in value)
    return value


def slots_by_key(trace: Trace, call: int, role: Role) -> dict[str, int]:
    forms = {slot: trace.slots.form_of(slot) for slot in trace.slots_of(call)}
    return {form.key: slot for slot, form in forms.items() if form.role is role}


def recipe_of(trace: Trace, call: int) -> Recipe:
    """Raises NotReplayableError."""
    try:
        if isinstance(trace, CheckedTrace):
            return _of_check(trace, call)
        return _of_slots(trace, call)
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise NotReplayableError(f"its arguments make no sense: {error}") from None


def _of_check(trace: CheckedTrace, call: int) -> Recipe:
    check, slots = trace.checks[call], slots_by_key(trace, call, Role.INPUT)
    path = path_of(check.operator, check.overload)
    arguments = {name: _decoded(name, value, slots) for name, value in check.arguments.items()}
    operator = operator_of(function_at(path))
    recipe: Recipe = operator.call(lambda *args, **kwargs: Recipe(path, args, kwargs), arguments)
    return recipe


def _decoded(key: str, value: Any, slots: dict[str, int]) -> Any:
    match value:
        case list():
            return [_decoded(f"{key}.{at}", member, slots) for at, member in enumerate(value)]
        case {"tensor": _}:
            return Slot(slots[key])
        case {"float": text}:
            return float(text)
        case {"complex": [real, imaginary]}:
            return complex(float(real), float(imaginary))
        case {"torch": name}:
            return _named(name)
        case {"device": _}:
            return Device
        case dict():
            raise NotReplayableError(f"its argument {key} was not recorded")
    return value


def _named(name: str) -> object:
    found = vars(torch).get(name.rpartition(".")[2])
    if not isinstance(found, _NAMED_TYPES):
        raise NotReplayableError(f"{name} is not a dtype, a layout or a memory format")
    return found


def _of_slots(trace: Trace, call: int) -> Recipe:
    path = path_of(trace.calls.operator[call])
    tree: dict[str, Any] = {}
    for key, slot in slots_by_key(trace, call, Role.INPUT).items():
        *branches, leaf = key.split(".")
        node = tree
        for branch in branches:
            node = node.setdefault(branch, {})
        node[leaf] = _value(trace, slot)
    args = _sequence({key: value for key, value in tree.items() if key.isdecimal()})
    kwargs = {key: _container(value) for key, value in tree.items() if not key.isdecimal()}
    if path == "Tensor.to" and not any(
        isinstance(one, torch.dtype) for one in (*args, *kwargs.values())
    ):
        # msprobe does not record a dtype or a device that is given by position.
        output = trace.slots.form_of(trace.slots_of(call)[-1])
        return Recipe(path, (args[0], _named(output.dtype)))
    return Recipe(path, args, kwargs)


def _container(node: Any) -> Any:
    return _sequence(node) if isinstance(node, dict) else node


def _sequence(node: dict[str, Any]) -> tuple[Any, ...]:
    """An empty list has no slot, and so leaves a gap."""
    length = max(map(int, node), default=-1) + 1
    if length > _MAX_ITEMS:
        raise ValueError(f"a list has {length:,} items")
    return tuple(_container(node.get(str(at), ())) for at in range(length))


def _value(trace: Trace, slot: int) -> Any:
    form, value = trace.slots.form_of(slot), trace.slots.value[slot]
    if form.kind is ValueKind.TENSOR:
        return Slot(slot)
    if form.kind is ValueKind.CONTEXT:
        return Device if form.dtype.endswith("device") else _named(value)
    if form.dtype in ("slice", "torch.Size"):
        numbers = json.loads(value.replace("None", "null"))
        return slice(*numbers) if form.dtype == "slice" else torch.Size(numbers)
    return Ellipsis if form.dtype == "ellipsis" else value
