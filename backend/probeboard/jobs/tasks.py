"""A job is a map of tasks, typically one for each step and rank, and a reduce over their summaries.

A task's rows and its summary are committed together, and only while its job is still running.
So a task may be run twice, or be cut short at any point, and leave nothing half done.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias

from sqlalchemy import Connection

from probeboard.store import jobs
from probeboard.store.database import Database
from probeboard.trace.garbage import collection_paused

Write: TypeAlias = Callable[[Connection], None]
Work: TypeAlias = Callable[[], tuple[bytes, Write | None]]  # gives a summary as JSON, and its rows


@dataclass(frozen=True)
class Plan:
    """A job resumes from the tasks whose names are not yet recorded as finished.

    If a finished task is no longer in the plan, the input has changed and the job starts again.
    Tasks without names go by their place and number, so any growth of the input does that.
    """

    work: list[Work]
    reduce: Callable[[list[str]], Write]
    names: Sequence[str] = ()

    def tasks(self) -> dict[str, Work]:
        names = self.names or [f"{place} of {len(self.work)}" for place in range(len(self.work))]
        return dict(zip(names, self.work, strict=True))


def run_task(database_url: str, job: int, name: str, work: Work) -> float:
    """Returns the seconds that its work took."""
    with collection_paused():
        began = time.monotonic()
        summary, write = work()
        seconds = time.monotonic() - began
        with _database(database_url).writing() as connection:
            if jobs.record_task(connection, job, name, summary.decode()):
                if write:
                    write(connection)
                jobs.count_task(connection, job)
    return seconds


@cache
def _database(url: str) -> Database:
    return Database(url)
