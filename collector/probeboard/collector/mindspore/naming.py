"""Lists the functions, methods and primitives that are operators, under msprobe's prefixes."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from functools import cache
from typing import Any

import mindspore as ms
from mindspore import mint, ops

from probeboard.core.operators import without_underscores

_NAMESPACES = (
    (ops, "Functional"),
    (ops.functional, "Functional"),
    (mint, "Mint"),
    (mint.linalg, "Mint"),
    (mint.special, "Mint"),
    (mint.nn.functional, "MintFunctional"),
)
_HOMES = (
    *("mindspore.ops.function", "mindspore.ops.auto_generate", "mindspore.ops.composite.math_ops"),
    *("mindspore.ops.operations.manually_defined", "mindspore.mint"),
    "mindspore.graph._check_supported",
)
# Transforms take functions, and collectives are recorded at their primitives.
_OTHER_HOMES = tuple(
    f"mindspore.ops.function.{name}" for name in ("grad", "vmap", "debug", "comm", "sparse")
)
# They give no tensor, or only steer the compiler or autograd.
_NOT_OPERATORS = frozenset(
    """
    allclose depend dyn_shape item jit_view_unsupported numel rank scalar_cast shape size
    CellBackwardHook Depend DType HookBackward InsertGradientOf IsConstant IsInstance Partial Print
    Rank Shape Size TensorDump TensorShape TensorToList TensorToScalar TensorToTuple hastype typeof
    ConvertToAdapterTensor ConvertToMsTensor
    """.split()  # noqa: SIM905
)
_METHODS = """
    __abs__ __add__ __and__ __eq__ __floordiv__ __ge__ __getitem__ __gt__ __iadd__ __ifloordiv__
    __imod__ __imul__ __invert__ __isub__ __itruediv__ __le__ __lt__ __matmul__ __mod__ __mul__
    __ne__ __neg__ __or__ __pow__ __radd__ __rfloordiv__ __rmatmul__ __rmod__ __rmul__ __rpow__
    __rsub__ __rtruediv__ __setitem__ __sub__ __truediv__ __xor__ astype bfloat16 bool byte
    contiguous copy copy_ double exponential_ fill_diagonal_ float half index_copy_ index_put
    index_put_ int long masked_scatter masked_scatter_ new_full new_ones new_zeros put_ random_
    repeat reshape_as short to view zero_
""".split()  # noqa: SIM905


def is_operator(name: str) -> bool:
    return not name.startswith(("_", "is_")) and name not in _NOT_OPERATORS


@cache
def functions() -> list[tuple[Any, str, str]]:
    """Each one's owner, its attribute there, and its name in a capture."""
    found = [
        (namespace, name, f"{prefix}.{name}")
        for namespace, prefix in _NAMESPACES
        for name, function in vars(namespace).items()
        if inspect.isfunction(function)
        and is_operator(name)
        and function.__module__.startswith(_HOMES)
        and not function.__module__.startswith(_OTHER_HOMES)
    ]
    known = {name for _, name, _ in found}
    methods = [name for name in dir(ms.Tensor) if name in _METHODS or name.rstrip("_") in known]
    found += [
        (ms.Tensor, name, f"Tensor.{without_underscores(name)}")
        for name in methods
        if callable(inspect.getattr_static(ms.Tensor, name))
    ]
    return [*found, *_beneath_functions()]


def _beneath_functions() -> Iterator[tuple[Any, str, str]]:
    """What a function reaches instead of a primitive, if the script imported it by name."""
    overloads = sys.modules.get("mindspore.ops.functional_overload")
    for name in vars(overloads) if overloads else ():
        if name.endswith("_instance"):
            yield overloads, name, f"Mint.{name[1:].removesuffix('_instance')}"
    inner = sys.modules.get("mindspore.ops.auto_generate.pyboost_inner_prim")
    for name, instance in vars(inner).items() if inner else ():
        if name.endswith("_impl"):
            kind = type(instance)
            yield kind, "__call__", f"Primitive.{kind.__name__.removeprefix('_Pyboost')[:-4]}"


def primitive_classes(base: type = ops.Primitive) -> set[type]:
    """Those with a `__call__` of their own, apart from the ones that `constexpr` makes."""
    is_callable = "__call__" in vars(base) and base.__name__ not in ("ProxyOp", "CompileOp")
    found = {base} if is_callable else set()
    return found.union(*map(primitive_classes, base.__subclasses__()))
