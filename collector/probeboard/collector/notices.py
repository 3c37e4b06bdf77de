"""Warnings for the log and for the capture, and the guard that turns our failures into them."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from probeboard.collector.errors import ExperimentError
from probeboard.core.masking import mask_message
from probeboard.core.messages import to_json
from probeboard.core.warnings import Notice

logger = logging.getLogger("probeboard")

_Result = TypeVar("_Result")
_MAX_NOTICES = 100


class Notices:
    """Each distinct text is kept once. A step's notices are logged through its run's."""

    def __init__(self, run: Notices | None = None) -> None:
        self._run = run
        self._logged: set[str] = set()
        self.texts: dict[str, bool] = {}  # whether each tells of a gap

    def warn(self, text: str, *, gap: bool = False) -> None:
        """A gap is evidence that was asked for and lost, so that silence proves nothing."""
        if len(self.texts) < _MAX_NOTICES or (gap and not any(self.texts.values())):
            self.texts.setdefault(text, gap)
            (self._run or self).log(text)

    def log(self, text: str) -> None:
        if text not in self._logged and len(self._logged) < _MAX_NOTICES:
            self._logged.add(text)
            logger.warning("Probeboard: %s", text)

    def attempt(self, action: Callable[..., _Result], *args: Any) -> _Result | None:
        """Run code of ours. If it fails, training goes on and the capture says so."""
        try:
            return action(*args)
        except ExperimentError:
            raise
        except Exception as error:  # noqa: BLE001
            self.failed(error)
            return None

    def failed(self, error: Exception) -> None:
        logger.debug("Recording failed", exc_info=error)
        cause = mask_message(str(error).partition("\n")[0])[:200]
        self.warn(Notice.RECORDING_FAILED(error=type(error).__name__, cause=cause), gap=True)

    def rows(self) -> list[dict[str, Any]]:
        return [{**to_json(text), "gap": gap} for text, gap in list(self.texts.items())]
