"""Switches on a full capture for the steps after the first anomaly."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Any

from probeboard.collector.capture import Capture
from probeboard.collector.frameworks import Adapter
from probeboard.collector.monitor.options import MonitorOptions
from probeboard.collector.monitor.reading import Cell, Row
from probeboard.collector.notices import logger
from probeboard.collector.options import Options
from probeboard.collector.run import Destination
from probeboard.core import history
from probeboard.core.history import Quantity

_WATCHED = (Quantity.LOCAL_GRADIENT, Quantity.GRADIENT)
_WINDOW, _LEAST_HISTORY = 100, 5
_SPIKE = 10.0  # times the largest in the window
_NEGLIGIBLE = 1e-3  # of the step's largest gradient


class Trigger:
    """Its rule is simpler than that of `probeboard health`, as it cannot look ahead."""

    def __init__(
        self,
        adapter: Adapter,
        models: Sequence[Any],
        destination: Destination,
        options: MonitorOptions,
    ) -> None:
        folder, server, name = destination
        self._destination = Destination(
            folder / history.CAPTURE_FOLDER, server, f"{name or folder.name} (capture)"
        )
        self._adapter = adapter
        self._models = models
        self._config = options.config
        self._steps_left = options.capture
        self._capture: Capture | None = None
        self._recent: dict[Cell, deque[float]] = defaultdict(lambda: deque(maxlen=_WINDOW))

    def check_gradients(self, row: Row) -> None:
        if not self._is_armed or row.is_skipped:
            return
        norms = {c: v for c, v in row.cells.items() if c[0] in _WATCHED and c[1] == "norm" and v}
        floor = _NEGLIGIBLE * max(norms.values(), default=0.0)
        for cell, norm in norms.items():
            recent = self._recent[cell]
            is_spike = len(recent) >= _LEAST_HISTORY and norm > max(_SPIKE * max(recent), floor)
            if is_spike or not math.isfinite(norm):
                self._fire(row.step, f"the gradient of {cell[2]} has the norm {norm:.3g}")
                return
            recent.append(norm)

    def check_loss(self, row: Row) -> None:
        if self._is_armed and not math.isfinite(loss := row.scalars().get(history.LOSS, 0.0)):
            self._fire(row.step, f"the loss is {loss}")

    def next_step(self) -> None:
        if self._capture is not None:
            self._capture.next_step()
            self._steps_left -= 1
            if self._steps_left:
                self._capture.resume(self._models)
            else:
                self.close()

    def close(self) -> None:
        capture, self._capture, self._steps_left = self._capture, None, 0
        if capture is not None:
            capture.close()

    @property
    def _is_armed(self) -> bool:
        return self._steps_left > 0 and self._capture is None

    def _fire(self, step: int, cause: str) -> None:
        folder = self._destination.folder
        logger.warning("Probeboard: in step %d, %s. Capturing into %s.", step, cause, folder)
        # Steps change hands within the optimizer's call, whose work the monitor records.
        options = Options(phases=("forward", "backward"), first_step=step + 1, config=self._config)
        self._capture = Capture(self._adapter, self._destination, options)
        self._capture.resume(self._models)
        self._recent.clear()
