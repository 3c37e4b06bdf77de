"""The grouped product that mixtures of experts use. Its CPU kernel refuses float64."""

from __future__ import annotations

import torch

from probeboard.collector.opcheck.operators import Arguments


def _grouped_product(arguments: Arguments) -> torch.Tensor:
    """Each matrix is cut at the offsets, along the axis that the other's groups do not fix."""
    left, right, offsets = arguments["self"], arguments["mat2"], arguments.get("offs")
    if offsets is None:
        product: torch.Tensor = left @ right
        return product
    ends = offsets.tolist()
    groups = [slice(start, end) for start, end in zip([0, *ends], ends)]
    if left.dim() == right.dim():
        return torch.stack([left[:, group] @ right[group] for group in groups])
    if left.dim() == 2:
        return torch.cat([left[group] @ right[at] for at, group in enumerate(groups)])
    return torch.cat([left[at] @ right[:, group] for at, group in enumerate(groups)], 1)


FORMULAS = {"aten._grouped_mm": _grouped_product}
