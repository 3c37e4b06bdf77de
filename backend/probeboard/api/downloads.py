"""A comparison's tables and report, which never contradict its stored result.

They are made by the command line's own code, from the steps and ranks that were compared, and each
of those must come out as it was stored. A table is made once and kept.
"""

import hashlib
import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Connection

from probeboard.analysis import registry
from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.registry import RunKind, Runs
from probeboard.analysis.results import ComparisonResult
from probeboard.analysis.views.rows import ComparedRows
from probeboard.jobs.local import Tables, run
from probeboard.jobs.plans.analyses import open_runs
from probeboard.reports.directions import Similarities
from probeboard.reports.files import table_writer
from probeboard.store import Store, analyses, durable
from probeboard.store.errors import ConflictError
from probeboard.store.sheets import Book, Position, Sheet, Side
from probeboard.trace import Dump

_ERROR_TOLERANCE = 1e-6  # the order of a sum depends on how many cores share it


class StoredComparison:
    """Raises ConflictError where the files no longer give what was stored."""

    def __init__(self, store: Store, connection: Connection, comparison: int) -> None:
        self._store, self._connection = store, connection
        self._inputs = analyses.finished_comparison(connection, comparison)
        self.view: analyses.Comparison = analyses.get(connection, analyses.COMPARISON, comparison)
        assert self.view.result is not None
        self.result: ComparisonResult = self.view.result

    def table(self, format: str) -> Path:
        files, view = self._store.files, self.view
        # An id alone would not do: a comparison is done again when its run grows or is mended.
        identity = repr((view.created_at, self.result, [one.record.id for one in self._sheets]))
        digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        path = files.downloads / f"{view.id}-{digest}.{format}"
        with files.lock(f"download-{view.id % 256}"), files.scratch() as folder:
            if not path.exists():
                self._write_table(format, folder / path.name)
                durable.sync(folder / path.name)
                (folder / path.name).replace(path)
            os.utime(path)
        return path

    def parts(self, steps: Collection[int] | None = None) -> Iterator[TraceComparison]:
        """Each compared step and rank again, or only those of some steps."""
        runs, places = self.calls, {(one.record.step, one.record.rank) for one in self._sheets}
        if not all(dump.snapshots for dump in runs.dumps):
            raise self._changed()
        tasks: Any = registry.COMPARISON.plan(runs).tasks
        if len(tasks) != len(places):
            raise self._changed()
        for task in tasks:
            if steps is None or task.target.step in steps:
                part: TraceComparison = task()
                place = part.alignment.target.step, part.alignment.target.rank
                if place not in places or not _is_as_stored(part, self._stored_rows(*place)):
                    raise self._changed()
                yield part

    @property
    def first_step(self) -> int:
        return int(self._sheets[0].record.step)

    @cached_property
    def calls(self) -> Runs:
        """The runs, without what they have gained since."""
        runs = self._runs
        if runs.kind is RunKind.MONITORED:
            cause = "is of monitored runs, so it has only a CSV"
            raise ConflictError(f"Comparison {self.view.id} {cause}.")
        target, golden = runs.dumps[:2]
        return runs._replace(
            target=self._as_compared(target, "target"), golden=self._as_compared(golden, "golden")
        )

    @cached_property
    def _runs(self) -> Runs:
        return open_runs(self._store, self._inputs)

    @cached_property
    def _sheets(self) -> list[Sheet]:
        book = Book.of_comparison(self.view.id)
        query = book.at(Position()).order_by(book.table.c.step, book.table.c.rank)
        return [Sheet(self._connection, book, row) for row in self._connection.execute(query)]

    def _stored_rows(self, step: int, rank: int) -> Any:
        return Book.of_comparison(self.view.id).open(self._connection, Position(step, rank)).rows

    def _as_compared(self, dump: Dump, side: Side) -> Dump:
        places = {(one.sides[side].step, one.sides[side].rank) for one in self._sheets}
        joined = {step for step, rank in places if rank < 0}
        kept = [
            one for one in dump.snapshots if one.step in joined or (one.step, one.rank) in places
        ]
        return replace(dump, snapshots=kept)

    def _write_table(self, format: str, path: Path) -> None:
        if self._runs.kind is RunKind.MONITORED and format == "csv":
            similarities = Similarities()
            again: Any = run(registry.COMPARISON, self._runs, [similarities], parallel=False)
            if _findings(again) != _findings(self.result):
                raise self._changed()
            similarities.write(path)
            return
        target, golden = self.calls.dumps[:2]
        with table_writer(format, path) as writer:
            tables = Tables.of_comparison(target, golden, [writer])
            for part in self.parts():
                tables.collect(tables.digest(part))

    def _changed(self) -> ConflictError:
        return ConflictError(
            f"A run has changed since comparison {self.view.id} was made, or Probeboard has been "
            "upgraded, so a download would contradict it. Compare the runs again."
        )


def _is_as_stored(part: TraceComparison, stored: ComparedRows) -> bool:
    rows = ComparedRows.of(part)
    return np.array_equal(rows.status, stored.status) and np.allclose(
        rows.error, stored.error, _ERROR_TOLERANCE, 0, equal_nan=True
    )


def _findings(result: ComparisonResult) -> object:
    suspects = [(one.step, one.rank, one.call) for one in result.suspects]
    return result.verdict, result.counts, suspects
