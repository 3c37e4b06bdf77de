"""Where each value of a trace came from, from recorded edges or else from its statistics."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from probeboard.core.operators import (
    ALLOCATORS,
    IGNORES_FIRST_INPUT,
    Family,
    Trait,
    bare_name,
    family_of,
    has_trait,
    is_in_place,
)
from probeboard.core.training_stacks import is_bookkeeping
from probeboard.trace import MAX, MIN, CallKind, Pattern, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints

_BUFFER_KEYWORDS = frozenset(
    {"out", "output", "output_tensor", "output_tensor_list", "tensor_list", "gather_list"}
)


def _may_be_in_place(operator: str) -> bool:
    return has_trait(operator, Trait.ACTIVATION) or family_of(operator) is Family.RANDOM


class Flow:
    """Values with the same size and extremes are taken to be one value, or views of it."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace

    def by_operator(self, describe: Callable[[str], object], dtype: DTypeLike) -> Array:
        """By call, something about its operator, computed once for each operator."""
        names, numbers = self._operators
        column: Array = np.fromiter(map(describe, names), dtype, len(names))[numbers]
        return column

    @cached_property
    def _operators(self) -> tuple[list[str], Ints]:
        operators = self.trace.calls.operator
        numbers = {name: number for number, name in enumerate(set(operators))}
        return list(numbers), np.fromiter(map(numbers.__getitem__, operators), int, len(operators))

    @cached_property
    @np.errstate(invalid="ignore")
    def fingerprint(self) -> Ints:
        """Equal for slots that hold the same value; ABSENT where nothing is known of it."""
        slots = self.trace.slots
        bits = (slots.statistics[:, MAX : MIN + 1] + 0.0).view(np.int64)  # adding 0 turns -0 into 0
        mixed = (bits[:, 0] ^ (bits[:, 0] >> 29)) * 0x2545F4914F6CDD1D + bits[:, 1]
        mixed = mixed * 0x100000001B3 + slots.size.astype(np.int64)
        by_checksum = ~slots.known[:, MAX] & (slots.kind == ValueKind.TENSOR)
        by_checksum[by_checksum] = slots.checksum[by_checksum].astype(bool)
        mixed[by_checksum] = [hash(checksum) for checksum in slots.checksum[by_checksum]]
        numbered = np.unique(mixed, return_inverse=True)[1]
        return np.where(slots.known[:, MAX] | by_checksum, numbered, ABSENT)

    @cached_property
    def producer(self) -> Ints:
        """For each slot, the latest earlier output that holds the same value."""
        if self.trace.slots.has_edges:
            return self.trace.slots.producer
        order = np.argsort(self.fingerprint, kind="stable")
        ordered = self.fingerprint[order]
        is_output = self.trace.slots.role[order] == Role.OUTPUT
        latest = np.maximum.accumulate(np.where(is_output, np.arange(len(order)), ABSENT))
        latest = np.append(ABSENT, latest)[:-1]
        same = (latest != ABSENT) & (ordered[latest] == ordered) & (ordered != ABSENT)
        producer = np.empty(len(order), np.int64)
        producer[order] = np.where(same, order[latest], ABSENT)
        return producer

    @cached_property
    def parameter(self) -> Ints:
        """For a forward call's input that is a weight, the slot that best describes the weight.

        That is its module's parameter slot, or the input itself where modules list none.
        """
        slots, calls = self.trace.slots, self.trace.calls
        taken = (slots.role != Role.OUTPUT) & (slots.kind == ValueKind.TENSOR)
        taken &= calls.phase[slots.call] == Phase.FORWARD
        declared = np.flatnonzero(slots.role == Role.PARAMETER)
        if not len(declared):
            weighted = self.by_operator(lambda name: has_trait(name, Trait.WEIGHTED), bool)
            weighted &= calls.kind == CallKind.OPERATOR
            learns = slots.by_form(lambda form: form.key != "0" and bool(form.requires_grad), bool)
            found = taken & weighted[slots.call] & learns & (self.producer == ABSENT)
            return np.where(found, np.arange(len(slots)), ABSENT)
        if slots.has_edges:
            parameter = np.where(taken, slots.parameter, ABSENT)
            parameter[declared] = declared
            return parameter
        owner = np.full(len(slots) + 1, ABSENT)
        owner[self.fingerprint[declared[::-1]]] = declared[::-1]
        owner[ABSENT] = ABSENT
        parameter = np.where(taken, owner[self.fingerprint], ABSENT)
        # Every NaN tensor of a size has one fingerprint, so its module must vouch for it.
        if len(flawed := np.flatnonzero(slots.nonfinite & (parameter != ABSENT))):
            vouched = calls.parent[slots.call[flawed]] == slots.call[parameter[flawed]]
            vouched &= slots.shape[flawed] == slots.shape[parameter[flawed]]
            parameter[flawed[~vouched]] = ABSENT
        parameter[declared] = declared
        return parameter

    @cached_property
    def uninitialised(self) -> Bools:
        """Slots that hold whatever was in memory, or whose values the call never reads."""
        slots, calls = self.trace.slots, self.trace.calls
        is_tensor = slots.kind == ValueKind.TENSOR
        is_output = slots.role == Role.OUTPUT
        is_first = slots.by_form(lambda form: form.key.partition(".")[0] in ("0", "tensor"), bool)
        keyword = slots.by_form(lambda form: form.key.partition(".")[0] in _BUFFER_KEYWORDS, bool)

        runs = (calls.kind == CallKind.OPERATOR) & (calls.twin == ABSENT)
        allocates = runs & self.by_operator(lambda name: bare_name(name) in ALLOCATORS, bool)
        ignores = runs & self.by_operator(lambda name: bare_name(name) in IGNORES_FIRST_INPUT, bool)
        fills = runs & self.by_operator(lambda name: bare_name(name) == "__setitem__", bool)
        unread = ~is_output & (keyword & runs[slots.call] | is_first & ignores[slots.call])
        unread |= ~is_output & is_first & self._discards_addend()[slots.call]
        for call in calls.communication:
            unread[self._receive_buffers(call, is_first)] = True

        junk = is_tensor & is_output & allocates[slots.call]
        unread |= self._attention_scratch()
        if junk.any():
            junk |= self._views_of(junk) | self._still_being_filled(
                junk, fills[slots.call] & is_first
            )
        result: Bools = junk | (is_tensor & unread)
        return result

    @cached_property
    def bookkeeping(self) -> Bools:
        """By call: a training stack's work on its buckets.

        A capture shows the weights and gradients themselves. Other dumps have only these.
        """
        trace = self.trace
        is_operator: Bools = (trace.calls.kind == CallKind.OPERATOR) & trace.slots.has_edges
        stacks = np.zeros(len(trace.stacks) + 1, bool)
        for stack in set(trace.calls.stack[list(trace.calls.communication)].tolist()) - {ABSENT}:
            stacks[stack] = is_bookkeeping((one.file, one.function) for one in trace.stacks[stack])
        found: Bools = is_operator & stacks[trace.calls.stack]
        return found

    @cached_property
    def overwritten(self) -> Bools:
        """Inputs of in-place calls that equal the result, as when recorded after the call."""
        slots, calls = self.trace.slots, self.trace.calls
        in_place = self.by_operator(is_in_place, bool)
        if not slots.has_edges:  # msprobe shows `inplace=True` on no module, and so any may be
            in_place |= self.by_operator(_may_be_in_place, bool) & (calls.phase == Phase.FORWARD)
        is_first = in_place[slots.call] & slots.by_form(lambda form: form.key == "0", bool)
        outputs = np.flatnonzero(is_first & (slots.role == Role.OUTPUT))
        result = np.full(len(calls), ABSENT)
        result[slots.call[outputs]] = self.fingerprint[outputs]
        is_result = (self.fingerprint == result[slots.call]) & (self.fingerprint != ABSENT)
        overwritten: Bools = is_first & (slots.role == Role.INPUT) & is_result
        return overwritten

    def _attention_scratch(self) -> Bools:
        """torch's fused kernels fill their seeds, offsets and debug mask only when they need to."""
        slots = self.trace.slots
        fused = self.by_operator(lambda name: "._scaled_dot_product_" in name, bool)[slots.call]
        if not fused.any():
            return fused
        is_extra = slots.by_form(lambda f: f.role is Role.OUTPUT and f.key not in ("0", "1"), bool)
        is_extra &= self.trace.calls.phase[slots.call] == Phase.FORWARD
        is_integer = slots.by_form(lambda form: "int" in form.dtype, bool)
        scratch: Bools = fused & (is_extra | is_integer)
        return scratch

    def _discards_addend(self) -> Bools:
        """By call: `baddbmm(scratch, a, b, beta=0)` and its kin."""
        slots, found = self.trace.slots, np.zeros(len(self.trace.calls), bool)
        is_beta = slots.by_form(lambda form: form.key == "beta", bool)
        found[slots.call[is_beta & (slots.statistics[:, MAX] == 0)]] = True
        return found & self.by_operator(lambda name: family_of(name) is Family.CONTRACTION, bool)

    def _receive_buffers(self, call: int, is_first: Bools) -> list[int]:
        slots, exchanges = self.trace.slots, self.trace.calls.communication[call]
        inputs = [slot for slot in self.trace.slots_of(call) if slots.role[slot] == Role.INPUT]
        if any(slots.form_of(slot).key.endswith(".tensor") for slot in inputs):  # a batch
            receiving = tuple(
                f".{position}.tensor"
                for position, exchange in enumerate(exchanges)
                if exchange.pattern is Pattern.RECEIVE
            )
            return [slot for slot in inputs if slots.form_of(slot).key.endswith(receiving)]
        operation, is_root = exchanges[0].operation, exchanges[0].peer == self.trace.rank
        if operation == "gather":
            return [slot for slot in inputs if slots.form_of(slot).key.startswith("1.")]
        sends_first = operation in ("send", "isend", "reduce") or operation.startswith("all_reduce")
        if sends_first or (operation == "broadcast" and is_root):
            return []
        first = [slot for slot in inputs if is_first[slot]]
        tensors = [slot for slot in inputs if slots.kind[slot] == ValueKind.TENSOR]
        # MindSpore's own collectives take no buffer: their only tensor is what they send.
        return [] if exchanges[0].pattern is Pattern.ALL and tensors == first else first

    def _views_of(self, junk: Bools) -> Bools:
        """Slots that trace back to junk through calls that passed the same value on."""
        slots, producer = self.trace.slots, self.producer
        views = np.zeros(len(slots), bool)
        passing = ABSENT
        for slot in np.flatnonzero(np.isin(self.fingerprint, self.fingerprint[junk])).tolist():
            if slots.role[slot] == Role.OUTPUT:
                views[slot] = junk[slot] or passing == slots.call[slot]
            elif (
                slots.role[slot] == Role.INPUT
                and producer[slot] != ABSENT
                and views[producer[slot]]
            ):
                views[slot] = True
                operator = bare_name(self.trace.calls.operator[slots.call[slot]])
                writes = (
                    operator in IGNORES_FIRST_INPUT
                    or slots.call[slot] in self.trace.calls.communication
                )
                passing = ABSENT if writes else slots.call[slot]
        return views

    def _still_being_filled(self, junk: Bools, assigned: Bools) -> Bools:
        """A buffer that is filled piece by piece holds junk until some other call reads it."""
        shapes = set(self.trace.slots.shape[junk])
        filling = assigned.copy()
        filling[assigned] = [shape in shapes for shape in self.trace.slots.shape[assigned]]
        return filling
