"""Does the store's housekeeping, at start-up and then from time to time."""

import logging
import threading

from probeboard.store import Store, housekeeping
from probeboard.store.errors import UnavailableError

_ROUND_SECONDS = 60.0
_log = logging.getLogger(__name__)


class Janitor:
    def __init__(self, store: Store, retention_days: float | None) -> None:
        self._store, self._retention_days = store, retention_days
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._work, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                housekeeping.sweep(self._store)
                housekeeping.finish_live_runs(self._store)
                if self._retention_days:
                    housekeeping.expire(self._store, self._retention_days)
            except (UnavailableError, OSError) as error:
                _log.warning("Housekeeping is put off: %s", error)
            self._stopping.wait(_ROUND_SECONDS)
