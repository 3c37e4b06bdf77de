"""Tells from the call stack whose work an operator is."""

from __future__ import annotations

from pathlib import Path
from types import CodeType, FrameType

import torch

from probeboard.collector.pytorch import compiler
from probeboard.collector.recording.context import Zone
from probeboard.core.training_stacks import is_bookkeeping

_TORCH = Path(torch.__file__).parent


def _under_torch(*paths: str) -> tuple[str, ...]:
    return tuple(str(_TORCH / path) for path in paths)


_PLUMBING = _under_torch("nn/modules/module.py", "overrides.py", "_ops.py", "utils/_contextlib.py")
# The last stands for torch's, FSDP's and torch_npu's.
_GRADIENT_TOOLS = (*_under_torch("nn/utils/clip_grad.py"), "grad_scaler.py")
_BOOKKEEPING = _under_torch(
    "autograd",
    "optim",
    "distributed",
    "nn/parallel",
    "utils/checkpoint.py",
    "utils/hooks.py",
    "random.py",
)
_RELAYS = _PLUMBING + _under_torch("_compile.py", "_dynamo/eval_frame.py", "_tensor.py")


def is_plumbing(code: CodeType) -> bool:
    """Whether a frame of this code would only clutter a stack."""
    return code.co_filename.startswith(_PLUMBING)


def zone_of(frames: list[FrameType]) -> Zone:
    """`frames` run from the innermost outwards, as far as the enclosing module's call."""
    codes = [frame.f_code for frame in frames]
    if any(compiler.runs_compiled_code(one.f_code) and not _disables(one) for one in frames):
        return Zone.COMPILED
    if any(
        code.co_filename.endswith(_GRADIENT_TOOLS) and code.co_name != "scale" for code in codes
    ):
        return Zone.OPTIMIZER
    if is_bookkeeping((code.co_filename, code.co_name) for code in codes):
        return Zone.INTERNAL
    files = [code.co_filename for code in codes]
    caller = next((file for file in files if not file.startswith(_RELAYS)), "")
    return Zone.INTERNAL if caller.startswith(_BOOKKEEPING) else Zone.MODEL


def _disables(frame: FrameType) -> bool:
    """Up to 2.3, `torch.compile` shares its wrapper with `disable`, which `checkpoint` uses."""
    return "callback" in frame.f_code.co_freevars and frame.f_locals["callback"] is None
