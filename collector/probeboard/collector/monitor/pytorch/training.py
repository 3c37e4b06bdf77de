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
from probeboard.collector.pytorch.masters import Held, held_weights, inner_optimizers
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
        self.optimizers = inner_optimizers(optimizer)
        if not (self.optimizers or getattr(optimizer, "is_stub_optimizer", False)):
            given = type(optimizer).__name__
            raise OptionError(f"optimizer is of type {given}. It must be a torch.optim.Optimizer.")
        self.patterns = patterns
        self.modules: dict[str, torch.nn.Module] = {}
        self.parameters: dict[str, torch.Tensor] = {}
        for number, model in enumerate(models):
            prefix = str(number) if len(models) > 1 else ""
            self.modules.update(model.named_modules(prefix=prefix))
            self.parameters.update(model.named_parameters(prefix))
        self._notices = notices
        self._outermost: Any = None
        self._masters: dict[str, Held] = {}  # where the optimizer does not step the parameter
        self.look_through(optimizer)

    @property
    def has_masters(self) -> bool:
        return bool(self._masters)

    def is_stepped_by(self, optimizer: Any) -> bool:
        if optimizer is self._outermost:
            return True
        return any(one in self.optimizers for one in inner_optimizers(optimizer))

    def look_through(self, optimizer: Any) -> bool:
        """The script may have given us one that a stack wraps. Return whether this is news.

        Master weights stand for the model's, which may be rounded, stale or not gathered.
        """
        if optimizer is self._outermost:
            return False
        self._outermost, self.optimizers = optimizer, inner_optimizers(optimizer)
        names = {id(parameter): name for name, parameter in self.parameters.items()}
        self._masters = {
            names[id(held.parameter)]: held
            for held in held_weights(optimizer)
            if held.master is not held.parameter and id(held.parameter) in names
        }
        return True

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
        held = {id(one.parameter): one for one in held_weights(self._outermost)}
        replicated = {
            id(parameter)
            for module in self.modules.values()
            if isinstance(module, DistributedDataParallel)
            for parameter in module.parameters()
        }
        return {
            name: _traits(one, held.get(id(one)), id(one) in replicated)
            for name, one in self.trainable(frozen=True).items()
        }

    def weights(self, *, frozen: bool = False) -> Tensors:
        weights = self.trainable(frozen=frozen)
        weights.update((name, one.weight) for name, one in self._masters.items() if name in weights)
        return weights

    def gradients(self, optimizer: torch.optim.Optimizer | None = None) -> Tensors:
        """Of a wrapper's, only those that this optimizer is about to use: ZeRO frees the rest."""
        weights = self.trainable()
        found = {name: one.grad for name, one in weights.items()}
        masters = self._masters
        found.update((name, one.gradient) for name, one in masters.items() if name in found)
        if optimizer is not None and (masters or len(self.optimizers) > 1):
            stepped = {id(one) for group in optimizer.param_groups for one in group["params"]}
            for name, parameter in weights.items():
                if id(masters[name].master if name in masters else parameter) not in stepped:
                    del found[name]
        return {name: gradient for name, gradient in found.items() if gradient is not None}

    def moments(self) -> tuple[Tensors, Tensors]:
        moments: tuple[dict[str, Any], dict[str, Any]] = ({}, {})
        for name, parameter in self.parameters.items():
            held = self._masters.get(name) or Held(parameter, parameter, 0)
            for state in map(held.state, self.optimizers):
                for found, keys in zip(moments, _MOMENTS):
                    found.update((name, state[key]) for key in keys if key in state)
        return moments

    def learning_rates(self) -> list[Any]:
        groups = (group for one in self.optimizers for group in one.param_groups)
        return [group.get("lr") or 0.0 for group in groups]

    def optimizer_settings(self) -> dict[str, object]:
        classes = dict.fromkeys(type(one).__name__ for one in self.optimizers)
        settings: dict[str, object] = {"class": ", ".join(classes)}
        groups = (group for one in self.optimizers for group in one.param_groups)
        for number, group in enumerate(groups):
            prefix = f"group{number}." if number else ""
            settings.update(
                (prefix + key, value) for key, value in group.items() if not key.startswith("param")
            )
        return settings

    def trainable(self, *, frozen: bool = False) -> dict[str, torch.Tensor]:
        """The model's own parameters."""
        return {
            name: one
            for name, one in self.parameters.items()
            if (frozen or one.requires_grad) and not torch.nn.parameter.is_lazy(one)
        }


def _traits(parameter: torch.Tensor, held: Held | None, is_replicated: bool) -> ParameterTraits:
    is_shared_out = held is not None and held.first is not None and held.owner is None
    is_sharded = is_shared_out or shards.shard_of(parameter) is not None
    return ParameterTraits(
        dtypes.normalise(str(parameter.dtype)),
        tuple(getattr(parameter, "ds_shape", parameter.shape)),
        held and held.group,
        "sharded" if is_sharded else "replicated" if is_replicated else None,
    )
