"""What one rank holds of a DTensor or of a flat buffer. Nothing here starts a collective."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch

from probeboard.collector.recording.values import Sharding


@dataclass(frozen=True, eq=False)
class Shard:
    local: torch.Tensor
    sharding: Sharding
    requires_grad: bool

    @property
    def within(self) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        whole, offset = self.sharding.global_shape, self.sharding.offset
        return None if offset is None or whole == self.local.shape else (whole, offset)


def flat_views(module: torch.nn.Module) -> list[tuple[str, torch.Tensor]]:
    """The weights that FSDP1 has replaced with plain attributes, which look into its buffer."""
    attributes = vars(module)
    if "_is_fsdp_managed_module" not in attributes:
        return []
    return [
        (name, value)
        for name, value in attributes.items()
        if type(value) is torch.Tensor and hasattr(value._base, "_shard_param_infos")
    ]


def shard_of(tensor: Any) -> Shard | None:
    if isinstance(tensor, Shard):
        return tensor
    if not (hasattr(tensor, "_local_tensor") and hasattr(tensor, "_spec")):
        return None
    local = tensor._local_tensor
    whole = tuple(tensor.shape)
    sharding = _sharding(tensor.device_mesh, tuple(tensor.placements), whole, tuple(local.shape))
    return Shard(local, sharding, tensor.requires_grad)


def arrived(tensor: torch.Tensor) -> torch.Tensor:
    """The result of a functional collective, waited for as its first use would."""
    if type(tensor).__name__ != "AsyncCollectiveTensor":
        return tensor
    waited: torch.Tensor = torch.ops._c10d_functional.wait_tensor(tensor.elem)  # type: ignore[attr-defined]
    return waited


def added(first: Any, second: Any) -> Any:
    """The sum of two gradients of one tensor; None if ranks would have to talk to find it."""
    ours, theirs = shard_of(first), shard_of(second)
    if ours is None and theirs is None:
        return arrived(first).detach() + arrived(second).detach()
    if ours is None or theirs is None or ours.sharding != theirs.sharding:
        return None
    return replace(ours, local=added(ours.local, theirs.local))


@lru_cache(maxsize=1024)
def _sharding(
    mesh: Any, placements: tuple[Any, ...], whole: tuple[int, ...], local: tuple[int, ...]
) -> Sharding:
    ranks, coordinate = mesh.mesh, mesh.get_coordinate()
    names = tuple(map(_spell, placements))
    offset, shape = [0] * len(whole), list(whole)
    for name, placement, parts, part in zip(names, placements, ranks.shape, coordinate or ()):
        if name.startswith("shard"):  # split as `torch.chunk` does
            axis = placement.dim
            chunk = -(-shape[axis] // parts)
            skipped = min(part * chunk, shape[axis])
            offset[axis] += skipped
            shape[axis] = min(chunk, shape[axis] - skipped)
    is_placed = tuple(shape) == local and all(
        name.startswith(("shard", "replicate", "partial")) for name in names
    )
    place = tuple(offset) if is_placed else None
    return Sharding(names, tuple(ranks.shape), tuple(ranks.flatten().tolist()), whole, place)


def _spell(placement: Any) -> str:
    if hasattr(placement, "split_factor"):
        return f"strided_shard({placement.dim},{placement.split_factor})"
    if placement.is_shard():
        return f"shard({placement.dim})"
    if placement.is_partial():
        return f"partial({str(placement.reduce_op).rpartition('.')[2].lower()})"
    return "replicate" if placement.is_replicate() else str(placement)
