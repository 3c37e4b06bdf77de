"""Keeps out of `torch.compile`'s way. Only `taps` records inside it, as that changes the graph."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from types import CodeType
from typing import Any

import torch

from probeboard.collector.options import Options
from probeboard.core.warnings import Notice

_frames: Any = torch._C._dynamo.eval_frame
_compiler: Any = getattr(torch, "compiler", None)


def _is_dynamo_compiling() -> bool:
    dynamo = sys.modules.get("torch._dynamo")
    return dynamo is not None and bool(dynamo.is_compiling())


def _swapped_callback() -> object:
    callback = _frames.set_eval_frame(None)
    _frames.set_eval_frame(callback)
    return callback


# True while dynamo traces the code that asks. It must be asked first, as only it can be traced.
is_tracing: Callable[[], bool] = getattr(_compiler, "is_compiling", _is_dynamo_compiling)
# True between the graphs of a compiled function, where dynamo would compile whatever we call.
is_intercepting: Callable[[], object] = getattr(
    _frames, "get_eval_frame_callback", _swapped_callback
)
# While `taps` is on: it calls a module in compiled code, given the plain way and the arguments.
call_tapped: Callable[..., Any] | None = None


def exempt(*functions: Callable[..., Any]) -> None:
    """Have dynamo run these as they are, when it meets them between graphs."""
    if frames := sys.modules.get("torch._dynamo.eval_frame"):
        for function in (*functions, _is_dynamo_compiling, _swapped_callback):
            frames.skip_code(function.__code__)


def unseen(options: Options) -> str:
    """The warning for a run that has compiled code."""
    return Notice.OPERATORS_COMPILED() if options.inside_compiled else Notice.INSIDE_COMPILE()


def switch_function_mode(mode: Any, on: bool) -> None:
    """Other modes keep their order, even those entered later."""
    modes = [torch.overrides._pop_mode() for _ in range(torch._C._len_torch_function_stack())]
    for one in [mode] * on + [one for one in reversed(modes) if one is not mode]:
        torch.overrides._push_mode(one)


def is_compiled(module: torch.nn.Module) -> bool:
    is_wrapper = type(module).__name__ == "OptimizedModule"
    return is_wrapper or vars(module).get("_compiled_call_impl") is not None


def calls_captured() -> int:
    """It grows whenever dynamo makes a graph."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    return int(counters.get("stats", {}).get("calls_captured", 0))


def runs_compiled_code(code: CodeType) -> bool:
    file = code.co_filename.replace("\\", "/")
    if "/torch/_functorch/_aot_autograd/" in file or "/torch/_inductor/" in file:
        return True
    return file.endswith("/torch/_dynamo/eval_frame.py") and code in _entry_points()


@cache
def _entry_points() -> tuple[object, ...]:
    """`torch.compile`'s wrapper. In some releases `disable`'s has the same name and file."""
    context = sys.modules["torch._dynamo.eval_frame"]._TorchDynamoContext
    return tuple(context.__call__.__code__.co_consts)
