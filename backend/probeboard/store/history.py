"""A project's runs in order, each with its comparison with the golden run."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, select

from probeboard.analysis.results import Verdict
from probeboard.analysis.views import heatmaps
from probeboard.analysis.views.heatmaps import Heatmap, ModuleCells
from probeboard.analysis.views.names import PhaseName
from probeboard.store import automatic, briefs, runs
from probeboard.store.blocks import read_block
from probeboard.store.briefs import AnalysisBrief
from probeboard.store.errors import NotFoundError
from probeboard.store.jobs import JobStatus
from probeboard.store.paging import Window
from probeboard.store.runs import RunFilter
from probeboard.store.schema import analyses, blocks, pairings


@dataclass(frozen=True)
class Entry:
    run: int
    name: str
    commit: str | None
    created_at: datetime
    comparison: AnalysisBrief | None

    @property
    def verdict(self) -> Verdict | None:
        result = self.comparison and self.comparison.result
        return result.verdict if result else None


@dataclass(frozen=True)
class History:
    project: str
    golden: int | None
    golden_name: str | None
    items: list[Entry]  # oldest first
    next_cursor: str | None  # for earlier runs
    # If no run has passed since one diverged: the first that did, and the last pass before it.
    first_bad: int | None
    last_good: int | None


@dataclass(frozen=True)
class RunHeatmap(Heatmap):
    """Its columns are the ids of runs."""

    places: list[tuple[int, int]]  # by column: the step and rank that it shows


def history(connection: Connection, project: str, window: Window) -> History:
    page = runs.page(connection, window, RunFilter(project=project))
    if not page.items and not window.cursor:
        raise NotFoundError(f"There is no project {project}.")
    pinned = runs.pinned_in(connection, project)
    golden = None if pinned is None else runs.get(connection, pinned)
    comparisons = _comparisons(connection, [run.id for run in page.items], pinned)
    entries = [
        Entry(run.id, run.name, run.commit, run.created_at, comparisons.get(run.id))
        for run in reversed(page.items)
        if run.id in comparisons
        or (run.id != pinned and automatic.are_comparable(run, golden or run))
    ]
    name = golden.name if golden else None
    return History(project, pinned, name, entries, page.next_cursor, *_regression(entries))


def heatmap(connection: Connection, entries: Sequence[Entry], phase: PhaseName) -> RunHeatmap:
    """Each module's error in each run, at the step and rank of its first suspect."""
    sheets = {entry.run: sheet for entry in entries if (sheet := _sheet_of(connection, entry))}
    if not sheets:
        return RunHeatmap([], [], False, [], [], [], [])
    cells = [(run, read_block(connection, one.id, ModuleCells)) for run, one in sheets.items()]
    drawn = heatmaps.heatmap(cells, "step", "error", phase)
    shown = (sheets[int(run)] for run in drawn.columns)
    return RunHeatmap(**vars(drawn), places=[(one.step, one.rank) for one in shown])


def _comparisons(
    connection: Connection, targets: list[int], golden: int | None
) -> dict[int, AnalysisBrief]:
    """By run: its latest with the golden run, or else the one with the golden run of its day."""
    query = briefs.QUERY.add_columns(analyses.c.options).order_by(analyses.c.id)
    rows = connection.execute(
        query.where(analyses.c.target_id.in_(targets), analyses.c.golden_id.is_not(None))
    )
    whole = (
        row
        for row in rows
        if row.status != JobStatus.CANCELLED
        if row.golden_id == golden or automatic.is_automatic(row.options)
        if automatic.is_whole(row.options)
    )
    latest = {row.target_id: row for row in sorted(whole, key=lambda row: row.golden_id == golden)}
    return {run: briefs.view(row) for run, row in latest.items()}


def _regression(entries: Sequence[Entry]) -> tuple[int | None, int | None]:
    first_bad = None
    for entry in reversed(entries):
        if entry.verdict in briefs.PASSES:
            return first_bad, first_bad and entry.run
        if entry.verdict in briefs.FINDINGS:
            first_bad = entry.run
    return first_bad, None


def _sheet_of(connection: Connection, entry: Entry) -> Any:
    """Without a suspect, it is the first of those with the worst status."""
    if entry.comparison is None or entry.comparison.result is None:
        return None
    query = (
        select(blocks.c.id, pairings.c.step, pairings.c.rank)
        .join_from(pairings, blocks)
        .where(pairings.c.analysis_id == entry.comparison.id, blocks.c.part == "modules")
    )
    for suspect in entry.comparison.result.suspects:
        rank = 0 if suspect.joined_call else suspect.rank
        query = query.order_by(pairings.c.step != suspect.step, pairings.c.rank != rank)
    order = pairings.c.worst.desc(), pairings.c.step, pairings.c.rank
    return connection.execute(query.order_by(*order).limit(1)).first()
