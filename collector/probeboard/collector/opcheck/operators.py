"""What a dispatcher operator is, from its schema: its name, its arguments and its results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache
from typing import Any

import torch

from probeboard.collector.pytorch.naming import FUNCTIONAL_COLLECTIVES
from probeboard.core.operators import ALLOCATORS

Arguments = dict[str, Any]  # by the schema's names, in its order

_IGNORED_NAMESPACES = ("profiler", "prim", "c10d", "fsdp", "_dtensor", *FUNCTIONAL_COLLECTIVES)
_MOVES_NO_DATA = ALLOCATORS | {
    *("_efficientzerotensor", "_pin_memory", "_resize_output_", "_unsafe_view", "detach"),
    *("empty_permuted", "lift_fresh", "npu_format_cast_", "record_stream", "resize_"),
    *("resize_as_", "set_", "unsafe_split", "unsafe_split_with_sizes"),
}
# Batch norm updates these, though its schema does not say so.
_RUNNING_STATISTICS = ("running_mean", "running_var")
_READ_THEIR_OUT = ("npu_apply_adam", "npu_apply_adam_w")
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


class Nature(Enum):
    KERNEL = "kernel"
    VIEW = "view"
    COMPOSITE = "composite"  # made of other operators; only inference mode shows it whole
    IGNORED = "ignored"  # it computes no value, or talks to other ranks


@dataclass(frozen=True, eq=False)
class Operator:
    function: Any
    name: str  # `aten.add_`
    overload: str
    stem: str  # `add`, for `add_` and `_foreach_add_` too
    nature: Nature
    positional: tuple[str, ...]
    defaults: Arguments
    written: tuple[str, ...]
    unread: tuple[str, ...]  # `out=` arguments
    fresh: tuple[int, ...]  # the results that are not written arguments
    is_pointwise: bool
    is_seeded: bool

    @property
    def is_builtin(self) -> bool:
        return self.name.startswith(("aten.", "prims."))

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Arguments:
        return {**dict(zip(self.positional, args)), **kwargs}

    def call(self, function: Callable[..., Any], arguments: Arguments) -> Any:
        """Call something that has this operator's signature, as the dispatcher would."""
        kwargs = dict(arguments)
        return function(*[kwargs.pop(name) for name in self.positional if name in kwargs], **kwargs)

    def results(self, returned: Any, arguments: Arguments) -> dict[str, torch.Tensor]:
        """The tensors that a call gave or wrote, by key."""
        returned = returned if isinstance(returned, tuple) else (returned,)
        values = {str(at): returned[at] for at in self.fresh if at < len(returned)}
        return dict(tensors_in({**values, **{name: arguments.get(name) for name in self.written}}))

    def run_parts(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The C++ composite itself: `decompose` prefers a Python one, with other bits."""
        return self.function._op_dk(_COMPOSITE, *args, **kwargs)


@cache
def operator_of(function: Any) -> Operator:
    schema = function._schema
    namespace, _, name = schema.name.partition("::")
    stem = name.removeprefix("_foreach_")
    written = [one for one in schema.arguments if one.alias_info and one.alias_info.is_write]
    is_mutated = [bool(one.alias_info and one.alias_info.is_write) for one in schema.returns]
    hidden = _RUNNING_STATISTICS if name.endswith("batch_norm") else ()
    return Operator(
        function,
        f"{namespace}.{name}",
        schema.overload_name or "default",
        stem if stem.endswith("__") else stem.removesuffix("_"),
        _nature(function, namespace, name, bool(written)),
        tuple(one.name for one in schema.arguments if not one.kwarg_only),
        {one.name: one.default_value for one in schema.arguments if one.has_default_value()},
        (*(one.name for one in written), *hidden),
        tuple(one.name for one in written if one.is_out and name not in _READ_THEIR_OUT),
        tuple(at for at, is_written in enumerate(is_mutated) if not is_written),
        torch.Tag.pointwise in function.tags or (stem != name and stem not in ("norm", "powsum")),
        torch.Tag.nondeterministic_seeded in function.tags,
    )


def _nature(function: Any, namespace: str, name: str, writes: bool) -> Nature:
    returns = function._schema.returns
    gives_tensors = writes or any("Tensor" in str(one.type) for one in returns)
    if namespace in _IGNORED_NAMESPACES or name in _MOVES_NO_DATA or not gives_tensors:
        return Nature.IGNORED
    if torch.Tag.inplace_view in function.tags or not torch._C._dispatch_has_kernel(
        function.name()
    ):
        return Nature.IGNORED
    has_kernel = function.has_kernel_for_dispatch_key
    own_kernels = ("CPU", "CUDA", "PrivateUse1", "CompositeExplicitAutograd")
    if has_kernel(_COMPOSITE) and not any(
        has_kernel(getattr(torch._C.DispatchKey, key)) for key in own_kernels
    ):
        return Nature.COMPOSITE
    is_view = not writes and any(one.alias_info for one in returns)
    return Nature.VIEW if is_view else Nature.KERNEL


def tensors_in(values: Arguments) -> Iterator[tuple[str, torch.Tensor]]:
    for key, value in values.items():
        if isinstance(value, torch.Tensor):
            yield key, value
        elif isinstance(value, (list, tuple)) and value and not isinstance(value[0], (int, float)):
            yield from tensors_in({f"{key}.{at}": member for at, member in enumerate(value)})


def map_tensors(change: Callable[[torch.Tensor], Any], value: Any) -> Any:
    """`value` with each tensor in it changed."""
    if isinstance(value, torch.Tensor):
        return change(value)
    if isinstance(value, dict):
        return {name: map_tensors(change, member) for name, member in value.items()}
    if isinstance(value, (list, tuple)):
        members = [map_tensors(change, member) for member in value]
        return members if isinstance(value, list) else tuple(members)
    return value
