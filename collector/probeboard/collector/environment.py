"""What a run was given before any number was computed, whatever its framework."""

from __future__ import annotations

import os
import platform
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from probeboard.collector import seeds
from probeboard.core.masking import mask_environment

# Only switches and sizes are listed, never an address, a path or a credential.
_VARIABLES = """
    ACL_OP_COMPILER_CACHE_MODE ASCEND_LAUNCH_BLOCKING ASCEND_RT_VISIBLE_DEVICES
    ATB_LLM_LCOC_ENABLE ATB_MATMUL_SHUFFLE_K_ENABLE ATEN_CPU_CAPABILITY CLOSE_MATMUL_K_SHIFT
    COMBINED_ENABLE CUBLAS_WORKSPACE_CONFIG CUDA_DEVICE_MAX_CONNECTIONS CUDA_LAUNCH_BLOCKING
    CUDA_VISIBLE_DEVICES HCCL_ALGO HCCL_DETERMINISTIC HCCL_OP_EXPANSION_MODE INF_NAN_MODE_ENABLE
    INF_NAN_MODE_FORCE_DISABLE LCCL_DETERMINISTIC MKL_CBWR MKL_NUM_THREADS
    MS_ASCEND_CHECK_OVERFLOW_MODE MULTI_STREAM_MEMORY_REUSE NCCL_ALGO NCCL_DETERMINISTIC NCCL_PROTO
    NVIDIA_TF32_OVERRIDE NVTE_ALLOW_NONDETERMINISTIC_ALGO NVTE_FLASH_ATTN NVTE_FUSED_ATTN
    OMP_NUM_THREADS ONEDNN_DEFAULT_FPMATH_MODE ONEDNN_MAX_CPU_ISA PYTHONHASHSEED TASK_QUEUE_ENABLE
    TORCH_ALLOW_TF32_CUBLAS_OVERRIDE TORCH_NPU_FALLBACK_CPU_DISABLE
""".split()  # noqa: SIM905
_LIBRARIES = """
    accelerate apex deepspeed diffusers flash_attn megatron.core mindformers mindspeed mindspore
    numpy peft torch torch_npu torchvision transformer_engine transformers triton vllm xformers
""".split()  # noqa: SIM905


def describe(framework: Mapping[str, object], config: Mapping[str, Any] | None) -> dict[str, str]:
    """By dotted name. `framework` holds what an adapter found, `config` the user's own settings."""
    facts = {
        "version.python": platform.python_version(),
        "system.machine": platform.machine(),
        **{f"version.{name}": _version(name) for name in _LIBRARIES},
        **{f"env.{name}": os.environ.get(name) for name in _VARIABLES},
        "seed.seed_all": seeds.last_seed,
        **framework,
        **dict(_flattened("config", config or {})),
    }
    return mask_environment(
        {name: str(value) for name, value in sorted(facts.items()) if value is not None}
    )


def _version(library: str) -> object:
    """Only of what the script has imported."""
    return getattr(sys.modules.get(library), "__version__", None)


def _flattened(prefix: str, settings: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(f"{prefix}.{key}", value)
        else:
            yield f"{prefix}.{key}", value
