"""Follows the optimizer's steps, and those that a loss scaler leaves out."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.optim import Optimizer

from probeboard.collector.monitor.pytorch.training import Training
from probeboard.collector.monitor.watch import Watch
from probeboard.collector.pytorch.optimizers import Closure, Listener, Step


class Steps(Listener):
    def __init__(self, training: Training, watch: Watch, on_end: Callable[[], None]) -> None:
        self._training = training
        self._watch = watch
        self._on_end = on_end
        self._step: Step | None = None  # if the one that is running is ours
        self._awaits_gradients = False

    def step_began(self, step: Step) -> None:
        self._training.observe(self._begin, step)

    def before_update(self, step: Step, optimizer: Optimizer, closure: Closure) -> Closure:
        if step is not self._step:
            return closure
        self._awaits_gradients = True
        if closure is None:
            self._training.observe(self._read_gradients, optimizer)
            return None

        def watched() -> Any:
            """There are no gradients until it has run."""
            loss = closure()
            self._training.observe(self._read_gradients, optimizer)
            return loss

        return watched

    def step_ended(self, step: Step) -> None:
        if step is self._step:
            self._step = None
            self._training.observe(self._end, step)

    def _begin(self, step: Step) -> None:
        if not self._training.is_stepped_by(step.optimizer):
            return
        self._step = step
        if step.is_wrapped and self._training.look_through(step.optimizer):
            self._watch.note(parameters=self._training.traits())
        if step.is_wrapped or step.scaler is not None:
            self._watch.begin()
            if self._watch.is_recording and (scale := step.loss_scale()) is not None:
                self._watch.set_loss_scale(scale)
        if step.is_wrapped:  # ZeRO hides all groups but one while it updates
            self._watch.before_update({})

    def _read_gradients(self, optimizer: Optimizer) -> None:
        if self._awaits_gradients:
            self._awaits_gradients = False
            scale = getattr(optimizer, "grad_scale", None)  # a fused step unscales for itself
            scale = float(scale) if scale is not None and self._watch.is_recording else 1.0
            self._watch.before_update(self._training.gradients(optimizer), scale=scale)

    def _end(self, step: Step) -> None:
        if not step.updates:
            self._watch.before_update(self._training.gradients())
        self._on_end()
        skipped = step.is_skipped if self._watch.is_recording else not step.updates
        self._watch.after_update(skipped=skipped)
