"""Collects rows from a reader and turns them into columns."""

from collections.abc import Sequence

import numpy as np

from probeboard.core.sketch import SKETCH_SIZE
from probeboard.trace.arrays import ABSENT, Bools, Floats, Objects, objects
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
        self._checksum: list[str | None] = []
        self._value: list[object] = []
        self._location: list[str | None] = []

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
        self._form.append(form)
        self._statistics += statistics
        self._checksum.append(checksum)
        self._value.append(value)
        self._location.append(location)

    def first_value(self, call: int) -> str:
        """Text that is equal for two calls if their first slots hold the same value."""
        slot = self._first_slot[call]
        following = self._first_slot[call + 1 : call + 2] or [len(self._form)]
        if slot == following[0]:
            return ""
        return f"{self._statistics[4 * slot : 4 * slot + 4]}{self._checksum[slot]}"

    def build(self, order: Sequence[int] | None = None) -> tuple[Calls, Slots]:
        """`order` lists every call in causal order, if they were not added in it.

        Raises ValueError if a statistic is not a number.
        """
        order = range(len(self.calls)) if order is None else order
        new_index = np.argsort(order).astype(np.int32)
        calls = Calls.from_rows([self.calls[index] for index in order], new_index)
        owner = np.repeat(new_index, np.diff([*self._first_slot, len(self._form)]))
        by_call = np.argsort(owner, kind="stable")
        statistics, known = _numbers(objects(self._statistics))
        absent = np.broadcast_to(np.int64(ABSENT), len(owner))
        return calls, Slots(
            forms=list(self._forms),
            form=np.array(self._form, np.int32)[by_call],
            call=owner[by_call],
            statistics=statistics.reshape(-1, 4)[by_call],
            known=known.reshape(-1, 4)[by_call],
            checksum=objects(self._checksum)[by_call],
            value=objects(self._value)[by_call],
            location=objects(self._location)[by_call],
            counts=np.broadcast_to(np.int64(ABSENT), (len(owner), len(Count))),
            plain_norm=np.broadcast_to(np.nan, len(owner)),
            sketch=absent,
            sketches=np.empty((0, SKETCH_SIZE), np.float32),
            producer=absent,
            parameter=absent,
        )


def _numbers(cells: Objects) -> tuple[Floats, Bools]:
    try:
        numbers = cells.astype(np.float64)  # None becomes NaN
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"a statistic is not a number ({error})") from None
    known = ~np.isnan(numbers)
    known[~known] = [cell is not None for cell in cells[~known]]
    return numbers, known
