"""The hooks through which `probeboard run` follows a PyTorch program."""

from __future__ import annotations

import gc
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.nn import Module
from torch.optim import Optimizer

from probeboard.collector.frameworks import Adapter
from probeboard.collector.launch.capturing import Capturing
from probeboard.collector.launch.monitoring import Monitoring
from probeboard.collector.launch.observer import Hook, Observer
from probeboard.collector.launch.plan import Plan
from probeboard.collector.patches import Patches
from probeboard.collector.pytorch import compiler

_observer: Observer
_unscaled: dict[int, torch.Tensor] = {}  # the last loss that a scaler took, by its result's id


def install() -> None:
    from probeboard.collector.pytorch.optimizers import watch_steps

    global _observer
    plan, framework, patches = Plan.of_this_process(), PyTorch(), Patches()
    _observer = (Monitoring if plan.monitors else Capturing)(plan, framework)
    framework.watch_calls(not _observer.is_done)
    patches.wrap(Optimizer, "_patch_step_function", _noting_optimizers)
    patches.wrap(torch.autograd, "backward", _watching_passes)
    if plan.monitors:
        patches.wrap(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler), "scale", _scaling)
    watch_steps(lambda optimizer, _: _observer.after_step(optimizer))


def _watch_call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    if compiler.is_tracing() or compiler.is_intercepting():
        return _calls.inner(module, *args, **kwargs)
    return _observer.call(_call, module, args, kwargs)


def _call(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    return _calls.inner(module, *args, **kwargs)


def _exchange_hook(owner: Any, name: str) -> Hook:
    def exchange(*args: Any, **kwargs: Any) -> Any:
        is_seen = compiler.is_tracing() or _observer.before_exchange()
        return (hook.inner if is_seen else hook.plain)(*args, **kwargs)

    hook = Hook(owner, name, exchange)
    return hook


_calls = Hook(Module, "__call__", _watch_call)
_hooks = [_calls]
if dist.is_available():
    _hooks += [_exchange_hook(dist.ProcessGroup, name) for name in ("send", "recv")]
    _hooks.append(_exchange_hook(dist, "batch_isend_irecv"))  # torch_npu's passes the group by


def _noting_optimizers(add_hooks: Callable[[Optimizer], None]) -> Callable[[Optimizer], None]:
    """torch calls this for each optimizer that is made or unpickled."""

    def noted(optimizer: Optimizer) -> None:
        kind, plain_step = type(optimizer), type(optimizer).step
        add_hooks(optimizer)
        if kind.step is not plain_step:
            Patches().wrap(kind, "step", partial(_announcing, plain_step))
        compiler.exempt(_watch_call)
        _observer.optimizer_made(optimizer)

    return noted


def _announcing(plain_step: Callable[..., Any], hooked: Callable[..., Any]) -> Callable[..., Any]:
    """Outside torch's own hooks, so that a capture which begins here still hears of this step."""

    @wraps(hooked)
    def step(optimizer: Optimizer, *args: Any, **kwargs: Any) -> Any:
        if not (compiler.is_tracing() or compiler.is_intercepting()):
            has_closure = any(map(callable, (*args, kwargs.get("closure"))))
            _observer.before_update(optimizer, runs_model=has_closure)
        return hooked(optimizer, *args, **kwargs)

    step.__wrapped__ = plain_step  # torch takes its hooks off by this
    compiler.exempt(step)
    return step


def _watching_passes(backward: Callable[..., None]) -> Callable[..., None]:
    @wraps(backward)
    def watched(tensors: Any, grad_tensors: Any = None, *args: Any, **kwargs: Any) -> None:
        backward(tensors, grad_tensors, *args, **kwargs)
        if not (compiler.is_tracing() or compiler.is_intercepting() or _is_in_backward()):
            is_loss = isinstance(tensors, torch.Tensor) and grad_tensors is None
            loss = _unscaled.pop(id(tensors), tensors) if is_loss else None
            _observer.after_backward(loss, _is_spent)

    return watched


def _scaling(scale: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(scale)
    def scaled(scaler: Any, outputs: Any) -> Any:
        result = scale(scaler, outputs)
        if not compiler.is_tracing():
            _unscaled.clear()
            _unscaled[id(result)] = outputs
        return result

    return scaled


def _is_spent(models: Sequence[Module]) -> Callable[[], bool]:
    """Gradients are spent once they are cleared, or their weights are changed."""
    weights = (one for model in models for one in model.parameters())
    weight = next((one for one in weights if one.is_leaf and one.grad is not None), None)
    if weight is None:
        return lambda: True

    def versions() -> tuple[int, int | None]:
        return weight._version, None if weight.grad is None else weight.grad._version

    before = versions()
    return lambda: versions() != before


def _is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


class PyTorch:
    forward_method = "forward"

    def adapter(self) -> Adapter:
        from probeboard.collector import pytorch

        return pytorch.Adapter()

    def is_module(self, value: object) -> bool:
        return issubclass(type(value), Module) and "_modules" in vars(value)

    def is_harness(self, module: Module) -> bool:
        return False

    def is_model(self, module: Module) -> bool:
        if next(module.parameters(), None) is not None:
            return True
        return bool(self.children(module) and module.state_dict())  # quantized weights are packed

    def children(self, module: Module) -> Mapping[str, Module]:
        return {name: child for name, child in module._modules.items() if child is not None}

    def modules(self, model: Module) -> Iterable[Module]:
        return model.modules()

    def own_weights(self, module: Module) -> Iterable[torch.Tensor]:
        return (one for _, one in module._parameters.items() if one is not None)

    def weights_trained_by(self, optimizer: Optimizer) -> Iterable[torch.Tensor]:
        return (one for group in optimizer.param_groups for one in group["params"])

    def outermost_optimizer(self, optimizer: Any) -> Any:
        wrappers = {
            id(inner): one
            for one in gc.get_objects()
            if "Optimizer" in type(one).__name__ and not issubclass(type(one), Optimizer)
            if (own := getattr(one, "__dict__", None)) and hasattr(type(one), "step")
            for inner in (own.get("optimizer"), *own.get("chained_optimizers", ()))
        }
        while id(optimizer) in wrappers:
            optimizer = wrappers.pop(id(optimizer))
        return optimizer

    def is_real_call(self, inputs: Iterable[Any]) -> bool:
        tracers = sys.modules.get("torch.fx._symbolic_trace")
        return not (
            _is_in_backward()
            or torch.utils.data.get_worker_info() is not None
            or torch._C._is_tracing()
            or getattr(tracers, "_is_fx_tracing_flag", False)
            or any(isinstance(one, torch.fx.Proxy) or _has_no_values(one) for one in inputs)
        )

    def is_evaluating(self, module: Module) -> bool:
        return not (module.training or torch.is_grad_enabled())

    def pending_graphs(self) -> Callable[[Iterable[Any]], bool]:
        now = torch._C._autograd._get_sequence_nr()

        def holds_one(inputs: Iterable[Any]) -> bool:
            nodes: list[Any] = [one.grad_fn for one in inputs if isinstance(one, torch.Tensor)]
            return any(node is not None and node._sequence_nr() < now for node in nodes)

        return holds_one

    def integers(self, value: object) -> NDArray[Any] | None:
        if type(value) is not torch.Tensor:
            return None
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            is_dense = value.layout is torch.strided and not value.is_nested
            is_mapped = torch._C._functorch.is_functorch_wrapped_tensor(value)
            if value.dtype not in (torch.int32, torch.int64) or is_mapped or not is_dense:
                return None
            return np.array(value.tolist(), np.int64).reshape(value.shape)

    def watch_calls(self, on: bool) -> None:
        for hook in _hooks:
            hook.switch(on)

    @contextmanager
    def beneath_hooks(self) -> Iterator[None]:
        """The program's own modes are lifted too, as each pops whichever is last when it ends."""
        with ExitStack() as lifted:
            for hook in _hooks:
                lifted.enter_context(hook.lifted())
            lifted.enter_context(_modes_lifted())
            yield


def _has_no_values(value: object) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    return value.is_meta or type(value).__name__ == "FakeTensor"


@contextmanager
def _modes_lifted() -> Iterator[None]:
    dispatch, functions = torch.utils._python_dispatch, torch.overrides
    stacks: list[Any] = [
        (functions._get_current_function_mode, functions._pop_mode, functions._push_mode),
        (dispatch._get_current_dispatch_mode, dispatch._pop_mode, dispatch._push_mode),
    ]
    lifted = []
    for innermost, pop, push in stacks:
        while _is_the_programs(innermost()):
            lifted.append((push, pop()))
    try:
        yield
    finally:
        for push, mode in reversed(lifted):
            push(mode)


def _is_the_programs(mode: object) -> bool:
    """torch keeps the mode of the default device first."""
    kind = type(mode)
    return mode is not None and not kind.__module__.startswith(
        ("probeboard.", "torch.utils._device")
    )
