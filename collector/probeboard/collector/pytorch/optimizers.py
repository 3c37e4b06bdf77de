"""Tells where each training step begins and ends, through whatever wraps the optimizer.

A *step* is the outermost `step()`: a loss scaler's, DeepSpeed's, Megatron's, or the optimizer's
own. Within it, torch's optimizers make *updates*: one, or one for each group under ZeRO, or none
if a gradient overflowed.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import wraps
from types import FrameType
from typing import Any, Optional

import torch
from torch.optim import Optimizer
from torch.optim.optimizer import (
    _global_optimizer_post_hooks,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.hooks import RemovableHandle

from probeboard.collector.patches import Patches
from probeboard.collector.pytorch import compiler
from probeboard.collector.pytorch.masters import held_weights

__all__ = ["Closure", "Listener", "Step", "held_weights", "watch_beginnings", "watch_steps"]

Closure = Optional[Callable[[], Any]]

# Base classes, by the module that defines them in some release.
_WRAPPERS = (
    ("deepspeed.runtime.base_optimizer", "DeepSpeedOptimizer"),
    ("deepspeed.runtime", "DeepSpeedOptimizer"),
    ("megatron.core.optimizer.optimizer", "MegatronOptimizer"),
    ("megatron.core.optimizer.optimizer", "ChainedOptimizer"),
    ("megatron.optimizer.optimizer", "MegatronOptimizer"),
)
_GradScaler: type = getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)  # torch_npu's too


@dataclass
class Step:
    optimizer: Any  # the outermost
    scaler: Any = None  # the `GradScaler` that runs it
    is_wrapped: bool = False  # by a training stack, whose own work fills the rest of the step
    updates: int = 0
    found_inf: Any = False  # a fused optimizer skips for itself, and says so in a tensor

    @property
    def is_skipped(self) -> bool:
        """It may wait for a device."""
        is_idle = getattr(self.optimizer, "is_stub_optimizer", False)  # a rank that trains nothing
        return not (self.updates or is_idle) or bool(self.found_inf)

    @property
    def max_grad_norm(self) -> float | None:
        """What a stack clips the gradients to. It is 0 if it does not."""
        holder = vars(self.optimizer).get("config", self.optimizer)
        limit = getattr(holder, "clip_grad", None) if self.is_wrapped else None
        return None if limit is None else float(limit)

    def loss_scale(self) -> float | None:
        """Ask before the step, which may change it."""
        if self.scaler is not None:
            return self.scaler.get_scale() if self.scaler.is_enabled() else None
        optimizer = getattr(self.optimizer, "chained_optimizers", None) or [self.optimizer]
        own = vars(optimizer[0])
        if scaler := own.get("torch_autocast_gradscaler"):
            return float(scaler.get_scale())
        if scaler := own.get("grad_scaler"):
            return float(scaler.scale)
        scale = getattr(optimizer[0], "loss_scale", None) if self.is_wrapped else None
        return None if scale in (None, 1) else float(scale)


class Listener:
    """It hears of every optimizer's steps, outside compiled code, until it is detached."""

    def attach(self) -> None:
        if not _listeners:
            _install()
        _listeners.append(self)
        _patch_wrappers()

    def detach(self) -> None:
        if self in _listeners:
            _listeners.remove(self)
            if not _listeners:
                _uninstall()

    def step_began(self, step: Step) -> None:
        pass

    def before_update(self, step: Step, optimizer: Optimizer, closure: Closure) -> Closure:
        """All other pre-hooks have run. Return the closure, or one to run in its place."""
        return closure

    def after_update(self, step: Step, optimizer: Optimizer) -> None:
        pass

    def step_ended(self, step: Step) -> None:
        """Not if it raised. Listeners may be attached and detached here."""

    def step_failed(self, step: Step) -> None:
        """Of an optimizer with no wrapper, this is known only when the next step begins."""


def watch_beginnings(on_begin: Callable[[Any], None]) -> Callable[[], None]:
    """Call `on_begin(optimizer)` before each training step, in time to start a monitor of it."""

    class Beginnings(Listener):
        def step_began(self, step: Step) -> None:
            on_begin(step.optimizer)

    (listener := Beginnings()).attach()
    return listener.detach


def watch_steps(on_end: Callable[[Any, bool], None]) -> Callable[[], None]:
    """Call `on_end(optimizer, skipped)` after each training step. Return what stops that.

    A training stack may be imported later, up to when the optimizer is made.
    """

    class Ends(Listener):
        def step_ended(self, step: Step) -> None:
            on_end(step.optimizer, step.is_skipped)

    def looking_again(construct: Callable[..., None]) -> Callable[..., None]:
        @wraps(construct)
        def constructed(*args: Any, **kwargs: Any) -> None:
            construct(*args, **kwargs)
            if _listeners:
                _patch_wrappers()

        return constructed

    undo, listener, patches = ExitStack(), Ends(), Patches()
    undo.callback(listener.detach)
    undo.callback(patches.restore)
    listener.attach()
    patches.wrap(Optimizer, "__init__", looking_again)
    return undo.close


class _Thread(threading.local):
    step: Step | None = None
    is_bare = False  # the step is the update
    update: FrameType | None = None  # torch's frame that runs the hooks, which is known to end
    last_hook: RemovableHandle | None = None


_listeners: list[Listener] = []
_thread = _Thread()
_installed = ExitStack()
_patches = Patches()
_patched: set[type] = set()


def _install() -> None:
    compiler.exempt(_on_update, _after_pre_hooks, _on_updated, _is_compiled)
    _installed.enter_context(register_optimizer_step_pre_hook(_on_update))
    _installed.enter_context(register_optimizer_step_post_hook(_on_updated))


def _uninstall() -> None:
    _installed.close()
    _patches.restore()
    _patched.clear()
    _forget_update()
    _thread.step = None


def _patch_wrappers() -> None:
    bases = [getattr(sys.modules.get(module), name, None) for module, name in _WRAPPERS]
    for base in filter(None, (_GradScaler, *bases)):
        if base not in _patched:
            _patches.wrap(base, "__init_subclass__", _patching_subclasses(base))
            _patch(base)


def _patching_subclasses(base: type[Any]) -> Callable[[Any], Any]:
    """DeepSpeed imports a ZeRO stage only when it is configured."""

    def declared(subclass: type[Any], /, **options: Any) -> None:
        super(base, subclass).__init_subclass__(**options)
        _patch(subclass)

    return lambda _: classmethod(declared)


def _patch(owner: type[Any]) -> None:
    if owner not in _patched:
        _patched.add(owner)
        for name in vars(owner).keys() & {"step", "step_with_ready_grads"}:
            _patches.wrap(owner, name, _as_step)
        for subclass in owner.__subclasses__():
            _patch(subclass)


def _as_step(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def stepped(owner: Any, *args: Any, **kwargs: Any) -> Any:
        if _is_compiled() or not _listeners or _is_within_step():
            return method(owner, *args, **kwargs)
        if isinstance(owner, _GradScaler):
            _begin(Step(args[0] if args else kwargs.get("optimizer"), owner), is_bare=False)
        else:
            _begin(Step(owner, is_wrapped=True), is_bare=False)
        try:
            result = method(owner, *args, **kwargs)
        except BaseException:
            _end(has_failed=True)
            raise
        _end()
        return result

    compiler.exempt(stepped)
    return stepped


def _on_update(optimizer: Optimizer, *_: object) -> None:
    if _is_compiled() or _is_within_update():  # as when a subclass calls its base's step
        return
    if not _is_within_step():
        _patch_wrappers()
        _begin(Step(optimizer), is_bare=True)
    _forget_update()
    _thread.update = sys._getframe(1)
    # torch runs global hooks first, so the script's own could still change the gradients.
    _thread.last_hook = optimizer.register_step_pre_hook(_after_pre_hooks)
    # Only the last of the hooks that torch is running may be removed, or have others added.
    for key, hook in list(_global_optimizer_post_hooks.items()):
        if hook is _on_updated:
            _global_optimizer_post_hooks.move_to_end(key)  # type: ignore[attr-defined]


def _after_pre_hooks(optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if _is_compiled() or _thread.step is None or sys._getframe(1) is not _thread.update:
        return None
    given = kwargs.get("closure", args[1] if len(args) > 1 else None)
    closure = given = given if callable(given) else None
    for listener in _listeners.copy():
        closure = listener.before_update(_thread.step, optimizer, closure)
    if closure is given:
        return None
    if "closure" in kwargs:
        return args, {**kwargs, "closure": closure}
    return (args[0], closure, *args[2:]), kwargs


def _on_updated(optimizer: Optimizer, *_: object) -> None:
    if _is_compiled() or (step := _thread.step) is None or sys._getframe(1) is not _thread.update:
        return
    _forget_update()
    step.updates += 1
    step.found_inf = getattr(optimizer, "found_inf", False)
    for listener in _listeners.copy():
        listener.after_update(step, optimizer)
    if _thread.is_bare:
        _end()


def _begin(step: Step, *, is_bare: bool) -> None:
    _thread.step, _thread.is_bare = step, is_bare
    for listener in _listeners:  # with any that are attached on the way
        listener.step_began(step)


def _end(*, has_failed: bool = False) -> None:
    step, _thread.step = _thread.step, None
    _forget_update()
    if step is not None:
        for listener in _listeners.copy():
            (listener.step_failed if has_failed else listener.step_ended)(step)


def _forget_update() -> None:
    if _thread.last_hook is not None:
        _thread.last_hook.remove()
    _thread.update = _thread.last_hook = None


def _is_within_step() -> bool:
    if _thread.step is not None and _thread.is_bare and not _is_within_update():
        _end(has_failed=True)  # no hook runs when an optimizer raises
    return _thread.step is not None


def _is_within_update() -> bool:
    return _thread.update is not None and _thread.update in _callers()


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        yield frame
        frame = frame.f_back


def _is_compiled() -> bool:
    return bool(compiler.is_tracing() or compiler.is_intercepting())
