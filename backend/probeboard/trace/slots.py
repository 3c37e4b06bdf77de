"""The table of slots. A slot is one value that a call took or gave."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from probeboard.trace import dtypes
from probeboard.trace.arrays import Array, Bools, Floats, Ints, Objects

MAX, MIN, MEAN, NORM = range(4)  # the columns of `Slots.statistics`


class Role(IntEnum):
    INPUT = 0  # in backward, a gradient that arrives
    PARAMETER = 1
    OUTPUT = 2


class ValueKind(IntEnum):
    TENSOR = 0
    NUMBER = 1  # int, float or bool
    SETTING = 2  # a string, slice, size, reduce operation or process group
    CONTEXT = 3  # a dtype, device or memory format: a port is expected to change these
    NONE = 4  # None, or an object that the writer could not describe


class SlotForm(NamedTuple):
    """What a slot is, apart from its value. A trace has few distinct forms."""

    role: Role
    key: str  # its place among the call's values of that role: `0`, `1.mask`, `weight`
    suffix: str  # the call's name plus this is the slot's name
    kind: ValueKind
    dtype: str  # normalised; for what is not a tensor, the type's name
    spelling: str  # the dtype as the writer spelled it
    shape: tuple[int, ...] = ()
    requires_grad: bool | None = None


@dataclass(frozen=True)
class Slots:
    """Sorted by call. Within a call come inputs, then parameters, then outputs."""

    forms: list[SlotForm]
    form: Ints
    call: Ints
    statistics: Floats  # a number fills all four with its value
    known: Bools  # which statistics were recorded; NaN cannot say so, since NaN is data
    checksum: Objects  # `<scheme>:<digits>`, or None; only equal schemes compare
    value: Objects  # of what is not a tensor
    location: Objects  # what `Trace.tensors` needs to load the tensor, or None

    def __len__(self) -> int:
        return len(self.form)

    def form_of(self, slot: int) -> SlotForm:
        return self.forms[int(self.form[slot])]

    def by_form(self, describe: Callable[[SlotForm], object], dtype: DTypeLike) -> Array:
        """A column that depends only on the form, computed once for each form."""
        column: Array = np.fromiter(map(describe, self.forms), dtype, len(self.forms))[self.form]
        return column

    @cached_property
    def role(self) -> Ints:
        return self.by_form(lambda form: form.role, np.int8)

    @cached_property
    def kind(self) -> Ints:
        return self.by_form(lambda form: form.kind, np.int8)

    @cached_property
    def dtype(self) -> Objects:
        return self.by_form(lambda form: form.dtype, object)

    @cached_property
    def shape(self) -> Objects:
        return self.by_form(lambda form: form.shape, object)

    @cached_property
    def size(self) -> Floats:
        return self.by_form(lambda form: math.prod(form.shape), np.float64)

    @cached_property
    def roundoff(self) -> Floats:
        return self.by_form(lambda form: dtypes.float_format(form.dtype).roundoff, np.float64)

    @cached_property
    def masked(self) -> Bools:
        """Whether the lowest value is minus infinity, or stands in for it."""
        lowest = self.statistics[:, MIN]
        masked: Bools = lowest <= self.by_form(_mask_threshold, np.float64)
        large = np.flatnonzero((lowest <= -9900) & ~masked)
        exponent = np.log10(-lowest[large])  # models also mask with -1e4, -1e9 and the like
        masked[large] = np.abs(exponent - np.round(exponent)) < 0.002
        return masked

    @cached_property
    def magnitude(self) -> Floats:
        """The size of a typical element: the root mean square, or failing that the largest."""
        extreme = np.abs(self.statistics[:, MAX])
        extreme = np.where(self.masked, extreme, np.fmax(extreme, np.abs(self.statistics[:, MIN])))
        typical = np.abs(self.statistics[:, NORM]) / np.sqrt(np.maximum(self.size, 1))
        return np.where(np.isfinite(typical) & ~self.masked, typical, extreme)

    @cached_property
    def nonfinite(self) -> Bools:
        """Judged by the extremes alone: a healthy fp16 tensor can have an infinite norm."""
        extremes = [MAX, MIN]
        found: Bools = self.known[:, extremes] & ~np.isfinite(self.statistics[:, extremes])
        return found[:, 0] | found[:, 1]


def _mask_threshold(form: SlotForm) -> float:
    # A Python number may be the lowest value of any dtype, so it is held to the narrowest.
    return dtypes.mask_threshold("float16" if form.kind is ValueKind.NUMBER else form.dtype)
