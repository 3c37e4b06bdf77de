"""What a call's arguments and results are made of: tensors, constants and containers."""

from __future__ import annotations

import dataclasses
import math
from collections import UserDict
from collections.abc import Hashable, Iterable, Iterator
from enum import Enum
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.summaries import HOST, Elements

MAX_DEPTH = 8
_MAX_CONSTANTS = 64  # in one container
_SIMPLE = (bool, int, float, str)


class Traits(NamedTuple):
    """What a tensor is, apart from its values."""

    dtype: str
    shape: tuple[int, ...]
    requires_grad: bool | None = None
    strides: tuple[int, ...] | None = None
    device: str | None = None
    layout: str | None = None
    sharding: Sharding | None = None
    quantization: Quantization | None = None


class Quantization(NamedTuple):
    roundoff: float  # half a typical step of its grid, over a typical element
    input_levels: int | None = None  # of the grid that a weight's layer rounds its input to
    per_token: bool = False  # each token of that input has a grid of its own


class Sharding(NamedTuple):
    placements: tuple[str, ...]
    mesh_shape: tuple[int, ...]
    mesh_ranks: tuple[int, ...]
    global_shape: tuple[int, ...]
    offset: tuple[int, ...] | None


class Constant(NamedTuple):
    kind: str  # number; setting; context, which a port is expected to change; or none
    type: str
    value: bool | int | float | str | None


class UnreadableError(Exception):
    """A tensor has values, which cannot safely be read. The message says what kind it is."""


class ArrayReader(Protocol):
    def traits(self, tensor: Any) -> Traits: ...

    def elements(self, tensor: Any, traits: Traits) -> Elements | None:
        """None if it has no values. Raises UnreadableError."""


class TensorReader(ArrayReader, Protocol):
    """What the recorder needs to know about one framework's values."""

    tensor_types: tuple[type, ...]

    def version(self, tensor: Any) -> int:
        """A number that changes when the framework writes to the tensor; 0 for other arrays."""

    def constant(self, value: object) -> Constant | None:
        """For one of the framework's own types, such as a dtype."""

    def random_state(self, device: str | None) -> Hashable:
        """It changes when random numbers are drawn on that device."""


class _NumpyReader:
    def traits(self, tensor: NDArray[Any]) -> Traits:
        return Traits(tensor.dtype.name, tensor.shape)

    def elements(self, tensor: NDArray[Any], traits: Traits) -> Elements | None:
        return Elements(tensor, traits.dtype, HOST) if tensor.size else None


NUMPY = _NumpyReader()


def is_numeric_array(value: object) -> bool:
    return type(value) is np.ndarray and value.dtype.kind in "biufc" and value.dtype.isnative


def as_constant(value: object) -> Constant | None:
    if value is None:
        return OPAQUE
    if type(value) in (int, bool):  # most are, so they come first
        return Constant("number", type(value).__name__, value)  # type: ignore[arg-type]
    if isinstance(value, np.generic):
        item = value.item()
        return None if isinstance(item, np.generic) else as_constant(item)
    if isinstance(value, Enum):
        return Constant("setting", type(value).__name__, str(value))
    if isinstance(value, float):
        return Constant("number", "float", float(value) if math.isfinite(value) else str(value))
    if isinstance(value, (str, complex)):
        return Constant("setting", type(value).__name__, str(value))
    if isinstance(value, slice):
        bounds = (value.start, value.stop, value.step)
        return Constant("setting", "slice", str([n if type(n) is int else None for n in bounds]))
    return Constant("setting", "ellipsis", "...") if value is Ellipsis else None


OPAQUE = Constant("none", "None", None)


def members(value: object) -> Iterable[tuple[object, object]] | None:
    """The keys and values of a container, or None for anything else, such as a list of data."""
    if isinstance(value, (list, tuple)):
        if len(value) > _MAX_CONSTANTS and isinstance(value[0], (*_SIMPLE, list)):
            return None
        return zip(value._fields, value) if hasattr(value, "_fields") else enumerate(value)
    if isinstance(value, (dict, UserDict)):
        return [
            (key if isinstance(key, _SIMPLE) else position, member)
            for position, (key, member) in enumerate(value.items())
        ]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = dataclasses.fields(value)
        if len(fields) <= _MAX_CONSTANTS:
            return [(field.name, getattr(value, field.name, None)) for field in fields]
    return None


def results(result: object) -> Iterable[tuple[object, object]]:
    """A tuple is several results. Anything else, even a list, is the first and only one."""
    return (members(result) or ()) if isinstance(result, tuple) else ((0, result),)


def settings(module: object) -> Iterator[tuple[str, object]]:
    """A module's public attributes that are numbers, words or short tuples of numbers."""
    for name, value in vars(module).items():
        kind = type(value)
        if name[0] == "_":
            continue
        if kind is tuple and len(value) <= 8 and all(type(n) in (int, float) for n in value):
            yield f"self.{name}", str(value)
        elif kind in _SIMPLE and (kind is not str or (value.isidentifier() and "name" not in name)):
            yield f"self.{name}", value
