"""Which names a dump may call. A dump is data, so only the framework's own operators resolve."""

import inspect
import re
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F

_PATHS = {
    "Tensor": ("Tensor",),
    "Torch": ("", "linalg", "special", "fft"),
    "Functional": ("nn.functional", "_C._nn"),
    "VF": ("_VF",),
    **dict.fromkeys(("Aten", "aten"), ("ops.aten",)),
    **dict.fromkeys(("NPU", "npu"), ("ops.npu",)),
}
_METHODS = re.compile(
    r"__[ri]?(add|sub|mul|matmul|div|truediv|floordiv|mod|pow|and|or|xor|lshift|rshift)__"
    r"|__(abs|neg|pos|invert|eq|ne|lt|le|gt|ge|getitem|setitem|bool|int|float|len)__"
    r"|bfloat16|bool|double|float|half|int|long|T|mT|data"
)
# Operators that touch files, raw memory or global state, or that skip their own bounds checks.
_REFUSED = re.compile(
    r"from_file|_print|set_|set_data|_?backward|record_stream|resize_|.*(unsafe|sparse|data_ptr).*"
    r"|_(test|cufft|assert|make_|nested).*|copy_memory_"
)


class NotReplayableError(Exception):
    """The message says why, and becomes the call's detail."""


def path_of(operator: str, overload: str | None = None) -> str:
    """The function's dotted path from `torch`, made only of identifiers."""
    prefix, _, name = operator.partition(".")
    if prefix in _PATHS and _is_operator(prefix, name) and (overload or "x").isidentifier():
        for home in _PATHS[prefix]:
            path = ".".join(filter(None, (home, name, overload)))
            found = _follow(path)
            is_function = callable(found) or inspect.isgetsetdescriptor(found)
            if isinstance(found, torch._ops.OpOverload) if overload else is_function:
                return path
    raise NotReplayableError("it is not an operator that this PyTorch knows")


def function_at(path: str) -> Any:
    found = _follow(path)
    return found if callable(found) else found.__get__


def _follow(path: str) -> Any:
    found: Any = torch
    for name in path.split("."):
        found = getattr(found, name, None)
    return found


def _is_operator(prefix: str, name: str) -> bool:
    if not name.isidentifier() or (_REFUSED.fullmatch(name) and name != "_unsafe_view"):
        return False
    if prefix == "Tensor" and _METHODS.fullmatch(name):
        return True
    if prefix == "Functional" and getattr(F, name, None) in _overridable_functionals():
        return True
    namespace = "npu" if prefix.lower() == "npu" else "aten"
    spellings = (name, f"linalg_{name}", f"special_{name}", f"fft_{name}")
    return any(f"{namespace}::{spelling}" in _dispatched() for spelling in spellings)


@cache
def _overridable_functionals() -> list[object]:
    return list(torch.overrides.get_overridable_functions()[F])


@cache
def _dispatched() -> frozenset[str]:
    return frozenset(name.partition(".")[0] for name in torch._C._dispatch_get_all_op_names())
