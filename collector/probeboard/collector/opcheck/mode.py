"""The dispatch mode, which hands each kernel that computes something to a watcher."""

from __future__ import annotations

from typing import Any, Protocol

import torch
from torch._subclasses import FakeTensor
from torch.utils._python_dispatch import TorchDispatchMode

from probeboard.collector.opcheck.host import is_plain
from probeboard.collector.opcheck.operators import Nature, Operator, operator_of, tensors_in
from probeboard.collector.pytorch import compiler


class Watcher(Protocol):
    def run(self, operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any: ...


class CheckMode(TorchDispatchMode):
    """Under it torch.compile runs eagerly, so every kernel is seen."""

    supports_higher_order_operators = True

    def __init__(self, watcher: Watcher) -> None:
        super().__init__()
        self._watcher = watcher

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if (
            not isinstance(func, torch._ops.OpOverload)
            or FakeTensor in types
            or compiler.is_tracing()
        ):
            return func(*args, **kwargs)
        operator = operator_of(func)
        tensors = [tensor for _, tensor in tensors_in(operator.bind(args, kwargs))]
        if not all(map(is_plain, tensors)):
            return NotImplemented  # a DTensor or the like comes back as operators on its parts
        if operator.nature is Nature.COMPOSITE and not any(tensor.is_nested for tensor in tensors):
            with self:
                return operator.run_parts(args, kwargs)
        if operator.nature is Nature.IGNORED:
            return func(*args, **kwargs)
        return self._watcher.run(operator, args, kwargs)
