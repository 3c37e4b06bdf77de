"""Callbacks for Lightning's `Trainer`."""

from __future__ import annotations

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from probeboard.collector.callbacks import Capturing, Monitoring

# Lightning comes under two names, and each one's trainer refuses the other's callbacks.
_HOMES = {"lightning": "lightning.pytorch", "pytorch_lightning": "pytorch_lightning"}
_INSTALLED = [home for package, home in _HOMES.items() if find_spec(package)] or ["lightning"]
_Callback: Any = type("_Callback", tuple(import_module(home).Callback for home in _INSTALLED), {})


class ProbeCallback(Capturing, _Callback):  # type: ignore[misc]
    """Captures each optimizer step, with all of the batches that it accumulates."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._begin(module, trainer.global_step)

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        self._steps_before = trainer.global_step
        self._begin_step()

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        if trainer.global_step != self._steps_before:
            self._end_step()

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._end()

    def on_exception(self, trainer: Any, module: Any, error: BaseException) -> None:
        self._end(error)


class MonitorCallback(Monitoring, _Callback):  # type: ignore[misc]
    """Monitors the first optimizer, with the loss that `training_step` returns."""

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._begin(module, trainer.optimizers[0], trainer.global_step)
        self._losses: list[Any] = []
        self._steps_before = trainer.global_step

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None:
            self._losses.append(loss)
        if trainer.global_step != self._steps_before:
            # Lightning has divided each by the number of batches in a step.
            self._log(sum(self._losses) if self._losses else None)
            self._losses, self._steps_before = [], trainer.global_step

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._end()

    def on_exception(self, trainer: Any, module: Any, error: BaseException) -> None:
        self._end(error)
