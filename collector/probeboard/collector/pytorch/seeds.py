"""PyTorch's part of `seed_all`."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
import torch.nn.functional as F

from probeboard.collector.patches import Patches

# Each function's argument for the share to drop: its position, and its name.
_DROPOUTS = {
    **dict.fromkeys(("dropout", "dropout1d", "dropout2d", "dropout3d"), (1, "p")),
    **dict.fromkeys(("alpha_dropout", "feature_alpha_dropout"), (1, "p")),
    "scaled_dot_product_attention": (4, "dropout_p"),
}
_patches = Patches()


def seed(value: int, deterministic: bool, dropout: bool) -> None:
    torch.manual_seed(value)  # on every kind of device that has been registered
    if deterministic:
        torch.use_deterministic_algorithms(True)
        torch.backends.cudnn.deterministic = True
        torch.backends.cudnn.benchmark = False
    _patches.restore()
    if not dropout:
        for name in _DROPOUTS:
            _patches.wrap(F, name, _without_dropout)


def _without_dropout(function: Callable[..., Any]) -> Callable[..., Any]:
    position, keyword = _DROPOUTS[function.__name__]

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if len(args) > position:
            return function(*args[:position], 0.0, *args[position + 1 :], **kwargs)
        return function(*args, **{**kwargs, keyword: 0.0})

    return wrapper
