"""Takes jobs from the jobs table and sees them through.

The table is the truth. A runner holds a lease on each job that it works on; if the runner dies
the lease lapses, and any runner resumes the job from its unfinished tasks.
"""

import logging
import threading
import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from itertools import islice

from sqlalchemy.exc import OperationalError

from probeboard.core.errors import ProbeboardError
from probeboard.jobs.plans import plan
from probeboard.jobs.tasks import Plan, run_task
from probeboard.store import Store, jobs

LEASE_SECONDS = 8.0
MAX_ATTEMPTS = 3

_POLL_SECONDS = 1.0
_CONCURRENT_JOBS = 3  # so that a small job need not wait for a large one
_log = logging.getLogger(__name__)


class Runner:
    def __init__(self, store: Store, make_executor: Callable[[], Executor], workers: int) -> None:
        self._store = store
        self._make_executor = make_executor
        self._workers = workers
        self._name = uuid.uuid4().hex
        self._executor: Executor | None = None
        self._active: set[int] = set()
        self._lock = threading.Lock()
        self._news = threading.Event()
        self._stopping = threading.Event()
        loops = [self._work] * _CONCURRENT_JOBS + [self._renew_leases]
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in loops]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def wake(self) -> None:
        """Look for jobs now, rather than at the next poll."""
        self._news.set()

    def stop(self) -> None:
        """Finish the tasks under way, and hand their jobs back for the next start."""
        self._stopping.set()
        self.wake()
        for thread in self._threads:
            thread.join()
        if self._executor:
            self._executor.shutdown(cancel_futures=True)

    def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                if not self._take_a_job() and self._news.wait(_POLL_SECONDS):
                    self._news.clear()
            except OperationalError:
                _log.exception("The database did not answer. Jobs will resume when it does.")
                self._stopping.wait(_POLL_SECONDS)

    def _renew_leases(self) -> None:
        while not self._stopping.wait(LEASE_SECONDS / 4):
            try:
                if active := set(self._active):
                    with self._store.database.writing() as connection:
                        jobs.renew(connection, active, self._name, LEASE_SECONDS)
            except OperationalError:
                _log.exception("Leases could not be renewed.")

    def _take_a_job(self) -> bool:
        with self._lock:
            job = jobs.claim(self._store.database, self._name, LEASE_SECONDS, self._active)
            if job is None:
                return False
            self._active.add(job.id)
        self.wake()  # there may be more
        try:
            self._attempt(job)
        finally:
            self._active.discard(job.id)
            self.wake()  # others may have waited for it
        return True

    def _attempt(self, job: jobs.Claim) -> None:
        try:
            if job.attempts > MAX_ATTEMPTS:
                raise ProbeboardError(
                    f"Its process died {MAX_ATTEMPTS} times. It may have run out of memory."
                )
            self._run(job.id, plan(self._store, job.id, job.kind))
        except BrokenExecutor:
            self._release(job.id, excused=False)
        except OperationalError:
            raise
        except ProbeboardError as error:
            self._store.end_job(job.id, jobs.JobStatus.FAILED, str(error))
        except Exception as error:  # noqa: BLE001  (its owner must see the job end)
            _log.exception("Job %d failed", job.id)
            self._store.end_job(job.id, jobs.JobStatus.FAILED, f"Internal error: {error!r}")

    def _run(self, job: int, planned: Plan) -> None:
        database = self._store.database
        with database.writing() as connection:
            finished = jobs.begin(connection, job, len(planned.work))
        waiting = (task for task in enumerate(planned.work) if task[0] not in finished)
        running: set[Future[None]] = set()
        executor = self._current_executor()
        try:
            while self._is_wanted(job):
                for number, work in islice(waiting, self._workers - len(running)):
                    running.add(executor.submit(run_task, database.url, job, number, work))
                if not running:
                    self._finish(job, planned)
                    return
                done, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                for future in done:
                    future.result()
        except BrokenExecutor:
            self._forget_executor(executor)
            raise
        finally:
            for future in running:
                future.cancel()
        self._release(job, excused=True)

    def _finish(self, job: int, planned: Plan) -> None:
        with self._store.database.reading() as connection:
            summaries = jobs.summaries(connection, job)
        if len(summaries) == len(planned.work):  # else it was cancelled just now
            write = planned.reduce(summaries)
            with self._store.database.writing() as connection:
                if jobs.end(connection, job, jobs.JobStatus.DONE):
                    write(connection)

    def _is_wanted(self, job: int) -> bool:
        with self._store.database.reading() as connection:
            return not self._stopping.is_set() and jobs.is_held(connection, job, self._name)

    def _release(self, job: int, *, excused: bool) -> None:
        with self._store.database.writing() as connection:
            jobs.release(connection, job, self._name, excused=excused)

    def _current_executor(self) -> Executor:
        with self._lock:
            self._executor = self._executor or self._make_executor()
            return self._executor

    def _forget_executor(self, broken: Executor) -> None:
        with self._lock:
            if self._executor is broken:
                self._executor = None
        broken.shutdown(wait=False)
