"""Turns a checked call into its row."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from probeboard.collector.opcheck.case import Outcome
from probeboard.collector.opcheck.host import dtype_name, values_of
from probeboard.core.masking import mask_value
from probeboard.core.opcheck.records import Output, Tensor, plain

Save = Callable[[torch.Tensor], "tuple[int, int] | None"]

_NAMED_TYPES = (torch.dtype, torch.layout, torch.memory_format)


def arguments_of(outcome: Outcome, save: Save | None) -> dict[str, Any]:
    case = outcome.case

    def encode(key: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            is_read = key in case.inputs
            strides = case.layouts[key].strides if key in case.layouts else None
            return {"tensor": _described(value, save if is_read else None, strides, is_read)}
        if isinstance(value, (list, tuple)):
            return [encode(f"{key}.{at}", member) for at, member in enumerate(value)]
        return mask_value(key, value) if isinstance(value, str) else _constant(value)

    return {name: encode(name, value) for name, value in case.arguments.items()}


def outputs_of(outcome: Outcome, save: Save | None) -> list[Output]:
    return [
        Output(
            key,
            _described(actual, save),
            measure,
            None if expected is None else _described(expected, save, has_statistics=bool(save)),
            figures,
        )
        for key, (actual, expected, measure, figures) in outcome.results.items()
    ]


def _constant(value: Any) -> Any:
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, complex):
        return {"complex": plain([value.real, value.imag])}
    if isinstance(value, _NAMED_TYPES):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, torch.device):
        return {"device": value.type}
    return {"opaque": type(value).__name__}


def _described(
    tensor: torch.Tensor,
    save: Save | None,
    strides: tuple[int, ...] | None = None,
    has_statistics: bool = True,
) -> Tensor:
    statistics = _statistics(tensor) if has_statistics and tensor.numel() else None
    saved = save(tensor) if save and tensor.numel() else None
    return Tensor(dtype_name(tensor.dtype), tuple(tensor.shape), strides, statistics, saved)


@np.errstate(all="ignore")
def _statistics(tensor: torch.Tensor) -> tuple[float, float, float, float]:
    """The maximum, minimum, mean and norm, from which a replay can make similar inputs."""
    values = values_of(tensor).reshape(-1)
    total = np.add.reduce(values, dtype=np.float64)
    squares = np.einsum("i,i->", values, values, dtype=np.float64)
    return float(values.max()), float(values.min()), float(total / values.size), math.sqrt(squares)
