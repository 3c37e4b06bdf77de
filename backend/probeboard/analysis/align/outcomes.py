"""Finds what a step produced, and pairs it by role even where other operators made it."""

import re
from collections.abc import Iterator

import numpy as np

from probeboard.analysis.align.matching import Matching, Side, indices, same_order
from probeboard.analysis.align.slots import is_plain_files
from probeboard.analysis.flow import Flow
from probeboard.core.operators import Family, family_of
from probeboard.core.training_stacks import scales_loss
from probeboard.trace import CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Ints

_LONGEST_CHAIN = 8
_SCALERS = re.compile(r"(grad|loss)_?scal(er|e)\w*\.py$|mindspore.amp\.py$")  # by their files
_ARITHMETIC = (Family.SUM, Family.PRODUCT, Family.COPY)


def outcome_slots(trace: Trace, flow: Flow) -> Iterator[tuple[str, int]]:
    """By name: the outermost modules' results, and the loss or whatever was computed last."""
    calls, slots = trace.calls, trace.slots
    is_result = (slots.role == Role.OUTPUT) & (slots.kind == ValueKind.TENSOR) & (slots.size > 0)
    if is_plain_files(trace):
        yield from ((trace.slot_name(slot), slot) for slot in indices(is_result))
        return
    outermost = (
        (calls.parent == ABSENT) & (calls.phase == Phase.FORWARD) & (calls.repeats == ABSENT)
    )
    results = indices(is_result & (outermost & (calls.kind == CallKind.MODULE))[slots.call])
    for slot in results:
        key = slots.form_of(slot).key.removeprefix("0").lstrip(".")
        unnamed = "loss" if slots.size[slot] == 1 and not key else f"output.{key}".rstrip(".")
        yield key if key[:1].isalpha() else unnamed, slot
    for slot in final_values(trace, flow):
        yield (
            "loss" if slots.size[slot] == 1 and slots.roundoff[slot] else trace.slot_name(slot),
            slot,
        )


def final_values(trace: Trace, flow: Flow) -> list[int]:
    """Outside any module: what each backward pass starts from, or else the last value."""
    calls = trace.calls
    outside = (calls.parent == ABSENT) & (calls.kind == CallKind.OPERATOR) & ~calls.artefact
    outside &= (calls.phase == Phase.FORWARD) & (calls.repeats == ABSENT)
    is_backward = calls.phase == Phase.BACKWARD
    if is_backward.any():
        # Each pass follows a module's forward call, and begins with the last call that counts.
        passes = np.cumsum((calls.phase == Phase.FORWARD) & (calls.repeats == ABSENT))
        last = np.full(passes[-1] + 1, ABSENT)
        np.maximum.at(last, passes[is_backward], calls.twin[is_backward])
        roots = [call for call in dict.fromkeys(last.tolist()) if call != ABSENT and outside[call]]
    else:
        last_module = np.flatnonzero(calls.kind == CallKind.MODULE).max(initial=ABSENT)
        after = (call for call in reversed(indices(outside)) if call > last_module)
        roots = [next((call for call in after if _computes(trace, flow, call)), ABSENT)]
    chains = (_chain(trace, flow, _result(trace, call)) for call in roots if call != ABSENT)
    return [chain[0] for chain in chains if chain]


def _computes(trace: Trace, flow: Flow, call: int) -> bool:
    result = _result(trace, call)
    is_value = result != ABSENT and not flow.uninitialised[result]
    is_own = call not in trace.calls.communication
    return is_value and is_own and family_of(trace.calls.operator[call]) is not Family.COPY


def _result(trace: Trace, call: int) -> int:
    slots = trace.slots
    tensors = (slot for slot in trace.slots_of(call) if slots.kind[slot] == ValueKind.TENSOR)
    return next((slot for slot in tensors if slots.role[slot] == Role.OUTPUT), ABSENT)


def _chain(trace: Trace, flow: Flow, slot: int) -> list[int]:
    """The value, then those of its size that plain arithmetic made it from. A loss scale aside."""
    slots = trace.slots
    chain: list[int] = []
    while slot != ABSENT and len(chain) < _LONGEST_CHAIN:
        call = int(slots.call[slot])
        if not is_scaler(trace, call):
            chain.append(slot)
        if family_of(trace.calls.operator[call]) not in _ARITHMETIC:
            break
        inputs = (one for one in trace.slots_of(call) if slots.role[one] == Role.INPUT)
        sources = (flow.producer[one] for one in inputs if slots.size[one] == slots.size[slot])
        slot = next((int(one) for one in sources if one != ABSENT), ABSENT)
    return chain


def is_scaler(trace: Trace, call: int) -> bool:
    """Whether a framework's loss scaler made the call."""
    frames = trace.stack_of(call)[:3]
    return any(_SCALERS.search(one.file) or scales_loss(one.file, one.function) for one in frames)


def pair_last_results(matching: Matching, partner: Ints) -> dict[int, int]:
    """A converted model's logits, whichever outermost module gives them and under whatever key."""
    if not matching.fusions:
        return {}
    target, golden = _last_result(matching.target), _last_result(matching.golden)
    if ABSENT in (target, golden) or not same_order(
        matching.target.slots.shape[target], matching.golden.slots.shape[golden]
    ):
        return {}
    # A head's result may be paired already, and be what the model then returns untouched.
    held = (
        (matching.golden.slots, golden, [partner[target]]),
        (matching.target.slots, target, indices(partner == golden)),
    )
    is_held = any(
        one != ABSENT and (slots.statistics[one] == slots.statistics[result]).all()
        for slots, result, others in held
        for one in others
    )
    return {} if is_held else {target: golden}


def _last_result(side: Side) -> int:
    calls = side.calls
    is_outermost = (calls.parent == ABSENT) & (calls.kind == CallKind.MODULE) & side.is_original
    last = indices(is_outermost & (calls.phase == Phase.FORWARD))[-1:]
    slots = (slot for call in last for slot in side.trace.slots_of(call))
    results = (one for one in slots if side.role[one] == Role.OUTPUT and side.is_tensor[one])
    return next((one for one in results if len(side.slots.shape[one]) > 1), ABSENT)


def pair_outcomes(matching: Matching, partner: Ints) -> dict[int, int]:
    """Golden slots by target slot, for final values that names and order left apart."""
    if (partner == np.arange(len(partner))).all() and len(partner) == len(matching.golden.slots):
        return {}
    traces = matching.target.trace, matching.golden.trace
    flows = [Flow(trace) for trace in traces]
    finals = [final_values(trace, flow) for trace, flow in zip(traces, flows, strict=True)]
    if len(finals[0]) != len(finals[1]):
        return {}
    # With a backward pass, the gradients show whatever follows a loss that is paired.
    has_backward = all((trace.calls.phase == Phase.BACKWARD).any() for trace in traces)
    pinned = {}
    for ends in zip(*finals, strict=True):
        shapes = [trace.slots.shape[end] for trace, end in zip(traces, ends, strict=True)]
        if partner[ends[0]] == ends[1] or not same_order(*shapes):
            continue
        target, golden = (_chain(*one) for one in zip(traces, flows, ends, strict=True))
        candidates = [(slot, other) for slot in target for other in golden]
        agreeing = [pair for pair in candidates if matching.similarity.is_near(*pair)]
        if has_backward and any(partner[slot] == other for slot, other in agreeing):
            continue
        slot, other = agreeing[0] if has_backward and agreeing else ends
        pinned[slot] = other
    return pinned
