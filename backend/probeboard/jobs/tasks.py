"""A job is a map of tasks, typically one for each step and rank, and a reduce over their summaries.

A task's rows and its summary are committed together, and only while its job is still running.
So a task may be run twice, or be cut short at any point, and leave nothing half done.
"""

from collections.abc import Callable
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
    """Planning a job again must give the same tasks in the same order, for it to resume."""

    work: list[Work]
    reduce: Callable[[list[str]], Write]


def run_task(database_url: str, job: int, number: int, work: Work) -> None:
    with collection_paused():
        summary, write = work()
        with _database(database_url).writing() as connection:
            if jobs.record_task(connection, job, number, summary.decode()) and write:
                write(connection)


@cache
def _database(url: str) -> Database:
    return Database(url)
