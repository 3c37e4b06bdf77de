"""An analysis's tables and report, which never contradict its stored result.

They are made by the command line's own code, from the steps and ranks that were analysed. Those
must still hold what they held then. A table is made once and kept.
"""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import Connection

from probeboard.analysis import registry
from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.diagnose import UNBOUNDED, Finding, Status
from probeboard.analysis.measure import TensorMetrics
from probeboard.analysis.registry import OPERATORS, RunKind, Runs
from probeboard.analysis.results import ComparisonResult
from probeboard.analysis.views.outline import Outline
from probeboard.analysis.views.rows import ComparedRows, tolerances
from probeboard.jobs.local import Observer, Tables, run
from probeboard.jobs.plans.analyses import open_runs
from probeboard.reports import opcheck
from probeboard.reports.directions import Similarities
from probeboard.reports.files import table_writer
from probeboard.store import Store, analyses, chunks, durable
from probeboard.store.errors import ConflictError
from probeboard.store.sheets import Book, Position, Sheet, Side
from probeboard.trace import Dump, Trace
from probeboard.trace.arrays import ABSENT, Floats

_ERROR_TOLERANCE = 1e-6  # the order of a sum depends on how many cores share it


class StoredComparison:
    """Raises ConflictError where the files no longer hold what was compared."""

    def __init__(self, store: Store, connection: Connection, comparison: int) -> None:
        self._store, self._connection = store, connection
        self._inputs = analyses.finished_comparison(connection, comparison)
        self.view: analyses.Comparison = analyses.get(connection, analyses.COMPARISON, comparison)
        assert self.view.result is not None
        self.result: ComparisonResult = self.view.result

    def table(self, format: str) -> Path:
        sheets = [one.record.id for one in self._sheets]
        return _kept(self._store, self.view, sheets, format, self._write_table)

    def parts(
        self, steps: Collection[int] | None = None
    ) -> Iterator[tuple[TraceComparison, Outline]]:
        """Each compared step and rank as it was judged, or only those of some steps."""
        runs, places = self.calls, {(one.record.step, one.record.rank) for one in self._sheets}
        if not places:
            return
        if not all(dump.snapshots for dump in runs.dumps):
            raise self._changed()
        tasks: Any = registry.COMPARISON.plan(runs).tasks
        if len(tasks) != len(places):
            raise self._changed()
        for task in tasks:
            if steps is None or task.target.step in steps:
                part: TraceComparison = task()
                place = part.alignment.target.step, part.alignment.target.rank
                if place not in places:
                    raise self._changed()
                sheet = Book.of_comparison(self.view.id).open(self._connection, Position(*place))
                yield self._as_stored(part, sheet), sheet.outline

    def has_same_curves(self, *observers: Observer) -> bool:
        """Of monitored runs: whether their files still give the figures that were stored."""
        again: Any = run(registry.COMPARISON, self._runs, observers, parallel=False)
        stored = self.result.agreement
        return (
            again.counts == self.result.counts
            and again.agreement.keys() == stored.keys()
            and _are_close([*map(again.agreement.get, stored)], [*stored.values()])
            and bool(again.suspects) == bool(self.result.suspects)
        )

    @property
    def first_step(self) -> int:
        if not self._sheets:
            cause = "is of monitored runs" if self.view.monitored else "compared no step"
            raise ConflictError(f"Comparison {self.view.id} {cause}, so it has only a CSV.")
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
        return [*Book.of_comparison(self.view.id).sheets(self._connection, Position())]

    def _as_compared(self, dump: Dump, side: Side) -> Dump:
        places = {(one.sides[side].step, one.sides[side].rank) for one in self._sheets}
        joined = {step for step, rank in places if rank < 0}
        kept = [
            one for one in dump.snapshots if one.step in joined or (one.step, one.rank) in places
        ]
        return replace(dump, snapshots=kept)

    def _as_stored(self, part: TraceComparison, sheet: Sheet) -> TraceComparison:
        """Another release may pair, measure or judge the same files otherwise."""
        rows: Any = sheet.rows
        if not (is_measured_alike := _is_measured_as(part, rows)):
            traces = part.alignment.target, part.alignment.golden
            if not all(map(self._is_as_imported, traces, sheet.sides.values())):
                raise self._changed()
            part = _measured_as(part, sheet, rows)
        diagnosis = replace(part.diagnosis, findings=[*self._findings(sheet)])
        is_judged_alike = (
            is_measured_alike
            and np.array_equal(diagnosis.status, rows.status)
            and _are_close(tolerances(part), rows.tolerance)
        )
        if not is_judged_alike:
            is_unbounded = np.isnan(rows.tolerance) & (rows.status != Status.UNCHECKED)
            diagnosis = replace(
                diagnosis,
                status=rows.status,
                bound=np.where(is_unbounded, UNBOUNDED, rows.tolerance),
                rule=rows.rule if len(rows.rule) else np.full(len(rows.status), None),
            )
        return replace(part, diagnosis=diagnosis)

    def _is_as_imported(self, trace: Trace, snapshot: Any) -> bool:
        counts = len(trace.calls), len(trace.slots)
        is_as_long = counts == (snapshot.call_count, snapshot.slot_count)
        return is_as_long and chunks.hold(self._connection, snapshot.id, trace.slots)

    def _findings(self, sheet: Sheet) -> Iterator[Finding]:
        outline, step, rank = sheet.outline, sheet.record.step, sheet.record.rank
        for suspect in self.result.suspects:
            if suspect.step == step and (suspect.joined_call or suspect.rank == rank):
                named = np.flatnonzero(outline.name == (suspect.joined_call or suspect.call))
                node = max(named.tolist(), key=outline.status.__getitem__, default=ABSENT)
                yield Finding(suspect, node, ABSENT, ABSENT)

    def _write_table(self, format: str, path: Path) -> None:
        if self._runs.kind is RunKind.MONITORED and format == "csv":
            if not self.has_same_curves(similarities := Similarities()):
                raise self._changed()
            similarities.write(path)
            return
        target, golden = self.calls.dumps[:2]
        with table_writer(format, path) as writer:
            tables = Tables.of_comparison(target, golden, [writer])
            for part, _ in self.parts():
                tables.collect(tables.digest(part))

    def _changed(self) -> ConflictError:
        return ConflictError(
            f"A run has changed since comparison {self.view.id} was made, so a download would "
            "contradict it. Compare the runs again."
        )


def operator_table(store: Store, connection: Connection, check: int, table: str) -> Path:
    """Raises ConflictError where the files no longer give the stored counts."""
    view = analyses.get(connection, OPERATORS.name, check)
    if view.result is None:
        raise ConflictError(f"Operator check {check} is {view.status.value}, so it has no result.")

    def write(format: str, path: Path) -> None:
        dump = OPERATORS.choose(Runs(store.open_dump(view.run))).target
        judged = replace(dump, snapshots=dump.snapshots[: view.progress.total])  # it may have grown
        with table_writer(format, path) as writer:
            tables = Tables(opcheck.TABLES[table], [writer])
            again = run(OPERATORS, Runs(judged), [tables], parallel=False)
        if _calls_by_operator(again) != _calls_by_operator(view.result):
            raise ConflictError(
                f"The run has changed since operator check {check} was made, so a download would "
                "contradict it. Judge its operators again."
            )

    return _kept(store, view, table, "csv", write)


def _kept(
    store: Store, view: Any, content: object, format: str, write: Callable[[str, Path], None]
) -> Path:
    files = store.files
    # An id alone would not do: an analysis is done again when its run grows or is mended.
    digest = hashlib.sha256(repr((view.created_at, view.result, content)).encode()).hexdigest()
    path = files.downloads / f"{view.id}-{digest[:16]}.{format}"
    with files.lock(f"download-{view.id % 256}"), files.scratch() as folder:
        if not path.exists():
            write(format, folder / path.name)
            durable.sync(folder / path.name)
            (folder / path.name).replace(path)
        os.utime(path)
    return path


def _is_measured_as(part: TraceComparison, stored: ComparedRows) -> bool:
    alignment = part.alignment
    return all(
        np.array_equal(getattr(alignment, column), getattr(stored, column))
        for column in ("node", "target_slot", "golden_slot")
    ) and _are_close(part.measures.error, stored.error)


def _measured_as(part: TraceComparison, sheet: Sheet, rows: ComparedRows) -> TraceComparison:
    """The same traces, with the stored pairs and figures."""
    outline, never = sheet.outline, np.zeros(len(rows.node), bool)
    alignment = replace(
        part.alignment,
        target_call=outline.target_call.astype(int),
        golden_call=outline.golden_call.astype(int),
        node=rows.node.astype(int),
        target_slot=rows.target_slot.astype(int),
        golden_slot=rows.golden_slot.astype(int),
        substituted=np.zeros(len(outline), bool),
        bodies=[],
    )
    unreadable = np.flatnonzero(rows.status == Status.UNREADABLE).tolist()
    metrics = (TensorMetrics(*figures) for figures in rows.metrics.tolist())
    measures = replace(
        part.measures,
        evidence=rows.evidence,
        error=rows.error,
        differs=rows.error > 0,
        set_aside=never,
        other_checksum=never,
        other_shape=alignment.paired & np.not_equal(*alignment.slot_columns("shape", None)),
        cosine=rows.cosine,
        scale=np.ones(len(never)),
        metrics=dict(zip(rows.measured.tolist(), metrics, strict=True)),
        unreadable=dict.fromkeys(unreadable, "unreadable"),
    )
    return replace(part, alignment=alignment, measures=measures)


def _are_close(ours: Floats | list[Any], theirs: Floats | list[Any]) -> bool:
    return np.allclose(ours, theirs, _ERROR_TOLERANCE, 0, equal_nan=True)


def _calls_by_operator(result: Any) -> dict[str, tuple[int, int, int]]:
    return {one.operator: (one.calls, one.failed, one.unchecked) for one in result.operators}
