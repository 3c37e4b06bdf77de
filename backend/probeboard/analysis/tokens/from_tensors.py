"""Finds the tokens of a dump that recorded none, in the tensors that it saved."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from probeboard.analysis.measure.measures import load_tensor
from probeboard.core.errors import InputError
from probeboard.core.token_sketch import as_float32
from probeboard.core.tokens import Tensor, TokenTracker
from probeboard.trace import CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array
from probeboard.trace.tokens import Tokens

_ROUNDED = 0.02


class _Saved(Tensor):
    def __init__(self, trace: Trace, slot: int) -> None:
        form, slots = trace.slots.form_of(slot), trace.slots
        super().__init__(form.key, form.shape, form.dtype, slot, slots.location[slot])
        self._trace = trace

    def read(self) -> Array:
        return load_tensor(self._trace, self.slot).reshape(self.shape)


class _Log:
    def __init__(self) -> None:
        self.lists: dict[str, list[Any]] = defaultdict(list)
        self.values = [np.empty(0, np.float32)]

    def add(self, table: str, row: object) -> int:
        self.lists[table].append(row)
        return len(self.lists[table]) - 1

    def add_token_values(self, array: Array) -> None:
        self.values.append(array.reshape(-1))


@np.errstate(all="ignore")
def with_tokens(target: Trace, golden: Trace) -> tuple[Trace, Trace]:
    """That takes reading every tensor, so it is done only if the layouts may differ.

    If a tensor cannot be read, the traces stay as they are, and measuring says which.
    """
    if not all(trace.tokens or _has_saved_inputs(trace) for trace in (target, golden)):
        return target, golden
    try:
        if not (target.tokens or golden.tokens) and _are_given_alike(target, golden):
            return target, golden
        return _tracked(target), _tracked(golden)
    except InputError:
        return target, golden


def _given(trace: Trace) -> list[Tensor]:
    calls = trace.calls
    is_outermost = (calls.parent == ABSENT) & (calls.kind == CallKind.MODULE)
    chosen = np.flatnonzero(is_outermost & (calls.phase == Phase.FORWARD)).tolist()
    given = (tensor for call in chosen for tensor in _saved(trace, call, Role.INPUT))
    return [tensor for tensor in given if "complex" not in tensor.dtype]


def _has_saved_inputs(trace: Trace) -> bool:
    """A capture would have recorded its tokens, had it been able to."""
    return not len(trace.slots.sketches) and any(trace.slots.location) and bool(_given(trace))


def _are_given_alike(target: Trace, golden: Trace) -> bool:
    """And with no padding."""
    own, other = _given(target), _given(golden)
    if [one.shape for one in own] != [one.shape for one in other]:
        return False
    for one, its_like in zip(own, other, strict=True):
        values, expected = (as_float32(each.read(), each.dtype) for each in (one, its_like))
        allowed = _ROUNDED * np.linalg.norm(expected) * one.is_float
        if np.linalg.norm(values - expected) > allowed or ("mask" in one.name and not values.all()):
            return False
    return True


def _tracked(trace: Trace) -> Trace:
    if trace.tokens:
        return trace
    log, calls = _Log(), trace.calls
    tracker, begun = TokenTracker(log, {}), dict[int, int]()
    is_module = (calls.kind == CallKind.MODULE) & (calls.repeats == ABSENT) & ~calls.artefact
    has_backward = (calls.phase == Phase.BACKWARD).any()
    # Calls are listed as they end, so one begins just before the first that it holds.
    for call in np.flatnonzero(is_module & (calls.phase == Phase.FORWARD)).tolist():
        for one in reversed([call, *calls.ancestors(call)]):
            if one not in begun and is_module[one]:
                begun[one] = len(begun)
                is_outermost = calls.parent[one] == ABSENT
                tracker.inputs(
                    begun[one], calls.module[one], is_outermost, _saved(trace, one, Role.INPUT)
                )
                forms = map(trace.slots.form_of, trace.slots_of(one))
                tracker.weights([form.shape for form in forms if form.role is Role.PARAMETER])
        is_outermost = calls.parent[call] == ABSENT
        results = _saved(trace, call, Role.OUTPUT)
        tracker.outputs(begun[call], is_outermost, results, is_outermost and not has_backward)
    order = np.array([*begun, *(call for call in range(len(calls)) if call not in begun)])
    tokens = Tokens.from_lists(
        log.lists, np.concatenate(log.values), order, np.arange(len(trace.slots))
    )
    return replace(trace, tokens=tokens)


def _saved(trace: Trace, call: int, role: Role) -> list[Tensor]:
    slots = trace.slots
    own = (slot for slot in trace.slots_of(call) if slots.role[slot] == role)
    return [
        _Saved(trace, slot)
        for slot in own
        if slots.kind[slot] == ValueKind.TENSOR and slots.location[slot]
    ]
