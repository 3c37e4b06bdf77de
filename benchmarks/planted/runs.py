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
_MAX_NORM = 0.5  # every model's first gradients are larger


class Change(NamedTuple):
    label: str
    module: str
    plant: Fault
    phase: str = "forward"  # in which results first go wrong
    step: int = 0  # at which it is planted

    def holds(self, module: str | None) -> bool:
        return module is not None and f"{module}.".startswith(f"{self.module}.")


@dataclass(frozen=True)
class Run:
    architecture: str
    precision: str = "fp32"
    seed: int = 0
    optimizer: str | None = None
    steps: tuple[int, ...] = (0,)  # those that are recorded
    rewrite: Change | None = None  # harmless
    fault: Change | None = None
    second_fault: Change | None = None
    golden_precision: str = "fp32"
    clips: bool = False
    first_step: int = 0  # as after both runs have loaded one checkpoint
    evaluates: bool = False  # with no backward pass

    @property
    def faults(self) -> list[Change]:
        return [change for change in (self.fault, self.second_fault) if change]

    @property
    def name(self) -> str:
        changes = [change.label for change in (self.rewrite, *self.faults) if change] or ["clean"]
        training = [self.optimizer, "_".join(map(str, self.steps))] if self.optimizer else []
        training += ["clipped"] * self.clips + ["evaluated"] * self.evaluates
        training += [f"from_{self.first_step}"] * bool(self.first_step)
        golden = [f"against_{self.golden_precision}"] * (self.golden_precision != "fp32")
        parts = [self.architecture, *changes, *training, self.precision, *golden, str(self.seed)]
        return "-".join(parts)

    @property
    def healthy(self) -> "Run":
        return replace(self, fault=None, second_fault=None)

    @property
    def golden(self) -> "Run":
        precision = self.golden_precision
        return replace(self.healthy, precision=precision, golden_precision="fp32", rewrite=None)

    def is_answered_by(self, module: str | None) -> bool:
        """Whether `module` is a faulty one, or inside one."""
        return any(fault.holds(module) for fault in self.faults)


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
        for step in range(self.run.steps[-1] + 1):
            if step:
                self._plant(step)
            torch.manual_seed(step)
            self.model.zero_grad()
            with around_step():
                self._step(step)
            if self.optimizer:
                self._scaler.update()

    def _step(self, step: int) -> None:
        narrow = _AUTOCAST.get(self.run.precision)
        with (
            torch.autocast("cpu", narrow, enabled=narrow is not None),
            torch.set_grad_enabled(not self.run.evaluates),
        ):
            loss = self._loss(step)
        if self.run.evaluates:
            return
        self._scaler.scale(loss).backward()
        if self.run.clips:
            self._scaler.unscale_(self.optimizer)
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), _MAX_NORM)
        if self.optimizer:
            self._scaler.step(self.optimizer)

    def _plant(self, step: int) -> None:
        for change in (self.run.rewrite, *self.run.faults):
            if change and change.step == step:
                module = self.model.get_submodule(change.module)
                change.plant(Place(module, self.model, self.optimizer))
