"""Names the functions that reach a mode, and tells operators from mere questions about a tensor."""

from __future__ import annotations

import inspect
from functools import lru_cache
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from probeboard.core.operators import is_in_place

# They give no tensor, or only steer autograd or storage.
_NOT_OPERATORS = frozenset(
    """
    __array__ __bool__ __complex__ __contains__ __deepcopy__ __dir__ __dlpack__ __dlpack_device__
    __float__ __format__ __hash__ __index__ __int__ __iter__ __len__ __reduce_ex__ __repr__
    __setstate__ _assert _make_subclass _typed_storage allclose backward const_data_ptr data_ptr
    dense_dim dim dim_order element_size equal get_device has_names item ndimension nelement numel
    numpy promote_types q_scale q_zero_point qscheme record_stream register_hook
    register_post_accumulate_grad_hook requires_grad_ result_type retain_grad share_memory_ size
    sparse_dim storage storage_offset storage_type stride sym_numel sym_size sym_storage_offset
    sym_stride tolist untyped_storage
    """.split()  # noqa: SIM905
)
_PROPERTIES = ("T", "mT", "H", "mH", "real", "imag", "data")
_TORCH_MODULES = ("torch._C._linalg", "torch._C._fft", "torch._C._special", "torch._C._sparse")
_PREFIXES = {"aten": "Aten", "npu": "NPU", "quantized": "Quantized"}
_UNRECORDED_NAMESPACES = ("profiler", "prim", "c10d", "fsdp", "_dtensor")
FUNCTIONAL_COLLECTIVES = ("_c10d_functional", "_c10d_functional_autograd", "c10d_functional")


class Operator(NamedTuple):
    name: str
    writes_first: bool = False  # it returns nothing, and its result is its first argument
    positions: dict[str, str] | None = None  # of the keywords that torch passes on by name


def operator_of(function: Any) -> Operator | None:
    """None for what is not recorded. It runs outside the guard, and any object may come."""
    try:
        return _operator_of(function)
    except (AttributeError, TypeError):
        return None


@lru_cache(maxsize=4096)
def _operator_of(function: Any) -> Operator | None:
    if isinstance(function, (torch._ops.OpOverload, torch._ops.OpOverloadPacket)):
        packet: Any = getattr(function, "overloadpacket", function)
        namespace, _, name = packet._qualified_op_name.partition("::")
        prefix = (
            None if namespace in _UNRECORDED_NAMESPACES else _PREFIXES.get(namespace, namespace)
        )
    else:
        name = getattr(function, "__name__", "")
        if name == "__get__":
            owner = getattr(function.__self__, "__name__", None)
            return Operator(f"Tensor.{owner}") if owner in _PROPERTIES else None
        prefix = _prefix(function, name)
    is_question = name.startswith(("is_", "_is_", "_has_", "_local_scalar", "_assert"))
    if prefix is None or is_question or name in _NOT_OPERATORS:
        return None
    writes_first = name == "__setitem__" or is_in_place(name)
    return Operator(f"{prefix}.{name}", writes_first, _positions(function))


def _prefix(function: Any, name: str) -> str | None:
    owner = getattr(function, "__qualname__", "").partition(".")[0]
    module = getattr(function, "__module__", None) or ""
    if owner in ("Tensor", "TensorBase", "_TensorBase"):
        return "Tensor"
    if module in ("torch.nn.functional", "torch._C._nn") or getattr(F, name, None) is function:
        return "Functional"
    if owner == "_VariableFunctionsClass" or module in (*_TORCH_MODULES, "torch.functional"):
        return "Torch"
    return "Custom" if module and module.partition(".")[0] != "torch" else None


def _positions(function: Any) -> dict[str, str] | None:
    if not inspect.isfunction(function):
        return None
    code = function.__code__
    return {name: str(at) for at, name in enumerate(code.co_varnames[: code.co_argcount])}
