"""Monitors the first model that a process trains."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from probeboard.collector.launch.observer import Observer
from probeboard.collector.notices import logger


class Monitoring(Observer):
    def _start_afresh(self) -> None:
        super()._start_afresh()
        self._monitor: Any = None
        self._optimizer: Any = None
        self._sees_loss = self._has_told_of_others = False

    def _before_call(self, module: Any, args: Any, kwargs: Any) -> None:
        if self._monitor is None and self._optimizers and not self._framework.is_evaluating(module):
            self._start(module)

    def _before_update(self, optimizer: Any, runs_model: bool) -> None:
        if self._monitor is None:
            self._start(None)

    def _after_step(self, optimizer: Any) -> None:
        is_other = self._sees_loss and id(optimizer) in self._optimizers
        if is_other and optimizer is not self._optimizer and not self._has_told_of_others:
            self._has_told_of_others = True
            logger.warning("Probeboard: of several optimizers, only the largest is monitored.")

    def _after_backward(self, loss: Any, is_spent: Callable[[Any], Callable[[], bool]]) -> None:
        if self._sees_loss and loss is not None:
            self._monitor.log(loss=loss)

    def _abandon(self, error: Exception) -> None:
        if self._monitor is not None:
            self._monitor._watch.close(error)

    def _start(self, called: Any) -> None:
        from probeboard.collector.launch.probe import before_os_exit
        from probeboard.collector.monitor import Monitor

        largest = max(self._optimizers.values(), key=lambda one: len(self._trained([one])))
        self._models.find_main(called, self._trained([largest]))
        if not self._models.main:
            self._finish()
            return
        self._optimizer = self._framework.outermost_optimizer(largest)
        self._sees_loss = self._optimizer is largest  # a stack scales it in a way of its own
        claim, rank = self._claim()
        options = self._plan.options
        with self._framework.beneath_hooks():
            self._monitor = Monitor(self._models.main, self._optimizer, claim.folder, **options)
        self._monitor._watch.rank = rank
        before_os_exit(self._monitor._watch.close)
        self._framework.watch_calls(False)
