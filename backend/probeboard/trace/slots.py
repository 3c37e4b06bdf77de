"""The table of slots. A slot is one value that a call took or gave."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from probeboard.core import dtypes
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, Objects, compactly_pickled

MAX, MIN, MEAN, NORM = range(4)  # the columns of `Slots.statistics`


class Count(IntEnum):
    """The columns of `Slots.counts`."""

    NAN = 0
    PLUS_INF = 1
    MINUS_INF = 2
    ZERO = 3
    MASK = 4  # finite, and at or below `dtypes.mask_threshold`
    SATURATED = 5  # at the dtype's largest finite value, of either sign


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


class Sharding(NamedTuple):
    """How a rank's tensor belongs to a distributed one."""

    placements: tuple[str, ...]  # for each mesh axis: `shard(0)`, `replicate`, `partial(sum)`
    mesh_shape: tuple[int, ...]
    mesh_ranks: tuple[int, ...]  # in row-major order
    global_shape: tuple[int, ...] | None = None
    offset: tuple[int, ...] | None = None  # of its first element. If known, sketches use it


class Quantization(NamedTuple):
    """Of a tensor whose values lie on a grid."""

    roundoff: float  # half a typical step, over a typical element
    input_levels: int | None = None  # of the grid that a weight's layer rounds its input to
    per_token: bool = False  # each token of that input has a grid of its own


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
    strides: tuple[int, ...] | None = None
    device: str | None = None
    layout: str | None = None  # where it is not plain: `sparse_coo`, `nested`, `npu_format_29`
    sharding: Sharding | None = None  # the shape and the statistics are the local shard's
    alias: str | None = None  # a keyword argument's key, had it been passed by position
    quantization: Quantization | None = None

    @property
    def sketch_basis(self) -> object:
        """Sketches of equally many elements can be subtracted only where this is equal."""
        shard = self.sharding
        if shard is None or shard.offset is None or shard.global_shape == self.shape:
            return None
        return shard.global_shape, shard.offset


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
    # Only captures record the rest. Elsewhere these are read-only and take no memory.
    counts: Ints  # by `Count`; ABSENT where not recorded
    plain_norm: Floats  # of what the sketch holds: no NaN, Inf or mask. NaN where not recorded
    digest: Ints  # of integers, whatever their dtype; ABSENT where not recorded
    fingerprint: Ints  # of a device's large tensors, whose sums need not repeat; or ABSENT
    sketch: Ints  # a row of `sketches`, or ABSENT. Slots that share a row hold the same values
    sketches: Array  # float32, `SKETCH_SIZE` wide
    producer: Ints  # the latest output that gave or wrote this very tensor, or ABSENT
    parameter: Ints  # another parameter slot of this very tensor, or ABSENT

    def __len__(self) -> int:
        return len(self.form)

    def __getstate__(self) -> dict[str, Any]:
        return {name: compactly_pickled(column) for name, column in vars(self).items()}

    def form_of(self, slot: int) -> SlotForm:
        return self.forms[int(self.form[slot])]

    def by_form(self, describe: Callable[[SlotForm], object], dtype: DTypeLike) -> Array:
        """A column that depends only on the form, computed once for each form."""
        column: Array = np.fromiter(map(describe, self.forms), dtype, len(self.forms))[self.form]
        return column

    @cached_property
    def has_edges(self) -> bool:
        """Whether producers were recorded. Even then, a sum that autograd made has none."""
        return bool((self.producer != ABSENT).any())

    @cached_property
    def are_only_weights(self) -> bool:
        """As in a checkpoint, where nothing ran."""
        return bool(len(self) and (self.role == Role.PARAMETER).all())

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
        return self.by_form(_roundoff, np.float64)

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


def _roundoff(form: SlotForm) -> float:
    of_grid = form.quantization.roundoff if form.quantization else 0.0
    return max(dtypes.float_format(form.dtype).roundoff, of_grid)


def _mask_threshold(form: SlotForm) -> float:
    # A Python number may be the lowest value of any dtype, so it is held to the narrowest.
    return dtypes.mask_threshold("float16" if form.kind is ValueKind.NUMBER else form.dtype)
