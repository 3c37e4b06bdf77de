"""Hooks on the forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.hooks import RemovableHandle

from probeboard.collector.monitor.training import chosen_modules, tensors_in
from probeboard.collector.monitor.watch import Watch
from probeboard.collector.pytorch import compiler, shards
from probeboard.collector.pytorch.context import is_in_backward
from probeboard.core import dtypes
from probeboard.core.history import Quantity

if TYPE_CHECKING:
    from probeboard.collector.monitor.pytorch.training import Training


class Passes:
    """Modules are hooked only within a recorded step, as a hook turns inference fast paths off."""

    def __init__(self, training: Training, watch: Watch) -> None:
        self._training = training
        self._watch = watch
        modules = _outside_compiled_code(training.modules)
        self._chosen = chosen_modules(modules, training.patterns, _has_weights)
        self._uncalled = chosen_modules(modules, None, _has_weights)
        self._lasting: list[RemovableHandle] = []
        self._for_step: list[RemovableHandle] = []
        self._watched: dict[int, torch.Tensor] = {}  # held, so that no id is used again
        self._dtypes: set[torch.dtype] = set()
        self._is_gathered = any(map(_gathers, training.modules.values()))

    def attach(self) -> None:
        begin = self._in_training(self._training.hook(self._on_forward))
        for model in self._training.models:
            if not isinstance(model, torch.jit.ScriptModule):
                self._lasting.append(model.register_forward_pre_hook(begin, with_kwargs=True))
        for path, module in self._training.modules.items():
            if _gathers(module):
                hook = self._training.hook(self._on_gathered, path)
                self._lasting.append(module.register_forward_pre_hook(hook))
        self._watch_parameters()

    def end_step(self) -> None:
        if self._for_step:
            self._watch.note(
                uncalled=list(self._uncalled),
                dtypes=sorted(dtypes.normalise(str(dtype)) for dtype in self._dtypes),
            )
        _remove(self._for_step)
        self._watch_parameters()

    def detach(self) -> None:
        _remove(self._for_step)
        _remove(self._lasting)

    @staticmethod
    def _in_training(hook: Callable[..., None]) -> Callable[..., None]:
        def when_training(*args: Any) -> None:
            if not compiler.is_tracing() and torch.is_grad_enabled():
                hook(*args)

        compiler.exempt(when_training)
        return when_training

    def _on_forward(self, _: torch.nn.Module, args: object, kwargs: object) -> None:
        self._watch.sees_forward = True
        self._watch.begin((args, kwargs))
        self._watch_parameters()
        if self._watch.is_recording and not self._for_step:
            hook = self._training.hook
            for path, module in self._chosen.items():
                self._for_step.append(module.register_forward_hook(hook(self._on_output, path)))
            for path, module in self._uncalled.items():
                self._for_step.append(module.register_forward_pre_hook(hook(self._on_call, path)))

    def _on_call(self, path: str, *_: object) -> None:
        self._uncalled.pop(path, None)

    def _on_output(self, path: str, _: torch.nn.Module, __: object, output: object) -> None:
        tensors = tensors_in(output, (torch.Tensor,))
        tensor = next((one for one in tensors if one.is_floating_point()), None)
        if (
            tensor is None
            or tensor.is_nested
            or torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        ):
            return
        self._dtypes.add(tensor.dtype)
        if not is_in_backward():  # recomputation
            self._watch.measure(Quantity.ACTIVATION, {path: tensor})
        if self._training.patterns is not None and tensor.grad_fn is not None:
            tensor.register_hook(self._training.hook(self._on_output_gradient, path))

    def _on_output_gradient(self, path: str, gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            self._watch.measure(Quantity.ACTIVATION_GRADIENT, {path: gradient})

    def _watch_parameters(self) -> None:
        """Again and again, since a frozen or lazy parameter takes no hook."""
        if not self._is_gathered and len(self._watched) < len(self._training.parameters):
            for name, parameter in self._training.weights().items():
                self._watch_parameter(name, parameter)

    def _on_gathered(self, path: str, module: torch.nn.Module, _: object) -> None:
        """FSDP computes with whole parameters, which it puts in place just before this."""
        for name, parameter in module.named_parameters(path):
            is_whole = parameter is not self._training.parameters.get(name)
            if parameter.requires_grad and (is_whole or shards.shard_of(parameter) is None):
                self._watch_parameter(name, parameter)

    def _watch_parameter(self, name: str, parameter: torch.Tensor) -> None:
        if id(parameter) not in self._watched and parameter.is_leaf:
            self._watched[id(parameter)] = parameter
            hook = self._training.hook(self._on_gradient, name)
            self._lasting.append(parameter.register_post_accumulate_grad_hook(hook))

    def _on_gradient(self, name: str, parameter: torch.Tensor) -> None:
        self._watch.begin()
        if parameter.grad is not None:
            self._watch.measure(Quantity.LOCAL_GRADIENT, {name: parameter.grad})


def _has_weights(module: torch.nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _gathers(module: torch.nn.Module) -> bool:
    return hasattr(module, "_get_fsdp_state")


def _outside_compiled_code(modules: dict[str, torch.nn.Module]) -> dict[str, torch.nn.Module]:
    compiled = tuple(
        f"{path}." if path else ""
        for path, module in modules.items()
        if compiler.is_compiled(module) or isinstance(module, torch.jit.ScriptModule)
    )
    return {path: one for path, one in modules.items() if not f"{path}.".startswith(compiled)}


def _remove(handles: list[RemovableHandle]) -> None:
    while handles:
        handles.pop().remove()
