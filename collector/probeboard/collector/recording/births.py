"""Overflow mode: keeps the tensors of the calls that give birth to a harmful NaN or Inf.

A birth is harmful once what it made reaches the model's output, a loss, a parameter's gradient
or an update. A mask's -inf, or a NaN that a later `where` drops, never does.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from probeboard.collector.recording import calls
from probeboard.collector.recording.calls import Call
from probeboard.collector.recording.evidence import Held, Step
from probeboard.collector.summaries.host import widen
from probeboard.core.operators import ALLOCATORS, IGNORES_FIRST_INPUT, bare_name, is_loss

_FINITE, _MASK_LIKE, _BAD = range(3)  # the second holds -inf, but neither +inf nor NaN
_MAX_HELD_BYTES = 1 << 30


@dataclass(eq=False)
class _Birth:
    call: Call
    tensors: list[Held]
    is_junk: bool = False  # uninitialised memory
    is_harmful: bool = False


class FirstBirths:
    def __init__(self, limit: int) -> None:
        self.harmful: list[str] = []  # where each was born, in words
        self._limit = limit

    @property
    def is_done(self) -> bool:
        return len(self.harmful) >= self._limit

    def begin_step(self, step: Step) -> None:
        self._step = step
        self._births: list[_Birth] = []
        self._flawed: dict[int, tuple[int, _Birth]] = {}  # by slot: how bad, and since when

    def saw(self, call: Call, held: list[Held]) -> None:
        new = held[-1]
        badness = _badness(new)
        if badness == _FINITE or self.is_done or _is_unread(call, new):
            return
        birth = self._inherited(call, held, badness) or self._born(call, held)
        self._flawed[new.slot] = badness, birth
        if _does_harm(call, new, badness) and not (birth.is_harmful or birth.is_junk):
            birth.is_harmful = True
            self.harmful.append(f"{birth.call.name}, step {self._step.number}")
            self._step.keep(birth.tensors)

    def ended(self, call: Call, held: list[Held]) -> None:
        if any(birth.is_harmful and birth.call is call for birth in self._births):
            self._step.keep(held)  # it did harm before its last values came

    def _inherited(self, call: Call, held: list[Held], badness: int) -> _Birth | None:
        new = held[-1]
        if new.source in self._flawed:
            return self._flawed[new.source][1]
        is_computed = new.role == calls.OUTPUT and call.kind in (calls.MODULE, calls.OPERATOR)
        if is_computed:
            taken = [self._flawed[one.slot] for one in held if one.slot in self._flawed]
            births = [birth for level, birth in taken if level >= badness]
            births.sort(key=lambda birth: birth.is_junk)
            is_filled = call.communication is not None and births and births[0].is_junk
            if births and not is_filled:
                return births[0]
        # Autograd's sums have no producer, and backward reads values that forward saved.
        if call.phase != calls.FORWARD or not is_computed:
            earlier = [birth for level, birth in self._flawed.values() if level >= badness]
            earlier = [birth for birth in earlier if not birth.is_junk]
            if is_computed:
                earlier = [birth for birth in earlier if birth.is_harmful]
            return earlier[-1] if earlier else None
        return None

    def _born(self, call: Call, held: list[Held]) -> _Birth:
        if bare_name(call.operator) in ALLOCATORS:
            return _Birth(call, [], is_junk=True)
        self._births.append(_Birth(call, held))
        room = _MAX_HELD_BYTES
        for birth in reversed(self._births[:-1]):
            room -= sum(one.array.nbytes for one in birth.tensors)
            if room < 0:
                birth.tensors = []
        return self._births[-1]


def _badness(held: Held) -> int:
    if held.array.dtype.kind == "c":
        values = abs(held.array)
    elif held.array.dtype.kind == "f" or held.dtype == "bfloat16":
        values = widen(held.array.reshape(-1), held.dtype)
    else:
        return _FINITE
    if not values.max() < math.inf:
        return _BAD
    return _MASK_LIKE if values.min() == -math.inf else _FINITE


def _is_unread(call: Call, held: Held) -> bool:
    is_first = held.role == calls.INPUT and held.key == "0" and call.twin is None
    return is_first and bare_name(call.operator) in IGNORES_FIRST_INPUT


def _does_harm(call: Call, held: Held, badness: int) -> bool:
    if held.role != calls.OUTPUT:
        return False
    if call.kind in (calls.GRADIENTS, calls.UPDATE):
        return True
    if call.phase != calls.FORWARD:
        return False
    is_outermost = call.parent is None
    if held.array.size == 1 and is_loss(call.operator):
        return True
    return badness == _BAD and is_outermost and (call.kind == calls.MODULE or held.array.size == 1)
