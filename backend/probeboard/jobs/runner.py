"""Takes jobs from the jobs table and sees them through.

The table is the truth. A runner holds a lease on each job that it works on; if the runner dies
the lease lapses, and any runner resumes the job from its unfinished tasks.
"""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from itertools import islice

from probeboard.core.errors import ProbeboardError
from probeboard.jobs.plans import plan
from probeboard.jobs.tasks import Plan, Work, run_task
from probeboard.jobs.workers import Workers
from probeboard.readers.text import printable
from probeboard.store import Store, jobs
from probeboard.store.errors import UnavailableError

LEASE_SECONDS = 8.0
MAX_ATTEMPTS = 3

_POLL_SECONDS = 1.0
_OUTAGE_PAUSE_SECONDS = 2.0
_CONCURRENT_JOBS = 3  # so that a small job need not wait for a large one
_REST_PER_PLANNING = 4  # a growing run is listed anew each round, which must not fill a core
# Handing a worker a task can take a busy server longer than the task, so quick ones are queued.
_QUEUED_SECONDS, _MOST_QUEUED = 0.25, 8  # for each worker
_log = logging.getLogger(__name__)


class Runner:
    def __init__(self, store: Store, workers: Workers) -> None:
        self._store = store
        self._workers = workers
        self._name = uuid.uuid4().hex
        self._active: dict[int, jobs.Claim] = {}
        self._claiming = threading.Lock()
        self._news = threading.Event()
        self._stopping = threading.Event()
        self._attempt_ended = threading.Condition()
        loops = [self._work] * _CONCURRENT_JOBS + [self._renew_leases]
        self._threads = [threading.Thread(target=loop, daemon=True) for loop in loops]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def wake(self) -> None:
        """Look for jobs now, rather than at the next poll."""
        self._news.set()

    def pause(self, seconds: float) -> None:
        """Sleep, but only until this runner is through with some job."""
        with self._attempt_ended:
            self._attempt_ended.wait(seconds)

    def stop(self) -> None:
        """Finish the tasks under way, and hand their jobs back for the next start."""
        self._stopping.set()
        self.wake()
        for thread in self._threads:
            thread.join()
        self._workers.stop()

    def _work(self) -> None:
        while not self._stopping.is_set():
            try:
                if not self._take_a_job() and self._news.wait(_POLL_SECONDS):
                    self._news.clear()
            except Exception as error:  # noqa: BLE001  (the lease lapses, and the job resumes)
                is_bug = not isinstance(error, UnavailableError)
                _log.warning("Jobs are held up: %s", error, exc_info=is_bug)
                self._stopping.wait(_OUTAGE_PAUSE_SECONDS)

    def _renew_leases(self) -> None:
        while not self._stopping.wait(LEASE_SECONDS / 4):
            try:
                if active := set(self._active):
                    with self._store.database.writing() as connection:
                        jobs.renew(connection, active, self._name, LEASE_SECONDS)
            except UnavailableError as error:
                _log.warning("Leases could not be renewed: %s", error)

    def _take_a_job(self) -> bool:
        with self._claiming:
            # A dying worker takes other jobs' tasks with it. Retries go one at a time, so
            # that the job which kills it cannot use up the attempts of the rest.
            retries = all(one.attempts == 1 for one in [*self._active.values()])
            job = jobs.claim(
                self._store.database, self._name, LEASE_SECONDS, [*self._active], retries=retries
            )
            if job is None:
                return False
            self._active[job.id] = job
        self.wake()  # there may be more
        try:
            self._attempt(job)
        finally:
            del self._active[job.id]
            self.wake()  # others may have waited for it
            with self._attempt_ended:
                self._attempt_ended.notify_all()
        return True

    def _attempt(self, job: jobs.Claim) -> None:
        try:
            if job.attempts > MAX_ATTEMPTS:
                raise ProbeboardError(
                    f"Its process died {MAX_ATTEMPTS} times. It may have run out of memory."
                )
            self._run(job)
        except BrokenExecutor:
            _log.warning("A worker died", extra={"job": job.id})
            self._release(job, excused=False)
        except UnavailableError as error:
            _log.warning("A job waits: %s", error, extra={"job": job.id})
            self._release(job, pause=_OUTAGE_PAUSE_SECONDS, note=f"Waiting. {error}")
        except Exception as error:  # noqa: BLE001  (its owner must see the job end)
            self._fail(job, error)

    def _run(self, job: jobs.Claim) -> None:
        began = time.thread_time()
        planned = plan(self._store, job.id, job.kind)
        tasks = planned.tasks()
        with self._store.database.writing() as connection:
            finished = jobs.begin(connection, job.id, len(tasks))
        rest = _REST_PER_PLANNING * (time.thread_time() - began)
        if finished - tasks.keys():
            self._store.restart_job(job.id)
        elif self._run_tasks(job, (task for task in tasks.items() if task[0] not in finished)):
            self._finish(job, planned, rest)
        else:
            self._release(job)

    def _run_tasks(self, job: jobs.Claim, waiting: Iterator[tuple[str, Work]]) -> bool:
        """False if the job was taken away, or the runner is stopping."""
        running: set[Future[float]] = set()
        url, slowest = self._store.database.url, 0.0
        with self._workers.borrow() as executor:
            try:
                while not self._stopping.is_set() and self._holds(job):
                    queued = min(int(_QUEUED_SECONDS / slowest), _MOST_QUEUED) if slowest else 0
                    room = max(self._workers.size(executor) * (1 + queued) - len(running), 0)
                    for name, work in islice(waiting, room):
                        running.add(executor.submit(run_task, url, job.id, name, work))
                    if not running:
                        return True
                    done, running = wait(running, _POLL_SECONDS, FIRST_COMPLETED)
                    slowest = max([slowest, *(future.result() for future in done)])
            finally:
                for future in running:
                    future.cancel()
        return False

    def _finish(self, job: jobs.Claim, planned: Plan, rest: float) -> None:
        with self._store.database.reading() as connection:
            summaries = jobs.summaries(connection, job.id)
        names = planned.tasks().keys()
        if summaries.keys() != names:  # it was cancelled or restarted just now
            self._release(job)
            return
        write = planned.reduce([summaries[name] for name in names])
        with self._store.database.writing() as connection:
            if jobs.complete(connection, job, self._name, rest):
                write(connection)
        took = {"job": job.id, "kind": job.kind.value, "seconds": round(time.time() - job.at, 3)}
        _log.info("A job is done", extra=took)

    def _fail(self, job: jobs.Claim, error: Exception) -> None:
        if not self._holds(job):  # its run was deleted under it, or another runner has it
            return
        is_bug = not isinstance(error, ProbeboardError)
        _log.warning("A job failed: %s", error, exc_info=is_bug, extra={"job": job.id})
        reason = f"Internal error: {error!r}" if is_bug else str(error)
        self._store.end_job(job.id, jobs.JobStatus.FAILED, printable(reason))

    def _holds(self, job: jobs.Claim) -> bool:
        with self._store.database.reading() as connection:
            return jobs.is_held(connection, job.id, self._name)

    def _release(
        self, job: jobs.Claim, *, excused: bool = True, pause: float = 0, note: str | None = None
    ) -> None:
        """Outlasts an outage, since a lease that lapsed would count as a death."""
        while True:
            try:
                with self._store.database.writing() as connection:
                    jobs.release(
                        connection, job.id, self._name, excused=excused, pause=pause, note=note
                    )
                return
            except UnavailableError:
                if self._stopping.wait(_POLL_SECONDS):
                    return
