"""The executor that a runner's jobs share."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor
from contextlib import contextmanager
from functools import partial
from importlib import import_module

from probeboard.jobs.cluster import Cluster, SchedulerLostError, WorkerDiedError
from probeboard.trace.garbage import kept_for_good
from probeboard.trace.pools import process_pool

_PLANS = "probeboard.jobs.plans"


class Workers:
    """The executor is made when it is first needed, and again after it breaks."""

    def __init__(self, make_executor: Callable[[], Executor], local_size: int) -> None:
        self._make_executor = make_executor
        self._local_size = local_size
        self._executor: Executor | None = None
        self._lock = threading.Lock()

    @classmethod
    def of(cls, processes: int, scheduler: str | None) -> "Workers":
        """A Dask cluster's, or else local ones."""
        local = partial(process_pool, processes)
        return cls(partial(Cluster, scheduler) if scheduler else local, processes)

    def start(self) -> None:
        """Before a process has threads, workers can be forked from it, with all it has imported.

        They must inherit no database connection and no socket.
        """
        with kept_for_good():
            import_module(_PLANS)
        with self.borrow() as executor:
            for _ in range(self._local_size):
                executor.submit(_warm_up)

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


def _warm_up() -> None:
    with kept_for_good():  # while the server is still starting, and not in the first job
        import_module(_PLANS)
