"""What a worker does for one step and rank.

A task's rows and its summary are committed together, and only while its job is still running.
So a task may be run twice, or be cut short at any point, and leave nothing half done.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeAlias

from pydantic import TypeAdapter
from sqlalchemy import Connection

from probeboard.analysis import overflow
from probeboard.analysis.compare import ComparisonSummary, compare_traces
from probeboard.store import jobs
from probeboard.store.database import Database
from probeboard.store.pairings import write_pairing
from probeboard.store.traces import write_trace
from probeboard.trace import Snapshot
from probeboard.trace.garbage import collection_paused

Write: TypeAlias = Callable[[Connection], None]
Work: TypeAlias = Callable[[], tuple[str, Write | None]]  # gives a summary as JSON, and its rows

WARNINGS = TypeAdapter(list[str])
COMPARISON_SUMMARY = TypeAdapter(ComparisonSummary)
OVERFLOW_SUMMARY = TypeAdapter(overflow.OverflowSummary)


def run_task(database_url: str, job: int, number: int, work: Work) -> None:
    with collection_paused():
        summary, write = work()
        with _database(database_url).writing() as connection:
            if jobs.record_task(connection, job, number, summary) and write:
                write(connection)


def import_snapshot(run: int, snapshot: Snapshot) -> tuple[str, Write]:
    trace = snapshot.read()
    return _to_json(WARNINGS, trace.warnings), partial(write_trace, run=run, trace=trace)


def compare_snapshots(analysis: int, target: Snapshot, golden: Snapshot) -> tuple[str, Write]:
    comparison = compare_traces(target.read(), golden.read())
    write = partial(write_pairing, analysis=analysis, comparison=comparison)
    return _to_json(COMPARISON_SUMMARY, comparison.summary()), write


def scan_snapshot(snapshot: Snapshot) -> tuple[str, None]:
    return _to_json(OVERFLOW_SUMMARY, overflow.scan_trace(snapshot.read())), None


def _to_json(adapter: TypeAdapter[Any], summary: object) -> str:
    return adapter.dump_json(summary).decode()


@cache
def _database(url: str) -> Database:
    return Database(url)
