"""A torch model and its optimizer, as the monitor reads them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from probeboard.collector.errors import OptionError
from probeboard.collector.monitor.pytorch.arithmetic import Arithmetic
from probeboard.collector.monitor.training import Tensors
from probeboard.collector.notices import Notices
from probeboard.collector.options import Patterns
from probeboard.collector.pytorch import compiler, shards
from probeboard.core import dtypes
from probeboard.core.history import ParameterTraits

_MOMENTS = (("exp_avg", "momentum_buffer"), ("exp_avg_sq", "square_avg", "sum"))
_DisableTorchFunction, _set_grad_enabled = torch._C.DisableTorchFunction, torch._C._set_grad_enabled


class Training(Arithmetic):
    def __init__(
        self,
        models: Sequence[torch.nn.Module],
        optimizer: Any,
        patterns: Patterns | None,
        notices: Notices,
    ) -> None:
        self.models = models
        self.optimizer = _innermost(optimizer)
        self.patterns = patterns
        self.modules: dict[str, torch.nn.Module] = {}
        self.parameters: dict[str, torch.Tensor] = {}
        for number, model in enumerate(models):
            prefix = str(number) if len(models) > 1 else ""
            self.modules.update(model.named_modules(prefix=prefix))
            self.parameters.update(model.named_parameters(prefix))
        self._notices = notices

    def observe(self, action: Callable[..., object], *args: Any) -> None:
        """It runs for every parameter of every step, and `torch.no_grad` would triple its cost."""
        was_enabled = torch.is_grad_enabled()
        _set_grad_enabled(False)
        try:
            with _DisableTorchFunction():
                self._notices.attempt(action, *args)
        finally:
            _set_grad_enabled(was_enabled)

    def hook(self, action: Callable[..., object], *bound: Any) -> Callable[..., None]:
        """`action` as a hook. It stays out of compiled code, and never replaces a value."""

        def hook(*args: Any) -> None:
            if not (compiler.is_tracing() or compiler.is_intercepting()):
                self.observe(action, *bound, *args)

        compiler.exempt(hook)
        return hook

    def traits(self) -> dict[str, ParameterTraits]:
        groups = {
            id(parameter): number
            for number, group in enumerate(self.optimizer.param_groups)
            for parameter in group["params"]
        }
        replicated = {
            id(parameter)
            for module in self.modules.values()
            if isinstance(module, DistributedDataParallel)
            for parameter in module.parameters()
        }
        return {
            name: ParameterTraits(
                dtypes.normalise(str(one.dtype)),
                tuple(one.shape),
                groups.get(id(_stepped(one))),
                "sharded"
                if shards.shard_of(one)
                else "replicated"
                if id(one) in replicated
                else None,
            )
            for name, one in self.weights(frozen=True).items()
        }

    def weights(self, *, frozen: bool = False) -> Tensors:
        return {
            name: one
            for name, one in self.parameters.items()
            if (frozen or one.requires_grad) and not torch.nn.parameter.is_lazy(one)
        }

    def gradients(self) -> Tensors:
        found = {name: _gradient(one) for name, one in self.weights().items()}
        return {name: gradient for name, gradient in found.items() if gradient is not None}

    def moments(self) -> tuple[Tensors, Tensors]:
        moments: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
        for name, parameter in self.parameters.items():
            state = self.optimizer.state.get(_stepped(parameter), {})
            for found, keys in zip(moments, _MOMENTS):
                found.update((name, state[key]) for key in keys if state.get(key) is not None)
        return moments

    def learning_rates(self) -> list[Any]:
        return [group.get("lr") or 0.0 for group in self.optimizer.param_groups]

    def optimizer_settings(self) -> dict[str, object]:
        settings: dict[str, object] = {"class": type(self.optimizer).__name__}
        for number, group in enumerate(self.optimizer.param_groups):
            prefix = f"group{number}." if number else ""
            settings.update(
                (prefix + key, value) for key, value in group.items() if not key.startswith("param")
            )
        return settings


def _innermost(optimizer: Any) -> torch.optim.Optimizer:
    """Accelerate, Lightning, DeepSpeed and Megatron each wrap the one that does the work."""
    found = optimizer
    while (inner := getattr(found, "optimizer", found)) is not found and inner is not None:
        found = inner
    if not isinstance(found, torch.optim.Optimizer):
        given = type(optimizer).__name__
        raise OptionError(f"optimizer is of type {given}. It must be a torch.optim.Optimizer.")
    return found


def _stepped(parameter: torch.Tensor) -> torch.Tensor:
    """Megatron steps a float32 copy."""
    master = getattr(parameter, "main_param", None)
    return parameter if master is None else master


def _gradient(parameter: torch.Tensor) -> torch.Tensor | None:
    gradient = _stepped(parameter).grad
    return getattr(parameter, "main_grad", None) if gradient is None else gradient
