"""Norms and samples of torch's tensors, taken where they live."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from itertools import groupby, takewhile
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from probeboard.collector.pytorch import shards
from probeboard.collector.pytorch.tensors import flat_floats
from probeboard.core.history import sample_of, sample_size

_PLAIN_TYPES = (torch.Tensor, torch.nn.Parameter)
_NARROW_TYPES = (torch.float16, torch.bfloat16)
_vector_norm: Callable[..., torch.Tensor] = torch.linalg.vector_norm


class Arithmetic:
    """Use it with gradients and `__torch_function__` turned off.

    NumPy takes what it can reach in place: on the host, torch's calls cost several times as much.
    """

    def size(self, tensor: torch.Tensor) -> int:
        return _local(tensor).numel()

    def norm(self, tensor: torch.Tensor) -> torch.Tensor | float:
        if (flat := flat_floats(tensor)) is not None:
            return _host_norm(flat)
        values = _values(tensor)
        is_narrow = values.dtype in _NARROW_TYPES  # a float16 norm overflows at 65,504
        return _vector_norm(values, dtype=torch.float32 if is_narrow else None)

    def norms(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor | float]:
        if flats := _all_on_host(tensors):
            return list(map(_host_norm, flats))
        norms: list[torch.Tensor | float] = []
        for dtype, group in groupby(map(_values, tensors), key=lambda tensor: tensor.dtype):
            alike = list(group)
            norms += map(self.norm, alike) if dtype in _NARROW_TYPES else torch._foreach_norm(alike)
        return norms

    def samples(self, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if flats := _all_on_host(tensors):
            return [torch.from_numpy(np.concatenate([one[sample_of(one.size)] for one in flats]))]
        return _joined([_sample(_local(tensor)) for tensor in tensors])

    def norms_and_samples(self, tensors: Sequence[torch.Tensor]) -> tuple[list[Any], list[Any]]:
        if not (flats := _all_on_host(tensors)):
            return self.norms(tensors), self.samples(tensors)
        # Each sample is copied while its tensor is still in the cache.
        norms, samples = zip(*((_host_norm(one), one[sample_of(one.size)].copy()) for one in flats))
        return list(norms), [torch.from_numpy(np.concatenate(samples))]

    def fetch(self, parts: Sequence[torch.Tensor | float]) -> NDArray[np.float32]:
        on_host: list[Any] = [np.zeros(0, np.float32)]
        for is_number, group in groupby(parts, key=lambda part: type(part) is float):
            alike: list[Any] = list(group)
            on_host += [alike] if is_number else [one.cpu().numpy() for one in _joined(alike)]
        return np.concatenate(on_host, dtype=np.float32)


def _all_on_host(tensors: Sequence[torch.Tensor]) -> list[NDArray[np.float32]]:
    flats: list[Any] = list(takewhile(lambda flat: flat is not None, map(flat_floats, tensors)))
    return flats if len(flats) == len(tensors) else []


def _host_norm(flat: NDArray[np.float32]) -> float:
    return math.sqrt(np.vdot(flat, flat))  # unlike `dot`, it does not warn of an overflow


def _joined(parts: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Flat copies in float32, as few as the devices allow."""
    return [
        (torch.cat if dimensions else torch.stack)(list(alike)).float()
        for (_, dimensions), alike in groupby(parts, key=lambda part: (part.device, part.ndim))
    ]


def _local(tensor: Any) -> torch.Tensor:
    if type(tensor) in _PLAIN_TYPES:
        return tensor  # type: ignore[no-any-return]
    shard = shards.shard_of(tensor)
    return shards.arrived(tensor if shard is None else shard.local)


def _values(tensor: torch.Tensor) -> torch.Tensor:
    tensor = _local(tensor)
    if tensor.is_sparse:
        return tensor.coalesce().values()
    return tensor.float() if tensor.element_size() == 1 else tensor


def _sample(tensor: torch.Tensor) -> torch.Tensor:
    chosen = sample_of(tensor.numel())
    if tensor.is_sparse:
        places = torch.arange(chosen.start, chosen.stop, chosen.step, device=tensor.device)
        width = tensor.numel() // len(tensor)
        rows = tensor.index_select(0, places // width).to_dense().reshape(len(places), width)
        return rows.gather(1, (places % width)[:, None])[:, 0]
    if tensor.is_contiguous():
        sample = tensor.as_strided((sample_size(tensor.numel()),), (chosen.step,))
    else:
        sample = tensor.reshape(-1)[chosen]
    return sample.real if sample.is_complex() else sample
