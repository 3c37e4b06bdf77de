"""What needs a tensor's bytes on the host: checksums, digests, and the tensors that are kept."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.files import TensorFile
from probeboard.collector.notices import Notices
from probeboard.collector.recording.calls import Call
from probeboard.collector.recording.step_file import StepFile
from probeboard.collector.summaries import HOST, Elements
from probeboard.core.capture import NONE

# A sketch shows one changed element among narrower integers, but not one id among thousands.
_WIDE_INTEGERS = ("int16", "int32", "int64", "uint16", "uint32", "uint64")


class Held(NamedTuple):
    """A slot with a copy of its tensor, until a trigger decides whether to keep it."""

    slot: int
    role: str
    key: str
    source: int
    dtype: str
    array: NDArray[Any]
    checksum: int


class Step(NamedTuple):
    number: int
    rank: int
    notices: Notices
    keep: Callable[[Sequence[Held]], None]


class Trigger(Protocol):
    """Watches a whole run for the few calls whose tensors are worth keeping."""

    @property
    def is_done(self) -> bool: ...

    def begin_step(self, step: Step) -> None: ...

    def saw(self, call: Call, held: list[Held]) -> None:
        """The last of `held` is new. The list grows until the call ends."""

    def ended(self, call: Call, held: list[Held]) -> None: ...


class Evidence:
    def __init__(
        self, rows: StepFile, file: TensorFile, checksums: bool, triggers: Sequence[Trigger]
    ) -> None:
        self.file = file
        self._rows = rows
        self._checksums = checksums
        self._triggers = [trigger for trigger in triggers if not trigger.is_done]
        self.wants_every_tensor = checksums or bool(self._triggers)
        self._held: dict[Call, list[Held]] = {}
        self._digested = NONE  # the last summary that was

    def digest(self, summary: int, elements: Elements, *, is_from_outside: bool) -> None:
        """Of integers, whatever their dtype. On a device this waits, so only data is read."""
        if elements.dtype not in _WIDE_INTEGERS or summary <= self._digested:
            return
        if elements.backend is HOST or is_from_outside:
            values = np.ascontiguousarray(elements.backend.to_host(elements.array), "<i8")
            self._rows.add("digests", (summary, zlib.crc32(values.reshape(-1).data)))
            self._digested = summary

    def take(
        self, call: Call, slot: int, role: str, key: str, source: int, elements: Elements
    ) -> None:
        array = elements.backend.to_host(elements.array)
        array = array.copy() if self._triggers else np.asarray(array, order="C")
        held = Held(slot, role, key, source, elements.dtype, array, zlib.crc32(_bytes_of(array)))
        if self._checksums:
            self._rows.add("checksums", (slot, held.checksum))
        if call.keeps(role):
            self.keep([held])
        if self._triggers:
            self._held.setdefault(call, []).append(held)
            for trigger in self._triggers:
                trigger.saw(call, self._held[call])

    def ended(self, call: Call) -> None:
        if held := self._held.pop(call, None):
            for trigger in self._triggers:
                trigger.ended(call, held)

    def keep(self, tensors: Sequence[Held]) -> None:
        for held in tensors:
            if (offset := self.file.store(_bytes_of(held.array))) is not None:
                is_bits = held.dtype == "bfloat16" and held.array.dtype == np.uint16
                stored = held.dtype if is_bits else held.array.dtype.name
                self._rows.add(
                    "tensors", (held.slot, offset, stored, held.array.shape, held.checksum)
                )


def _bytes_of(dense: NDArray[Any]) -> memoryview:
    return dense.reshape(-1).view(np.uint8).data
