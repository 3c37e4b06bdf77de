"""Callbacks for Hugging Face's `Trainer`, and the trainers that are built on it."""

from __future__ import annotations

from typing import Any

from transformers import TrainerCallback

from probeboard.collector.callbacks import Capturing, Monitoring


class ProbeCallback(Capturing, TrainerCallback):
    """Captures each optimizer step, with all of its micro batches."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._begin(parts["model"], state.global_step)

    def on_step_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._begin_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._end_step()

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._end()


class MonitorCallback(Monitoring, TrainerCallback):
    """Monitors the training, with the loss of the steps in which the trainer logs it."""

    def on_train_begin(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._begin(parts["model"], parts["optimizer"], state.global_step)

    def on_log(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._log(parts["logs"].get("loss"))

    def on_train_end(self, args: Any, state: Any, control: Any, **parts: Any) -> None:
        self._end()
