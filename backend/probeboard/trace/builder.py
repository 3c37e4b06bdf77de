"""Collects rows from a reader and turns them into columns."""

from collections.abc import Sequence

import numpy as np

from probeboard.core.sketch import SKETCH_SIZE
from probeboard.trace.arrays import ABSENT, Bools, Floats, objects
from probeboard.trace.calls import Call, Calls
from probeboard.trace.slots import Count, SlotForm, Slots

NO_STATISTICS = (None, None, None, None)


class TraceBuilder:
    """Add a call, then its slots, and so on. Calls stay editable until `build`."""

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._first_slot: list[int] = []
        self._forms: dict[SlotForm, int] = {}
        self._form: list[int] = []
        self._statistics: list[object] = []
        self._extras: dict[int, tuple[str | None, object, str | None]] = {}  # most slots have none

    def add_call(self, call: Call) -> int:
        self.calls.append(call)
        self._first_slot.append(len(self._form))
        return len(self.calls) - 1

    def intern(self, form: SlotForm) -> int:
        return self._forms.setdefault(form, len(self._forms))

    def add_slot(
        self,
        form: int,
        statistics: Sequence[object] = NO_STATISTICS,
        checksum: str | None = None,
        value: object = None,
        location: str | None = None,
    ) -> None:
        """`statistics` holds the maximum, minimum, mean and norm; None for one not recorded."""
        if checksum is not None or value is not None or location is not None:
            self._extras[len(self._form)] = checksum, value, location
        self._form.append(form)
        self._statistics += statistics

    def first_value(self, call: int) -> str:
        """Text that is equal for two calls if their first slots hold the same value."""
        slot = self._first_slot[call]
        following = self._first_slot[call + 1 : call + 2] or [len(self._form)]
        if slot == following[0]:
            return ""
        checksum = self._extras[slot][0] if slot in self._extras else None
        return f"{self._statistics[4 * slot : 4 * slot + 4]}{checksum}"

    def build(self, order: Sequence[int] | None = None) -> tuple[Calls, Slots]:
        """`order` lists every call in causal order, if they were not added in it.

        Raises ValueError if a statistic is not a number.
        """
        order = range(len(self.calls)) if order is None else order
        new_index = np.argsort(order).astype(np.int32)
        calls = Calls.from_rows([self.calls[index] for index in order], new_index)
        owner = np.repeat(new_index, np.diff(np.array([*self._first_slot, len(self._form)], int)))
        by_call = np.argsort(owner, kind="stable")
        statistics, known = _numbers(self._statistics)
        extras = np.full((3, len(owner)), None)
        for column, cells in zip(extras, zip(*self._extras.values(), strict=True), strict=False):
            column[list(self._extras)] = objects(cells)
        checksum, value, location = extras.take(by_call, axis=1)
        absent = np.broadcast_to(np.int64(ABSENT), len(owner))
        return calls, Slots(
            forms=list(self._forms),
            form=np.array(self._form, np.int32)[by_call],
            call=owner[by_call],
            statistics=statistics.reshape(-1, 4)[by_call],
            known=known.reshape(-1, 4)[by_call],
            checksum=checksum,
            value=value,
            location=location,
            counts=np.broadcast_to(np.int64(ABSENT), (len(owner), len(Count))),
            plain_norm=np.broadcast_to(np.nan, len(owner)),
            digest=absent,
            fingerprint=absent,
            sketch=absent,
            sketches=np.empty((0, SKETCH_SIZE), np.float32),
            producer=absent,
            parameter=absent,
        )


def _numbers(cells: list[object]) -> tuple[Floats, Bools]:
    try:
        numbers = np.fromiter(cells, np.float64, len(cells))  # None becomes NaN
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"a statistic is not a number ({error})") from None
    known = ~np.isnan(numbers)
    known[~known] = [cells[place] is not None for place in np.flatnonzero(~known).tolist()]
    return numbers, known
