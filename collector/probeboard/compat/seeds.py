"""`seed_all` with msprobe's arguments, for each framework."""

from __future__ import annotations

import os
import random
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from probeboard.collector import seeds
from probeboard.collector.patches import Patches

# msprobe asks these of Ascend's libraries whatever `mode` is. Elsewhere nothing reads them.
_ASCEND = {
    "HCCL_DETERMINISTIC": "True",
    "LCCL_DETERMINISTIC": "1",
    "CLOSE_MATMUL_K_SHIFT": "1",
    "ATB_LLM_LCOC_ENABLE": "0",
}
_TORCH_DRAWS = (
    *("rand", "randn", "randint", "rand_like", "randn_like", "randint_like", "randperm"),
    *("bernoulli", "multinomial", "normal", "poisson"),
)
_TENSOR_DRAWS = (
    *("bernoulli_", "cauchy_", "exponential_", "geometric_", "log_normal_", "normal_"),
    *("random_", "uniform_", "multinomial"),
)
_patches = Patches()


def seed_pytorch(
    seed: int = 1234, mode: bool = False, rm_dropout: bool = False, is_enhanced: bool = False
) -> None:
    """`mode` asks for deterministic kernels, and `rm_dropout` turns dropout off.

    With `is_enhanced`, every draw starts from the state that this call leaves.
    """
    import torch

    _patches.restore()
    seeds.seed_all(seed, deterministic=mode, dropout=not rm_dropout)
    torch.use_deterministic_algorithms(mode)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = True, False
    os.environ.update(_ASCEND)
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if is_enhanced:
        _pin_random_state(torch)


def seed_mindspore(seed: int = 1234, mode: bool = False, rm_dropout: bool = False) -> None:
    """`mode` asks for deterministic kernels, and `rm_dropout` turns dropout off."""
    seeds.seed_all(seed, deterministic=mode, dropout=not rm_dropout)
    os.environ["HCCL_DETERMINISTIC"] = str(mode)


def _pin_random_state(torch: Any) -> None:
    rewinds: list[Callable[[], object]] = [
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, np.random.get_state()),
        partial(torch.set_rng_state, torch.get_rng_state()),
    ]
    for device in (torch.cuda, getattr(torch, "npu", None)):
        if device is not None and device.is_available():
            rewinds.append(partial(device.set_rng_state_all, device.get_rng_state_all()))

    def rewind() -> None:
        for one in rewinds:
            one()

    def pinned(draw: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(draw)
        def drawn(*args: Any, **kwargs: Any) -> Any:
            rewind()
            try:
                return draw(*args, **kwargs)
            finally:
                rewind()

        return drawn

    for owner, names in (
        (random, _draws_of(random, random.Random)),
        (np.random, _draws_of(np.random, np.random.RandomState)),
        (torch, _TORCH_DRAWS),
        (torch.Tensor, _TENSOR_DRAWS),
    ):
        for name in names:
            _patches.wrap(owner, name, pinned)


def _draws_of(module: Any, generator: type) -> list[str]:
    """The module's functions are the methods of one hidden generator."""
    names = (name for name in module.__all__ if hasattr(generator, name))
    return [name for name in names if name != "seed" and not name.endswith("state")]
