"""MindSpore's part of `seed_all`."""

from __future__ import annotations

from typing import Any

import mindspore as ms
from mindspore import mint, nn, ops

from probeboard.collector.patches import Patches

_DROPOUT_FUNCTIONS = ("dropout", "dropout1d", "dropout2d", "dropout3d")
_DROPOUT_CELLS = ("Dropout", "Dropout1d", "Dropout2d", "Dropout3d")
_patches = Patches()


def seed(value: int, deterministic: bool, dropout: bool) -> None:
    ms.set_seed(value)
    ms.manual_seed(value)
    if deterministic and hasattr(ms, "set_deterministic"):
        ms.set_deterministic(True)
    elif deterministic:
        ms.set_context(deterministic="ON")
    _patches.restore()
    if dropout:
        return
    for namespace in (ops, mint.nn.functional):
        for name in _DROPOUT_FUNCTIONS:
            _patches.wrap(namespace, name, lambda _: _keep_all)
    for namespace in (nn, mint.nn):
        for name in _DROPOUT_CELLS:
            _patches.wrap(getattr(namespace, name, None), "construct", lambda _: _construct)


# Plain functions, as the graph compiler may have to read them.
def _keep_all(input: Any, *args: Any, **kwargs: Any) -> Any:
    return input


def _construct(self: Any, x: Any) -> Any:
    return x
