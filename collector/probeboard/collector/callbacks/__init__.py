"""What the callbacks for Hugging Face's Trainer and for Lightning share.

A callback holds nothing before training begins, so a trainer can pickle it for its ranks.
"""

from __future__ import annotations

import inspect
import os
from collections.abc import Iterable
from typing import Any

from probeboard.collector.monitor import Monitor
from probeboard.collector.options import check_names
from probeboard.collector.probe import Probe


class Capturing:
    """Takes a folder and the options of `Probe`. Steps have the trainer's numbers."""

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        _check_keywords(options, Probe)
        self._path, self._options = path, options
        self._probe: Probe | None = None
        self._step: Any = None

    def _begin(self, model: Any, first_step: int) -> None:
        self._end(InterruptedError())  # Trainer tells no callback of an exception
        self._probe = Probe(model, self._path, **{"first_step": first_step, **self._options})

    def _begin_step(self) -> None:
        if self._probe is not None and self._step is None:
            self._step = self._probe.step()
            self._step.__enter__()

    def _end_step(self, error: BaseException | None = None) -> None:
        step, self._step = self._step, None
        if step is not None:
            step.__exit__(error and type(error), error, None)

    def _end(self, error: BaseException | None = None) -> None:
        self._end_step(error)
        probe, self._probe = self._probe, None
        if probe is not None:
            probe._capture.close(error)


class Monitoring:
    """Takes a folder and the options of `Monitor`. A run that resumes is carried on."""

    def __init__(self, path: str | os.PathLike[str], **options: Any) -> None:
        _check_keywords(options, Monitor)
        self._path, self._options = path, options
        self._monitor: Monitor | None = None

    def _begin(self, model: Any, optimizer: Any, first_step: int) -> None:
        self._end(InterruptedError())
        options = {"first_step": first_step, **self._options}
        self._monitor = Monitor(model, optimizer, self._path, **options)

    def _log(self, loss: Any) -> None:
        if self._monitor is not None:
            self._monitor.log(loss=loss)

    def _end(self, error: BaseException | None = None) -> None:
        monitor, self._monitor = self._monitor, None
        if monitor is not None:
            monitor._watch.close(error)


def _check_keywords(given: Iterable[str], owner: type) -> None:
    parameters = inspect.signature(owner).parameters.values()
    check_names(given, [one.name for one in parameters if one.kind is one.KEYWORD_ONLY])
