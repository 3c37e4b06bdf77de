"""Workers of a Dask cluster, behind the interface of a process pool."""

from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeVar

from probeboard.core.errors import ProbeboardError
from probeboard.core.process import claim_process, owns_process
from probeboard.store.errors import UnavailableError

NEEDS_DASK = "--scheduler needs: pip install 'probeboard[dask]'"

_T = TypeVar("_T")

_CONNECT_SECONDS = 10


class WorkerDiedError(BrokenExecutor, ProbeboardError):
    pass


class SchedulerLostError(UnavailableError):
    def __init__(self, scheduler: str) -> None:
        super().__init__(f"{scheduler}: the Dask scheduler cannot be reached.")


class Cluster(Executor):
    """Tasks name files by path, so every worker must see them where this process does."""

    def __init__(self, scheduler: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise ProbeboardError(NEEDS_DASK) from None
        self._scheduler = scheduler
        try:
            self._client: Any = Client(  # type: ignore[no-untyped-call]
                scheduler, timeout=_CONNECT_SECONDS, set_as_default=False
            )
        except ValueError as error:
            raise ProbeboardError(f"{scheduler}: it is no scheduler's address ({error})") from None
        except OSError:
            raise SchedulerLostError(self._scheduler) from None

    @property
    def size(self) -> int:
        """How many tasks its workers can run at once. They may come and go."""
        with self._connection():
            return int(sum(self._client.nthreads().values()))

    def submit(self, fn: Callable[..., _T], /, *args: Any, **kwargs: Any) -> Future[_T]:
        # Dask would look inside the arguments, and takes some tuples and lists for its own.
        task = partial(_as_worker, owns_process(), partial(fn, *args, **kwargs))
        with self._connection():
            remote = self._client.submit(task, pure=False)
        future: Future[_T] = Future()
        future.add_done_callback(lambda _: remote.release())
        remote.add_done_callback(partial(self._relay, future))
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with suppress(OSError):
            self._client.close()

    @contextmanager
    def _connection(self) -> Iterator[None]:
        """The scheduler may go at any moment, and Dask then raises errors of many types."""
        if self._client.status != "running":
            raise SchedulerLostError(self._scheduler)
        try:
            yield
        except Exception as error:
            if isinstance(error, OSError | CancelledError) or self._client.status != "running":
                raise SchedulerLostError(self._scheduler) from None
            raise

    def _relay(self, future: Future[Any], remote: Any) -> None:
        from distributed import KilledWorker

        if not future.set_running_or_notify_cancel():
            return
        try:
            # A task's own error has come already. Its result has yet to be fetched.
            with nullcontext() if remote.status == "error" else self._connection():
                result = remote.result()
            future.set_result(result)
        except KilledWorker:
            future.set_exception(WorkerDiedError("A Dask worker died. It may be out of memory."))
        except CancelledError:
            future.set_exception(SchedulerLostError(self._scheduler))
        except Exception as error:  # noqa: BLE001  (it is raised where the result is taken)
            future.set_exception(error)


def _as_worker(is_ours: bool, task: Callable[[], _T]) -> _T:
    """A notebook's cluster may run its workers in the notebook's own process."""
    if is_ours:
        claim_process()
    return task()
