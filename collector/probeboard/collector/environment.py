"""What a run was given before any number was computed, whatever its framework."""

from __future__ import annotations

import os
import platform
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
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
_PROGRAMS = Path(sysconfig.get_path("scripts"))
_GIT_SECONDS = 2


def describe(framework: Mapping[str, object], config: Mapping[str, Any] | None) -> dict[str, str]:
    """By dotted name. `framework` holds what an adapter found, `config` the user's own settings."""
    given = os.environ.get("PROBEBOARD_COMMIT")
    facts = {
        "version.python": platform.python_version(),
        "system.machine": platform.machine(),
        **{f"version.{name}": _version(name) for name in _LIBRARIES},
        **{f"env.{name}": os.environ.get(name) for name in _VARIABLES},
        "code.commit": _commit(_code_folder()) if given is None else given or None,
        "seed.seed_all": seeds.last_seed,
        **framework,
        **dict(_flattened("config", config or {})),
    }
    return mask_environment(
        {name: str(value) for name, value in sorted(facts.items()) if value is not None}
    )


def _code_folder() -> Path:
    """The script's folder, or the working one if an installed program such as pytest runs it."""
    script = Path(getattr(sys.modules.get("__main__"), "__file__", None) or ".")
    is_installed = "-packages" in str(script) or script.parent == _PROGRAMS
    return Path() if is_installed else script.parent


@cache
def _commit(folder: Path) -> str | None:
    """With `-dirty` if tracked files have changed. Once, since the code is loaded once."""
    head = _git(folder, "rev-parse", "--verify", "HEAD")
    changes = head and _git(folder, "status", "--porcelain", "--untracked-files=no")
    return f"{head}-dirty" if changes else head


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        return subprocess.run(
            ["git", "--no-optional-locks", "-C", str(folder), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            errors="replace",
            timeout=_GIT_SECONDS,
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):  # no git, no repository, or a slow shared disk
        return None


def _version(library: str) -> object:
    """Only of what the script has imported."""
    return getattr(sys.modules.get(library), "__version__", None)


def _flattened(prefix: str, settings: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flattened(f"{prefix}.{key}", value)
        else:
            yield f"{prefix}.{key}", value
