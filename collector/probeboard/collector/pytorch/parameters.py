"""Records each parameter's gradient, and what an optimizer's step does with it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.optim import Optimizer
from torch.utils.hooks import RemovableHandle

from probeboard.collector.pytorch import compiler
from probeboard.collector.pytorch.backward import Backward
from probeboard.collector.pytorch.context import Context
from probeboard.collector.pytorch.masters import Held, held_in, held_weights
from probeboard.collector.pytorch.optimizers import Closure, Listener, Step
from probeboard.collector.pytorch.shards import flat_views
from probeboard.collector.recording import calls
from probeboard.collector.recording.calls import INPUT, OUTPUT, PARAMETER, Call
from probeboard.collector.recording.recorder import Leaves
from probeboard.core.training_stacks import CLIPPING_KEY

# They choose an implementation, or hold names, and differ between runs that should agree.
_NOT_SETTINGS = ("params", "param_names", "foreach", "fused", "capturable", "differentiable")
_HOLDERS = (torch.nn.ParameterList, torch.nn.ParameterDict)


def state_of(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """A module's parameters and buffers, with those of children whose calls cannot be seen.

    An empty parameter only stands in for a weight that a stack has repacked or not gathered.
    """
    for name, tensor in _attached_to(module):
        if tensor is None or torch.nn.parameter.is_lazy(tensor):
            continue
        if not isinstance(tensor, torch.nn.Parameter) or tensor.numel():
            yield name, tensor


def has_gathering_hooks(module: torch.nn.Module) -> bool:
    """Whether its weights may be stale or absent until its pre-hooks have run.

    torch's own, such as `weight_norm`'s, compute from the weights, which must be known by then.
    """
    hooks = module._forward_pre_hooks.values()
    sources = [getattr(hook, "__module__", None) or "" for hook in hooks]
    return bool(sources) and not (
        compiler.is_compiled(module) or any(source.startswith("torch.nn.") for source in sources)
    )


def has_main_grad(tensor: torch.Tensor) -> bool:
    """Megatron's kernels may add to it, and hand autograd uninitialised memory instead."""
    return getattr(tensor, "main_grad", None) is not None


def _attached_to(module: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor | None]]:
    yield from module._parameters.items()
    yield from module._buffers.items()
    yield from flat_views(module)
    is_opaque = compiler.is_compiled(module) or isinstance(
        module, (torch.nn.MultiheadAttention, torch.jit.ScriptModule)
    )
    for prefix, child in module._modules.items():
        if child is not None and (is_opaque or isinstance(child, _HOLDERS)):
            yield from child.named_parameters(prefix)
            yield from child.named_buffers(prefix)


class _Gradient(NamedTuple):
    module: torch.nn.Module
    name: str
    weight: torch.Tensor
    gradient: torch.Tensor | None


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
        self._returned: set[int] = set()  # the ids of weights that their modules hand out
        self._early: dict[str, list[_Gradient]] = defaultdict(list)  # theirs, by module
        self._main_grads: dict[int, torch.Tensor] = {}  # by a weight's id: as this pass found it
        self._computed: tuple[int, torch.Tensor | None] | None = None  # the last, for a tied weight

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

    def watch_results(self, taken: Leaves, outputs: Leaves) -> None:
        """`taken` holds a module's inputs and its weights."""
        self._returned.update(id(one) for _, one in outputs if isinstance(one, torch.nn.Parameter))
        # A `main_grad` is copied only for as long as the module's backward may write to it.
        weights = [one for _, one in taken if one.ndim > 1 and has_main_grad(one)]
        hook = self._context.hook(self._copy_main_grads, weights)
        for _, output in outputs if weights else ():
            if output.grad_fn is not None:
                self._handles.append(output.grad_fn.register_prehook(hook))

    def finish_pass(self) -> None:
        self._main_grads.clear()
        self._computed = None
        for path in list(self._early):
            self._add_early(path)
        for path in list(self._open):
            self._close(path)
        for parameter, slot in self._slots:
            if parameter.is_leaf and parameter.grad is not None:
                self._recorder.credit(parameter.grad, slot)
        self._slots = []

    def detach(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _copy_main_grads(self, weights: list[Any], _: object) -> None:
        self._computed = None
        for weight in weights:
            if id(weight) not in self._main_grads:
                self._main_grads[id(weight)] = weight.main_grad.clone()

    def _with_fused_share(self, weight: Any, given: torch.Tensor | None) -> torch.Tensor | None:
        """What this pass adds to `main_grad`, by the rule of Megatron's own hook."""
        if self._computed is not None and self._computed[0] == id(weight):
            return self._computed[1]
        before = self._main_grads.pop(id(weight), None)
        if given is not None and not getattr(weight, "grad_added_to_main_grad", False):
            return given
        added = None if before is None else weight.main_grad - before
        if added is not None and given is not None and getattr(weight, "zero_out_wgrad", False):
            added += given  # from the other user of a tied weight
        self._computed = id(weight), added
        return added

    def _on_gradient(
        self,
        path: str,
        module: torch.nn.Module,
        name: str,
        key: int,
        gradient: torch.Tensor | None,
    ) -> None:
        if has_main_grad(weight := self._watched[path, key]):
            gradient = self._with_fused_share(weight, gradient)
        if key in self._returned and gradient is not None and path not in self._open:
            # As a bias that the caller adds. The module's backward, its parent, is yet to begin.
            self._early[path].append(_Gradient(module, name, weight, gradient.clone()))
        else:
            self._add_early(path)
            self._add(path, _Gradient(module, name, weight, gradient))

    def _add_early(self, path: str) -> None:
        for early in self._early.pop(path, ()):
            self._add(path, early)

    def _add(self, path: str, found: _Gradient) -> None:
        module, name, weight, gradient = found
        if path in self._open and name in self._open[path][1]:
            self._close(path)
        if path not in self._open:
            call = self._backward.gradients_call(path, type(module).__name__)
            self._open[path] = self._recorder.begin(call), set()
        call, arrived = self._open[path]
        earlier = self._recorder.last_slot
        self._recorder.add(call, OUTPUT, [(name, gradient)])
        if self._recorder.last_slot != earlier:
            self._slots.append((weight, self._recorder.last_slot))
        arrived.add(name)
        if arrived == self._names[path]:
            self._close(path)

    def _close(self, path: str) -> None:
        self._recorder.end(self._open.pop(path)[0])


class Updates(Listener):
    """One call for each weight that any optimizer steps, or for this rank's part of it."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder
        self._is_wanted = calls.OPTIMIZER in self._recorder.options.phases
        self._held: dict[int, list[Held]] = {}  # by the id of their master
        self._owners: dict[int, tuple[str | None, str]] = {}  # by the id of a parameter
        self._open: list[tuple[Call, str, Held]] = []
        self._had_closure = False

    def step_began(self, step: Step) -> None:
        self._context.thread.is_updating = step.is_wrapped
        if self._is_wanted:
            self._context.observe(self._find_weights, step)

    def before_update(self, step: Step, optimizer: Optimizer, closure: Closure) -> Closure:
        thread = self._context.thread
        thread.is_updating, self._had_closure = True, closure is not None
        if self._is_wanted:
            self._context.observe(self._begin_all, step, optimizer)
        if closure is None:
            return None

        def recorded() -> Any:
            thread.is_updating = False
            loss = closure()
            thread.is_updating = True
            return loss

        return recorded

    def after_update(self, step: Step, optimizer: Optimizer) -> None:
        self._context.thread.is_updating = step.is_wrapped
        self._context.observe(self._end_all)

    def step_ended(self, step: Step) -> None:
        self._context.thread.is_updating = False

    step_failed = step_ended

    def _find_weights(self, step: Step) -> None:
        self._held, self._owners = defaultdict(list), {}
        for held in held_weights(step.optimizer) if step.is_wrapped else ():
            self._held[id(held.master)].append(held)
        for path, module in self._context.modules.values():
            for name, parameter in module._parameters.items():
                self._owners.setdefault(id(parameter), (path, name))

    def _begin_all(self, step: Step, optimizer: Optimizer) -> None:
        self._open = []
        for number, group in enumerate(optimizer.param_groups):
            settings = [item for item in group.items() if item[0] not in _NOT_SETTINGS]
            settings.sort(key=lambda item: item[0] not in optimizer.defaults)  # a scheduler's last
            settings += [] if (limit := step.max_grad_norm) is None else [(CLIPPING_KEY, limit)]
            for position, master in enumerate(group["params"]):
                for held in self._held.get(id(master)) or held_in(master, number):
                    if not held.is_empty:
                        owner = self._owner_of(held) or (None, f"group{held.group}.{position}")
                        self._begin(optimizer, held, settings, *owner)

    def _owner_of(self, held: Held) -> tuple[str | None, str] | None:
        if held.owner is None or id(held.owner[0]) not in self._context.modules:
            return self._owners.get(id(held.parameter))
        return self._context.modules[id(held.owner[0])][0], held.owner[1]

    def _begin(
        self, optimizer: Optimizer, held: Held, settings: list[Any], path: str | None, name: str
    ) -> None:
        call, add = Call(calls.UPDATE, type(optimizer).__name__), self._recorder.add
        self._context.situate(call)
        call.module, call.subject = path, f"{path}.{name}" if path else name
        add(self._recorder.begin(call), PARAMETER, [(name, held.placed(held.weight))])
        self._open.append((call, name, held))
        if not self._had_closure:
            self._add_gradient(call, name, held)
        add(call, INPUT, settings)
        add(call, INPUT, [("state", "kept" if optimizer.state.get(held.master) else "empty")])
        state = held.state(optimizer).items()
        add(call, INPUT, [(f"state.{key}", held.placed(value)) for key, value in state])

    def _end_all(self) -> None:
        ended, self._open = self._open, []
        for call, name, held in ended:
            if self._had_closure:  # there was no gradient until the step ran it
                self._add_gradient(call, name, held)
            self._recorder.add(call, OUTPUT, [(name, held.placed(held.weight))])
            self._recorder.end(call)

    def _add_gradient(self, call: Call, name: str, held: Held) -> None:
        self._recorder.add(call, INPUT, [(f"{name}.grad", held.placed(held.gradient))])
