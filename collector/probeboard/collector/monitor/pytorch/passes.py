"""Hooks on the forward and backward passes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle

from probeboard.collector.monitor.pytorch.training import Training
from probeboard.collector.monitor.training import chosen_modules, tensors_in
from probeboard.collector.monitor.watch import Watch
from probeboard.collector.pytorch import compiler, shards
from probeboard.collector.pytorch.context import is_in_backward
from probeboard.collector.pytorch.parameters import has_main_grad
from probeboard.core import dtypes
from probeboard.core.history import Quantity

_ENGINE = torch.autograd.Variable._execution_engine
_is_transformed = torch._C._functorch.is_functorch_wrapped_tensor


class Passes:
    """Modules are hooked only within a recorded step, as a hook turns inference fast paths off."""

    def __init__(self, training: Training, watch: Watch) -> None:
        self._training = training
        self._watch = watch
        modules = _outside_compiled_code(training.modules)
        self._uncalled = {path: one for path, one in modules.items() if path and _has_weights(one)}
        chosen = chosen_modules(modules, training.patterns, self._uncalled)
        self._output_hooks = [
            (module, training.hook(self._on_output, path)) for path, module in chosen.items()
        ]
        self._lasting: list[RemovableHandle] = []
        self._for_step: list[RemovableHandle] = []
        self._watched: dict[int, torch.Tensor] = {}  # held, so that no id is used again
        self._arrived: dict[str, torch.Tensor] = {}  # in this backward pass, in order
        self._awaited_task = -1
        self._dtypes: set[torch.dtype] = set()
        self._is_gathered = any(map(_gathers, training.modules.values()))

    def attach(self) -> None:
        begin = self._in_training(self._training.hook(self._on_forward))
        for model in (one for root in self._training.models for one in _entries(root)):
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
            self._for_step += [one.register_forward_hook(hook) for one, hook in self._output_hooks]
            for path, module in self._uncalled.items():
                hook = self._training.hook(self._on_call, path)
                self._for_step.append(module.register_forward_pre_hook(hook))

    def _on_call(self, path: str, *_: object) -> None:
        self._uncalled.pop(path, None)

    def _on_output(self, path: str, _: torch.nn.Module, __: object, output: object) -> None:
        tensor = _first_float(output)
        if tensor is None or tensor.is_nested or _is_transformed(tensor):
            return
        self._dtypes.add(tensor.dtype)
        if not is_in_backward():  # recomputation
            self._watch.measure(Quantity.ACTIVATION, path, tensor)
        if self._training.patterns is not None and tensor.grad_fn is not None:
            tensor.register_hook(self._training.hook(self._on_output_gradient, path))

    def _on_output_gradient(self, path: str, gradient: torch.Tensor | None) -> None:
        if gradient is not None:
            self._watch.measure(Quantity.ACTIVATION_GRADIENT, path, gradient)

    def _watch_parameters(self) -> None:
        """Again and again, since a frozen or lazy parameter takes no hook."""
        if not self._is_gathered and len(self._watched) < len(self._training.parameters):
            for name, parameter in self._training.trainable().items():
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
            measure_now = self._training.hook(self._on_gradient, name)
            hook = partial(self._on_accumulated, name, measure_now)
            self._lasting.append(handle := parameter.register_post_accumulate_grad_hook(hook))
            handle.hooks_dict_ref().move_to_end(handle.id, last=False)  # ZeRO's takes it away

    def _on_gradient(self, name: str, parameter: torch.Tensor) -> None:
        self._watch.begin()
        if self._watch.is_recording and (gradient := _accumulated(parameter)) is not None:
            self._watch.measure(Quantity.LOCAL_GRADIENT, name, gradient)

    def _on_accumulated(
        self, name: str, measure_now: Callable[..., None], parameter: torch.Tensor
    ) -> None:
        """With no reduction to come first, one batch at the end of the pass costs half as much."""
        is_moved = self._is_gathered or self._training.has_masters or has_main_grad(parameter)
        if compiler.is_tracing() or is_moved or not self._watch.is_alone:
            measure_now(parameter)
            return
        if (task := torch._C._current_graph_task_id()) != self._awaited_task:
            self._awaited_task = task
            _ENGINE.queue_callback(self._training.hook(self._on_pass_end))
        self._arrived[name] = parameter

    def _on_pass_end(self) -> None:
        arrived, self._arrived = self._arrived, {}
        self._watch.begin()
        gradients = {name: one.grad for name, one in arrived.items() if one.grad is not None}
        self._watch.measure_all(Quantity.LOCAL_GRADIENT, gradients)


def _accumulated(parameter: Any) -> torch.Tensor | None:
    """Megatron is yet to add `grad` to `main_grad`, unless a fused kernel has done that."""
    gradient: torch.Tensor | None = parameter.grad
    if not has_main_grad(parameter):
        return gradient
    is_dummy = getattr(parameter, "grad_added_to_main_grad", False)
    is_dummy = is_dummy and not getattr(parameter, "zero_out_wgrad", False)
    total: torch.Tensor = parameter.main_grad
    return total if gradient is None or is_dummy else total + gradient


def _first_float(output: object) -> torch.Tensor | None:
    tensors = (output,) if type(output) is torch.Tensor else tensors_in(output, (torch.Tensor,))
    return next(filter(torch.is_floating_point, tensors), None)


def _entries(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """Where a forward pass may begin. Lightning calls `training_step`, and not the module."""
    has_forward = inspect.getattr_static(model, "forward") is not torch.nn.Module.forward
    if has_forward:
        yield model
    if hasattr(type(model), "training_step") or not has_forward:
        for child in filter(_has_weights, model.children()):
            if not isinstance(child, torch.nn.TransformerEncoderLayer):  # it has a fast path
                yield from _entries(child)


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
