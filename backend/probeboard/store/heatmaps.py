"""Heatmaps of a comparison's error, from the roll-up by module."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import pandas as pd
from sqlalchemy import Connection, select

from probeboard.analysis.diagnose import Status
from probeboard.analysis.results import JsonNumber
from probeboard.store.browse_comparisons import number, pairing_at
from probeboard.store.browse_runs import PhaseName, Position, label
from probeboard.store.schema import cells, pairings
from probeboard.trace import Phase

Axis: TypeAlias = Literal["layer", "step", "rank"]

MAX_ROWS, MAX_COLUMNS = 400, 256
_LAYERED = r"^(?P<stack>.*?[^.\d])\.(?P<layer>\d+)(?:\.(?P<inside>.*))?$"


@dataclass(frozen=True)
class Cell:
    """The worst call at one place in the map."""

    row: int
    column: int
    error: JsonNumber | None
    status: str
    step: int
    rank: int
    node: int


@dataclass(frozen=True)
class Heatmap:
    rows: list[str]  # modules in the order in which they ran; operators in a dump with no modules
    columns: list[str]
    cells: list[Cell]  # a place with no data has none
    truncated: bool  # if so, the rows and columns with the worst cells were kept


def heatmap(
    connection: Connection, analysis: int, axis: Axis, phase: PhaseName, at: Position
) -> Heatmap:
    """Modules against layers at one step and rank, against steps, or against ranks."""
    chosen = pairing_at(connection, analysis, at)
    query = (
        select(*cells.c["module", "status", "error", "node"], pairings.c.step, pairings.c.rank)
        .join(pairings, pairings.c.id == cells.c.pairing_id)
        .where(pairings.c.analysis_id == analysis, cells.c.phase == int(Phase[phase.upper()]))
        .where(
            *(
                pairings.c[name] == getattr(chosen, name)
                for name in ("step", "rank")
                if name != axis
            )
        )
    )
    frame = pd.read_sql(query.order_by(pairings.c.step, pairings.c.rank, cells.c.node), connection)
    if frame.empty:
        return Heatmap([], [], [], truncated=False)
    if axis == "layer":
        parts = frame["module"].str.extract(_LAYERED)
        within = parts["stack"] + ".*" + ("." + parts["inside"]).fillna("")
        frame["row"], frame["column"] = within.fillna(frame["module"]), parts["layer"].fillna("–")
    else:
        frame["row"], frame["column"] = frame["module"], frame[axis].astype(str)
    frame["row"] = frame["row"].replace("", "(root)")

    worst_first = frame.sort_values(["status", "error"], ascending=False, kind="stable")
    kept = frame["row"].isin(worst_first["row"].unique()[:MAX_ROWS])
    kept &= frame["column"].isin(worst_first["column"].unique()[:MAX_COLUMNS])
    rows = {name: index for index, name in enumerate(frame.loc[kept, "row"].unique())}
    names = sorted(
        frame.loc[kept, "column"].unique(), key=lambda name: (name.isdigit(), len(name), name)
    )
    columns = {name: index for index, name in enumerate(names)}
    shown = [
        Cell(
            rows[cell["row"]],
            columns[cell["column"]],
            None if pd.isna(cell["error"]) else number(cell["error"]),
            label(Status(cell["status"])),
            cell["step"],
            cell["rank"],
            cell["node"],
        )
        for cell in frame[kept].to_dict("records")
    ]
    return Heatmap(list(rows), names, shown, truncated=not kept.all())
