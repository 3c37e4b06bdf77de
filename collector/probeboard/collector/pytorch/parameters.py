"""Records each parameter's gradient, and what an optimizer's step does with it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch.optim import optimizer as optimizers
from torch.utils.hooks import RemovableHandle

from probeboard.collector.pytorch import compiler
from probeboard.collector.pytorch.backward import Backward
from probeboard.collector.pytorch.context import Context
from probeboard.collector.pytorch.shards import Held, flat_views, held_in
from probeboard.collector.recording import calls
from probeboard.collector.recording.calls import INPUT, OUTPUT, PARAMETER, Call

# They choose an implementation, or hold names, and differ between runs that should agree.
_NOT_SETTINGS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")
_HOLDERS = (torch.nn.ParameterList, torch.nn.ParameterDict)


def state_of(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """A module's parameters and buffers, with those of children whose calls cannot be seen."""
    for held in (module._parameters, module._buffers):
        for name, tensor in held.items():
            if tensor is not None and not torch.nn.parameter.is_lazy(tensor):
                yield name, tensor
    yield from flat_views(module)
    is_opaque = compiler.is_compiled(module) or isinstance(
        module, (torch.nn.MultiheadAttention, torch.jit.ScriptModule)
    )
    for prefix, child in module._modules.items():
        if child is not None and (is_opaque or isinstance(child, _HOLDERS)):
            yield from child.named_parameters(prefix)
            yield from child.named_buffers(prefix)


class Gradients:
    """What one backward pass computes for each parameter, before it is added to `.grad`."""

    def __init__(self, context: Context, backward: Backward) -> None:
        self._context = context
        self._recorder = context.recorder
        self._backward = backward
        self._handles: list[RemovableHandle] = []
        self._watched: dict[tuple[str, int], torch.Tensor] = {}
        self._names: dict[str, set[str]] = defaultdict(set)  # by module
        self._open: dict[str, tuple[Call, set[str]]] = {}
        self._slots: list[tuple[torch.Tensor, int]] = []

    def watch(self, path: str, module: torch.nn.Module) -> None:
        """Call it again as the module runs, since FSDP swaps its parameters."""
        for name, parameter in module._parameters.items():
            if parameter is None or (path, id(parameter)) in self._watched:
                continue
            if parameter.requires_grad and not torch.nn.parameter.is_lazy(parameter):
                self._watched[path, id(parameter)] = parameter
                self._names[path].add(name)
                hook = self._context.hook(self._on_gradient, path, module, name, id(parameter))
                self._handles.append(parameter.register_hook(hook))

    def finish_pass(self) -> None:
        for path in list(self._open):
            self._close(path)
        for parameter, slot in self._slots:
            if parameter.is_leaf and parameter.grad is not None:
                self._recorder.credit(parameter.grad, slot)
        self._slots = []

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _on_gradient(
        self, path: str, module: torch.nn.Module, name: str, key: int, gradient: torch.Tensor
    ) -> None:
        if path in self._open and name in self._open[path][1]:
            self._close(path)
        if path not in self._open:
            call = self._backward.gradients_call(path, type(module).__name__)
            self._open[path] = self._recorder.begin(call), set()
        call, arrived = self._open[path]
        earlier = self._recorder.last_slot
        self._recorder.add(call, OUTPUT, [(name, gradient)])
        if self._recorder.last_slot != earlier:
            self._slots.append((self._watched[path, key], self._recorder.last_slot))
        arrived.add(name)
        if arrived == self._names[path]:
            self._close(path)

    def _close(self, path: str) -> None:
        self._recorder.end(self._open.pop(path)[0])


class Updates:
    """One call for each parameter that any optimizer steps."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder
        self._handles: list[RemovableHandle] = []
        self._depth = 0
        self._open: list[tuple[Call, str, Held]] = []

    def attach(self) -> None:
        self._handles += [
            optimizers.register_optimizer_step_pre_hook(self._context.hook(self._before)),
            optimizers.register_optimizer_step_post_hook(self._context.hook(self._after)),
        ]

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _before(self, optimizer: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if self._context.thread.is_updating:  # a subclass or a wrapper calls another step
            self._depth += 1
            return
        self._depth, self._open = 0, []
        self._context.thread.is_updating = True
        if calls.OPTIMIZER not in self._recorder.options.phases:
            return
        owners = self._owners()
        for number, group in enumerate(optimizer.param_groups):
            settings = [item for item in group.items() if item[0] not in _NOT_SETTINGS]
            for position, parameter in enumerate(group["params"]):
                owner = owners.get(id(parameter), (None, f"group{number}.{position}"))
                for held in held_in(parameter):
                    self._begin(optimizer, held, *self._owner_of(held, owner))
                    if not _has_closure(args, kwargs):
                        self._add_gradient(*self._open[-1])
                    state = _state_of(optimizer, held)
                    self._recorder.add(self._open[-1][0], INPUT, [*settings, *state])

    def _begin(self, optimizer: object, held: Held, path: str | None, name: str) -> None:
        call = Call(calls.UPDATE, type(optimizer).__name__)
        self._context.situate(call)
        call.module, call.subject = path, f"{path}.{name}" if path else name
        self._recorder.add(self._recorder.begin(call), PARAMETER, [(name, held.weight)])
        self._open.append((call, name, held))

    def _owner_of(self, held: Held, of_buffer: tuple[str | None, str]) -> tuple[str | None, str]:
        if held.owner is None or id(held.owner[0]) not in self._context.modules:
            return of_buffer
        return self._context.modules[id(held.owner[0])][0], held.owner[1]

    def _after(self, _: torch.optim.Optimizer, args: Any, kwargs: Any) -> None:
        if self._depth:
            self._depth -= 1
            return
        self._context.thread.is_updating = False
        for call, name, held in self._open:
            if _has_closure(args, kwargs):  # there was no gradient until the step ran it
                self._add_gradient(call, name, held)
            self._recorder.add(call, OUTPUT, [(name, held.weight)])
            self._recorder.end(call)
        self._open = []

    def _add_gradient(self, call: Call, name: str, held: Held) -> None:
        self._recorder.add(call, INPUT, [(f"{name}.grad", held.gradient)])

    def _owners(self) -> dict[int, tuple[str | None, str]]:
        owners: dict[int, tuple[str | None, str]] = {}
        for path, module in self._context.modules.values():
            for name, parameter in module._parameters.items():
                owners.setdefault(id(parameter), (path, name))
                if (master := getattr(parameter, "main_param", None)) is not None:  # Megatron's
                    owners.setdefault(id(master), (path, name))
        return owners


def _state_of(optimizer: torch.optim.Optimizer, held: Held) -> list[tuple[str, object]]:
    """What the optimizer keeps for a weight from earlier steps, such as Adam's moments."""
    state = optimizer.state.get(held.parameter, {})
    kept = [
        (f"state.{name}", value[held.elements] if held.elements and value.ndim else value)
        for name, value in state.items()
        if isinstance(value, torch.Tensor)
    ]
    return [("state", "kept" if state else "empty"), *kept]


def _has_closure(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return any(map(callable, (*args[1:], kwargs.get("closure"))))
