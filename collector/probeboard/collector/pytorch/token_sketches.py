"""The arithmetic of `core.token_sketch`, for tensors on a device."""

from __future__ import annotations

import math
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from probeboard.core import token_sketch
from probeboard.core.token_sketch import Axes

_BLOCK = 1 << 25  # elements at a time, as they are widened to float32


def by_token(array: torch.Tensor, axes: Axes) -> torch.Tensor:
    count = math.prod(array.shape[axis] for axis in axes)
    return array.permute(token_sketch.token_axes_first(array.ndim, axes)).reshape(count, -1)


def sketch_tokens(array: torch.Tensor, dtype: str, axes: Axes, size: int) -> torch.Tensor:
    tokens = by_token(array, axes)
    width = tokens.shape[1]
    weights = _weights(tokens.device, 1 << (width - 1).bit_length())[:width]
    if dtype not in ("float16", "bfloat16"):
        tokens = tokens.float()
    results = []
    for block in _blocks(tokens):
        weighted = block * weights
        if width % size:
            weighted = F.pad(weighted, (0, -width % size))
        norms = torch.linalg.vector_norm(block, 2, 1, keepdim=True, dtype=torch.float32)
        results.append(torch.cat([norms, weighted.reshape(len(block), -1, size).sum(1)], 1))
    return results[0] if len(results) == 1 else torch.cat(results)


def log_probs(logits: torch.Tensor, dtype: str, axes: Axes, ids: NDArray[np.int64]) -> torch.Tensor:
    """Sending the ids waits for the device, once for each pass."""
    blocks = _blocks(by_token(logits, axes))
    wanted = torch.from_numpy(ids[:, None]).to(logits.device).split(len(blocks[0]))
    picked = (block.float().log_softmax(1).gather(1, own) for block, own in zip(blocks, wanted))
    return torch.cat(list(picked))


def _blocks(tokens: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple(tokens.split(max(_BLOCK // tokens.shape[1], 1)))


@cache
def _weights(device: torch.device, count: int) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.from_numpy(token_sketch.weights(count)).to(device)
