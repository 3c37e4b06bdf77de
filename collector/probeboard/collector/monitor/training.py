"""What the monitor asks of a framework.

The module named after each has a `Training`, and `attach(training, watch)`, which sets its hooks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.options import Patterns
from probeboard.collector.recording.values import MAX_DEPTH, members
from probeboard.core.history import ParameterTraits

Tensors = Mapping[str, Any]  # by the name of a parameter or a module

_MOST_MODULES = 32  # each costs 0.1 to 0.3 ms a step


class Training(Protocol):
    """A model and its optimizer. Only `fetch` may wait for a device."""

    def observe(self, action: Callable[..., object], *args: Any) -> None:
        """Run code of ours, unseen by autograd and by any probe."""

    def traits(self) -> dict[str, ParameterTraits]:
        """Of every parameter, frozen or not."""

    def weights(self, *, frozen: bool = False) -> Tensors:
        """Those that require a gradient, and with `frozen` the others too."""

    def moments(self) -> tuple[Tensors, Tensors]: ...

    def learning_rates(self) -> Sequence[Any]:
        """By parameter group."""

    def optimizer_settings(self) -> Mapping[str, object]: ...

    def size(self, tensor: Any) -> int:
        """The number of elements that this rank holds."""

    def norm(self, tensor: Any) -> Any:
        """One element, in float32."""

    def norms(self, tensors: Sequence[Any]) -> list[Any]: ...

    def samples(self, tensors: Sequence[Any]) -> list[Any]:
        """Copies of what `sample_of` picks from each."""

    def norms_and_samples(self, tensors: Sequence[Any]) -> tuple[list[Any], list[Any]]: ...

    def fetch(self, parts: Sequence[Any]) -> NDArray[np.float32]:
        """The elements of all the parts, end to end."""


def tensors_in(value: object, types: tuple[type, ...], depth: int = 0) -> Iterable[Any]:
    if isinstance(value, types):
        yield value
    elif depth < MAX_DEPTH:
        for _, member in members(value) or ():
            yield from tensors_in(member, types, depth + 1)


def chosen_modules(
    modules: Mapping[str, Any], patterns: Patterns | None, weighted: Collection[str]
) -> dict[str, Any]:
    """Without patterns: those that hold a weight, but in a large model none within a block."""
    if patterns is not None:
        return {
            path: one for path, one in modules.items() if path and patterns.matching(path, None)
        }
    blocks = (path.count(".") for path in weighted if path.rpartition(".")[2].isdecimal())
    deepest = min(blocks, default=1) if len(weighted) > _MOST_MODULES else math.inf
    return {path: modules[path] for path in weighted if path.count(".") <= deepest}
