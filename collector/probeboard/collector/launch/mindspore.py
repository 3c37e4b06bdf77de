"""The hooks through which `probeboard run` follows a MindSpore program."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

import mindspore as ms
import numpy as np
from mindspore.experimental import optim
from numpy.typing import NDArray

from probeboard.collector.frameworks import Adapter
from probeboard.collector.launch.capturing import Capturing
from probeboard.collector.launch.monitoring import Monitoring
from probeboard.collector.launch.observer import Hook, Observer
from probeboard.collector.launch.plan import Plan
from probeboard.collector.mindspore import msadapter
from probeboard.collector.mindspore.internals import executor, is_tracing
from probeboard.collector.patches import Patches

_OPTIMIZERS = (ms.nn.Optimizer, optim.Optimizer)
_HARNESSES = (ms.nn.TrainOneStepCell, ms.nn.WithLossCell, ms.nn.WithEvalCell, *_OPTIMIZERS)
_WITH_LOSS = "mindspore.train.amp"  # defines a harness of its own, for `Model`


def install() -> None:
    plan, framework, patches = Plan.of_this_process(), _framework, Patches()
    framework.observer = (Monitoring if plan.monitors else Capturing)(plan, framework)
    framework.watch_calls(not framework.observer.is_done)
    for kind in _OPTIMIZERS:
        patches.wrap(kind, "__init__", framework.noting_optimizers)
    patches.wrap(type(executor), "grad", framework.watching_passes)


def install_msadapter() -> None:
    with _framework.beneath_hooks():
        msadapter.route_calls()


class MindSpore:
    forward_method = "construct"
    observer: Observer

    def __init__(self) -> None:
        self._passes = self._steps = 0  # that are running

        def watch_call(cell: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_tracing() is not None:
                return self._call(cell, *args, **kwargs)
            if isinstance(cell, ms.nn.TrainOneStepCell):
                return self._step(cell.optimizer, cell, args, kwargs)
            if isinstance(cell, _OPTIMIZERS):
                return self._step(cell, cell, args, kwargs)
            return self.observer.call(self._call, cell, args, kwargs)

        self._calls = Hook(ms.nn.Cell, "__call__", watch_call)

    def _call(self, cell: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._calls.inner(cell, *args, **kwargs)

    def _step(self, optimizer: Any, cell: Any, args: Any, kwargs: Any) -> Any:
        """A cell that trains ends its step even where it leaves the optimizer out."""
        if not self._steps:
            self.observer.before_update(optimizer, runs_model=cell is not optimizer)
        self._steps += 1
        try:
            result = self._call(cell, *args, **kwargs)
        finally:
            self._steps -= 1
        if not self._steps:
            self.observer.after_step(optimizer)
        return result

    def noting_optimizers(self, construct: Callable[..., None]) -> Callable[..., None]:
        @wraps(construct)
        def constructed(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            construct(optimizer, *args, **kwargs)
            self.observer.optimizer_made(optimizer)

        return constructed

    def watching_passes(self, run_backward: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*args: Any, **kwargs: Any) -> Any:
            self._passes += 1
            try:
                return run_backward(*args, **kwargs)
            finally:
                self._passes -= 1
                if not self._passes:  # the program holds the gradients, so their use is not seen
                    self.observer.after_backward(None, lambda _: lambda: True)

        return watched

    def adapter(self) -> Adapter:
        return msadapter.Adapter()

    def is_module(self, value: object) -> bool:
        return issubclass(type(value), ms.nn.Cell) and "_cells" in vars(value)

    def is_harness(self, module: Any) -> bool:
        return isinstance(module, _HARNESSES) or type(module).__module__ == _WITH_LOSS

    def is_model(self, module: Any) -> bool:
        has_weights = any(True for cell in self.modules(module) for _ in self.own_weights(cell))
        return has_weights and not self.is_harness(module)

    def children(self, module: Any) -> Mapping[str, Any]:
        return {name: child for name, child in module._cells.items() if child is not None}

    def modules(self, model: Any) -> Iterable[Any]:
        return (cell for _, cell in model.cells_and_names())

    def own_weights(self, module: Any) -> Iterable[Any]:
        return (one for one in module._params.values() if one is not None)

    def weights_trained_by(self, optimizer: Any) -> Iterable[Any]:
        return tuple(optimizer.parameters)

    def outermost_optimizer(self, optimizer: Any) -> Any:
        return optimizer

    def is_real_call(self, inputs: Iterable[Any]) -> bool:
        return not self._passes

    def is_evaluating(self, module: Any) -> bool:
        return not (module.training or module.requires_grad or executor.requires_grad())

    def pending_graphs(self) -> Callable[[Iterable[Any]], bool]:
        return lambda _: False  # a graph lasts only as long as its gradient function runs

    def integers(self, value: Any) -> NDArray[Any] | None:
        is_integer = isinstance(value, ms.Tensor) and value.dtype in (ms.int32, ms.int64)
        return np.array(value.asnumpy()) if is_integer else None

    def watch_calls(self, on: bool) -> None:
        self._calls.switch(on)

    def beneath_hooks(self) -> AbstractContextManager[None]:
        return self._calls.lifted()


_framework = MindSpore()
