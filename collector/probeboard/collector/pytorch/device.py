"""Reduces tensors where they live, without waiting for them.

It keeps to what every Ascend card can do: float32, element-wise operators, `max`, `min` and `sum`.
There is no matrix product, whose precision TF32, HF32 and autocast would lower.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from probeboard.collector.summaries import sums
from probeboard.core import sketch
from probeboard.core.sketch import WIDTH


class _Device:
    def reduce(self, array: torch.Tensor, dtype: str, start: int) -> list[torch.Tensor]:
        values = array.reshape(-1)
        if values.dtype != torch.float64:
            values = values.float()
        moments, plain = sums.guarded_moments(values, dtype, torch, _count)
        spans = list(sketch.spans(start, values.numel()))
        table = _sign_table(values.device)
        signs = [table[span.signs] for span in spans]
        signed = plain * (torch.cat(signs) if len(signs) > 1 else signs[0])
        grid = _as_rows(signed, spans[0].lead)
        rows = _as_rows(grid.sum(1), spans[0].first_row % WIDTH)
        return [torch.cat([torch.stack(moments), grid.sum(0), rows.sum(0)])]

    def fetch(self, blocks: Sequence[torch.Tensor]) -> NDArray[np.float64]:
        groups: dict[tuple[torch.device, torch.dtype], list[int]] = defaultdict(list)
        for row, block in enumerate(blocks):
            groups[block.device, block.dtype].append(row)
        table = np.empty((len(blocks), sums.SUMS))
        for (device, _), rows in groups.items():
            if device.type != "cpu":  # any stream may have been given the work
                getattr(torch, device.type).synchronize(device)
            table[rows] = torch.stack([blocks[row] for row in rows]).cpu().numpy()
        return table

    def zeros(self, like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
        return like.new_zeros(shape)

    def split_complex(self, array: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return array.abs(), torch.view_as_real(array)

    def to_host(self, array: torch.Tensor) -> NDArray[Any]:
        copy = array.to("cpu", copy=True).contiguous()
        if copy.dtype == torch.bfloat16:
            return copy.view(torch.int16).numpy().view(np.uint16)
        return copy.numpy()


DEVICE = _Device()


def _count(chosen: torch.Tensor) -> torch.Tensor:
    return chosen.float().sum()


def _as_rows(values: torch.Tensor, lead: int) -> torch.Tensor:
    return F.pad(values, (lead, -(lead + values.numel()) % WIDTH)).view(-1, WIDTH)


@cache
def _sign_table(device: torch.device) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.from_numpy(sketch.sign_table()).to(device)
