"""Hooks on the optimizer's step, and on the loss scaler that may leave it out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import wraps
from typing import Any

import torch

from probeboard.collector.monitor.pytorch.training import Training
from probeboard.collector.monitor.watch import Watch
from probeboard.collector.patches import Patches


class Steps:
    def __init__(self, training: Training, watch: Watch, on_end: Callable[[], None]) -> None:
        self._training = training
        self._watch = watch
        self._on_end = on_end
        self._undo = ExitStack()
        self._is_updating = False  # a subclass's step calls its base's, and both run the hooks
        self._is_scaling = False

    def attach(self) -> None:
        optimizer, hook, patches = self._training.optimizer, self._training.hook, Patches()
        self._undo.enter_context(optimizer.register_step_pre_hook(self._on_step))
        self._undo.enter_context(optimizer.register_step_post_hook(hook(self._after)))
        self._undo.callback(patches.restore)
        for scaler in _with_subclasses(getattr(torch.amp, "GradScaler", torch.cuda.amp.GradScaler)):
            if "step" in vars(scaler):
                patches.wrap(scaler, "step", self._watching_scaler)

    def detach(self) -> None:
        self._undo.close()
        self._is_scaling = True  # another monitor's patch may put ours back

    def _on_step(self, _: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A step that is given a closure has no gradients until it has run it."""
        before = self._training.hook(self._before)
        closure = kwargs.get("closure", args[1] if len(args) == 2 else None)
        if not callable(closure):
            return before()

        def watched() -> Any:
            loss = closure()
            before()
            return loss

        return (args, {**kwargs, "closure": watched}) if kwargs else ((args[0], watched), kwargs)

    def _before(self) -> None:
        if not self._is_updating:
            self._is_updating = True
            # A fused step unscales for itself.
            scale = getattr(self._training.optimizer, "grad_scale", None)
            scale = float(scale) if scale is not None and self._watch.is_recording else 1.0
            self._watch.before_update(self._training.gradients(), scale=scale)

    def _after(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        if self._is_updating:
            self._is_updating = False
            self._on_end()
            skipped = self._watch.is_recording and bool(getattr(optimizer, "found_inf", False))
            self._watch.after_update(skipped=skipped)

    def _watching_scaler(self, step: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(step)
        def watched(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
            ours = self._training.optimizer
            if self._is_scaling or ours not in (optimizer, getattr(optimizer, "optimizer", None)):
                return step(scaler, optimizer, *args, **kwargs)
            number, self._is_scaling = self._watch.step, True
            try:
                self._training.observe(self._on_scaling, scaler)
                result = step(scaler, optimizer, *args, **kwargs)
            finally:
                self._is_scaling = False
            if self._watch.step == number:
                self._training.observe(self._on_skip)
            return result

        return watched

    def _on_scaling(self, scaler: Any) -> None:
        self._watch.begin()
        if self._watch.is_recording and scaler.is_enabled():
            self._watch.set_loss_scale(scaler.get_scale())

    def _on_skip(self) -> None:
        self._watch.before_update(self._training.gradients())
        self._on_end()
        self._watch.after_update(skipped=True)


def _with_subclasses(base: type[Any]) -> Iterator[type]:
    yield base
    for subclass in base.__subclasses__():
        yield from _with_subclasses(subclass)
