"""The end of whatever writes a run."""

from __future__ import annotations

import atexit
import os
from abc import ABC, abstractmethod


class ClosedAtExit(ABC):
    """It ends once: when it is closed or the script exits, but never in a forked child."""

    def __init__(self) -> None:
        self._is_closed = False
        self._pid = os.getpid()
        atexit.register(self.close)

    def close(self) -> None:
        """End the run, and give its upload a few seconds to finish."""
        if not self._is_closed and os.getpid() == self._pid:
            self._is_closed = True
            atexit.unregister(self.close)
            self._finish()

    @abstractmethod
    def _finish(self) -> None: ...
