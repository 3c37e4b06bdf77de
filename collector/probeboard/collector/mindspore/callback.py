"""Marks the steps of `Model.train`."""

from __future__ import annotations

from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import mindspore as ms

if TYPE_CHECKING:
    from probeboard.collector.probe import Probe


class ProbeCallback(ms.train.Callback):  # type: ignore[misc]
    """Runs each of `Model.train`'s steps inside `probe.step()`."""

    def __init__(self, probe: Probe) -> None:
        super().__init__()
        self._probe = probe
        self._step = ExitStack()

    def on_train_step_begin(self, run_context: object) -> None:
        self._step.enter_context(self._probe.step())

    def on_train_step_end(self, run_context: object) -> None:
        self._step.close()

    def __exit__(self, *error: Any) -> None:
        self._step.__exit__(*error)
