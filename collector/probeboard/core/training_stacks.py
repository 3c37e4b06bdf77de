"""What the collector and the analysis both know of DeepSpeed, Megatron and vLLM."""

from __future__ import annotations

import re
from collections.abc import Iterable

FLAT_PLACEMENT = "flat"  # of a run of a weight's elements, which one rank's optimizer holds
CLIPPING_KEY = "max_grad_norm"  # of an update, where a stack clips within its step

# Patterns of `file:function`.
_PASSES_ON = re.compile(
    r"/(torch(_npu)?|deepspeed/(comm|accelerator|utils))/"
    r"|/vllm/(utils/|triton_utils/|model_executor/warmup/|_custom_ops\.py:)"
    r"|/(contextlib|typing_extensions|(_py_)?warnings)\.py:"
)
_SCALES_LOSS = re.compile(r"/(deepspeed|megatron)/.*:scale(_if)?_loss$")
_BOOKKEEPING = re.compile(
    r"""
    /deepspeed/runtime/(
        zero/(?!linear|tiling) | fp16/ | comm/ | swap_tensor/
        | (base_optimizer|bf16_optimizer|utils)\.py | engine\.py:(?!backward$|scale$)
    )
    | /megatron/(core/)?(distributed|optimizer)/
    | /megatron/core/utils\.py:get_tensor$
    | /vllm/v1/(worker/ | utils\.py | attention/.*:build$)
    | /vllm_ascend/(worker/ | attention/.*:build$)
    """,
    re.VERBOSE,
)


def is_bookkeeping(frames: Iterable[tuple[str, str]]) -> bool:
    """Whether a stack made the call to fill, move or clear its buckets and scratch buffers.

    Those hold padding and stale values, in a layout that any setting changes. `frames` are files
    and functions, innermost first.
    """
    places = (_place(*frame) for frame in frames)
    caller = next((place for place in places if not _PASSES_ON.search(place)), "")
    return bool(_BOOKKEEPING.search(caller)) and not _SCALES_LOSS.search(caller)


def scales_loss(file: str, function: str) -> bool:
    return bool(_SCALES_LOSS.search(_place(file, function)))


def _place(file: str, function: str) -> str:
    return f"/{file}:{function}".replace("\\", "/")
