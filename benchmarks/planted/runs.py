"""A training run: an architecture at some precision, perhaps with changes planted in it."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import torch

from benchmarks.planted.architectures import ARCHITECTURES
from benchmarks.planted.faults import Fault, Place

_STORAGE = {"bf16": torch.bfloat16, "fp16": torch.float16}
_AUTOCAST = {"autocast": torch.bfloat16, "scaled": torch.float16}  # the latter scales its loss
_OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "sgd": partial(torch.optim.SGD, lr=0.02, momentum=0.9),
    "adamw": partial(torch.optim.AdamW, lr=1e-3),
}


class Change(NamedTuple):
    label: str
    module: str
    plant: Fault
    phase: str = "forward"  # in which results first go wrong
    step: int = 0  # at which it is planted


@dataclass(frozen=True)
class Run:
    architecture: str
    precision: str = "fp32"
    seed: int = 0
    optimizer: str | None = None
    steps: tuple[int, ...] = (0,)  # those that are recorded
    rewrite: Change | None = None  # harmless
    fault: Change | None = None

    @property
    def name(self) -> str:
        changes = [change.label for change in (self.rewrite, self.fault) if change] or ["clean"]
        training = [self.optimizer, "_".join(map(str, self.steps))] if self.optimizer else []
        return "-".join([self.architecture, *changes, *training, self.precision, str(self.seed)])

    @property
    def golden(self) -> "Run":
        return replace(self, precision="fp32", rewrite=None, fault=None)

    def is_answered_by(self, module: str | None) -> bool:
        """Whether `module` is the faulty one, or inside it."""
        assert self.fault
        return module is not None and f"{module}.".startswith(f"{self.fault.module}.")


class Training:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.model, self._loss = ARCHITECTURES[run.architecture](run.seed)
        for name, tensor in [*self.model.named_parameters(), *self.model.named_buffers()]:
            if tensor.is_floating_point() and "inv_freq" not in name:  # as from_pretrained does
                tensor.data = tensor.data.to(_STORAGE.get(run.precision, torch.float32))
        self.optimizer = run.optimizer and _OPTIMIZERS[run.optimizer](self.model.parameters())
        self._scaler = torch.amp.GradScaler("cpu", 1024.0, enabled=run.precision == "scaled")
        self._plant(0)

    def train(self, around_step: Callable[[], AbstractContextManager[Any]] = nullcontext) -> None:
        narrow = _AUTOCAST.get(self.run.precision)
        for step in range(self.run.steps[-1] + 1):
            if step:
                self._plant(step)
            torch.manual_seed(step)
            self.model.zero_grad()
            with around_step():
                with torch.autocast("cpu", narrow, enabled=narrow is not None):
                    loss = self._loss(step)
                self._scaler.scale(loss).backward()
                if self.optimizer:
                    self._scaler.step(self.optimizer)
            if self.optimizer:
                self._scaler.update()

    def _plant(self, step: int) -> None:
        for change in (self.run.rewrite, self.run.fault):
            if change and change.step == step:
                module = self.model.get_submodule(change.module)
                change.plant(Place(module, self.model, self.optimizer))
