"""The executor that a runner's jobs share."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager

from probeboard.jobs.cluster import Cluster, SchedulerLostError, WorkerDiedError


class Workers:
    """The executor is made when it is first needed, and again after it breaks."""

    def __init__(self, make_executor: Callable[[], Executor], local_size: int) -> None:
        self._make_executor = make_executor
        self._local_size = local_size
        self._executor: Executor | None = None
        self._lock = threading.Lock()

    @contextmanager
    def borrow(self) -> Iterator[Executor]:
        with self._lock:
            executor = self._executor = self._executor or self._make_executor()
        try:
            yield executor
        except WorkerDiedError:
            raise  # a cluster mends itself
        except (BrokenExecutor, SchedulerLostError):
            with self._lock:
                if self._executor is executor:
                    self._executor = None
                    executor.shutdown(wait=False)
            raise

    def size(self, executor: Executor) -> int:
        """How many tasks of one job to have under way."""
        return max(executor.size, 1) if isinstance(executor, Cluster) else self._local_size

    def stop(self) -> None:
        if self._executor:
            self._executor.shutdown(cancel_futures=True)
