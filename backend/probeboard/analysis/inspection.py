"""Finds calls in a trace by name, and describes them."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from probeboard.analysis.align.overrides import Names, nearest_hint
from probeboard.analysis.elements import Element, Summary, element, summarise, tensor_at
from probeboard.analysis.results import JsonNumber, json_number
from probeboard.core.errors import InputError
from probeboard.trace import CallKind, Phase, Trace, ValueKind

_STATISTICS = ("max", "min", "mean", "norm")
_FIRST_ELEMENTS = 16


@dataclass(frozen=True)
class Value:
    name: str
    dtype: str
    shape: list[int] | None  # None for what is not a tensor
    value: str | None  # of what is not a tensor
    statistics: dict[str, JsonNumber]  # those that the dump recorded
    checksum: str | None
    saved: bool  # whether the dump holds the elements
    summary: Summary | None = None  # from the elements, for a value that was asked for by name
    first_elements: list[Element] | None = None


@dataclass(frozen=True)
class CallDescription:
    name: str
    step: int
    rank: int
    phase: str
    module: str | None
    values: list[Value]
    stack: list[dict[str, str | int]]  # innermost first


def find(trace: Trace, name: str) -> tuple[list[int], int | None]:
    """The calls that a call's name, a module's path or a pattern stands for, and the slot if it
    is a value's name. Raises InputError, with the nearest name, if there are none."""
    names, calls = Names(trace), trace.calls
    if (slot := names.slot(name)) is not None:
        return [int(trace.slots.call[slot])], slot
    if name in names.calls:
        return [names.calls[name]], None
    path = names.module(name)
    found = [
        call
        for call, its_name in enumerate(calls.name)
        if fnmatchcase(its_name, name)
        or (path and calls.module[call] == path and calls.kind[call] != CallKind.OPERATOR)
    ]
    if not found:
        raise InputError(trace.label, f"it has no {name}.{nearest_hint(name, names.everything())}")
    return found, None


def describe_call(trace: Trace, call: int, slot: int | None = None) -> CallDescription:
    """With `slot`, only that value, and its elements if they were saved."""
    slots = trace.slots_of(call) if slot is None else [slot]
    return CallDescription(
        name=trace.calls.name[call],
        step=trace.step,
        rank=trace.rank,
        phase=Phase(trace.calls.phase[call]).name.lower(),
        module=trace.calls.module[call],
        values=[_value(trace, one, with_elements=slot is not None) for one in slots],
        stack=[frame._asdict() for frame in trace.stack_of(call)],
    )


def _value(trace: Trace, slot: int, with_elements: bool) -> Value:
    slots, form = trace.slots, trace.slots.form_of(slot)
    is_tensor, saved = form.kind is ValueKind.TENSOR, bool(slots.location[slot])
    recorded = zip(_STATISTICS, slots.statistics[slot].tolist(), slots.known[slot], strict=True)
    array = tensor_at(trace, slot) if saved and with_elements else None
    return Value(
        name=trace.slot_name(slot),
        dtype=form.dtype,
        shape=list(form.shape) if is_tensor else None,
        value=None if is_tensor else str(slots.value[slot]),
        statistics={name: json_number(n) for name, n, known in recorded if known and is_tensor},
        checksum=slots.checksum[slot],
        saved=saved,
        summary=None if array is None else summarise(array),
        first_elements=None if array is None else list(map(element, array.flat[:_FIRST_ELEMENTS])),
    )
