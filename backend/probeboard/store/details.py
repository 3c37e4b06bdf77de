"""One call or one value of a sheet, with both sides' records joined in."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probeboard.analysis.diagnose import Status
from probeboard.analysis.measure import Evidence
from probeboard.analysis.results import JsonNumber, json_number
from probeboard.analysis.views.names import figure, label
from probeboard.analysis.views.nodes import NodeView, describe_node
from probeboard.analysis.views.rows import ComparedRows
from probeboard.store import slots
from probeboard.store.sheets import Sheet, Side
from probeboard.store.slots import CallRecord, SlotView, TrendPoint
from probeboard.trace.arrays import ABSENT

_MAX_ROWS_OF_A_CALL = 2000
_MAX_USERS = 12


@dataclass(frozen=True)
class RowView:
    """A value, or a pair of them. In a run alone only the target is there."""

    position: int
    node: int
    target: SlotView | None
    golden: SlotView | None
    status: str = "unchecked"
    evidence: str = "none"
    error: JsonNumber | None = None
    tolerance: JsonNumber | None = None
    rule: str | None = None  # the one that set the tolerance
    cosine: JsonNumber | None = None  # like the error, an estimate if the evidence is a sketch
    metrics: dict[str, JsonNumber] | None = None  # where tensors were compared


@dataclass(frozen=True)
class Link:
    node: int
    name: str
    module: str | None


@dataclass(frozen=True, kw_only=True)
class LinkedRow(RowView):
    producer: Link | None
    users: list[Link]  # the first few
    user_count: int


@dataclass(frozen=True)
class NodeDetail:
    node: NodeView
    ancestors: list[int]  # outermost first
    rows: list[LinkedRow]
    target: CallRecord | None
    golden: CallRecord | None


@dataclass(frozen=True)
class Trend:
    target: list[TrendPoint]
    golden: list[TrendPoint]


def node_detail(sheet: Sheet, node: int) -> NodeDetail:
    outline = sheet.outline
    sheet.check("node", node, len(outline))
    calls = {side: int(getattr(outline, f"{side}_call")[node]) for side in sheet.sides}
    records = {
        side: slots.call_record(sheet.connection, sheet.sides[side], call)
        for side, call in calls.items()
        if call != ABSENT
    }
    rows = row_views(sheet, sheet.rows.rows_of(node)[:_MAX_ROWS_OF_A_CALL])
    return NodeDetail(
        node=describe_node(outline, node),
        ancestors=outline.ancestors(node),
        rows=[_linked(sheet, row) for row in rows],
        target=records.get("target"),
        golden=records.get("golden"),
    )


def row_views(sheet: Sheet, positions: Sequence[int]) -> list[RowView]:
    rows = sheet.rows
    views: dict[Side, list[SlotView | None]] = {"golden": [None] * len(positions)}
    for side, snapshot in sheet.sides.items():
        indices = getattr(rows, f"{side}_slot")[np.array(positions, int)].tolist()
        views[side] = [*map(slots.slot_views(sheet.connection, snapshot, indices).get, indices)]
    return [
        _judged(rows, row, *sides)
        if isinstance(rows, ComparedRows)
        else RowView(row, int(rows.node[row]), *sides)
        for row, sides in zip(
            positions, zip(views["target"], views["golden"], strict=True), strict=True
        )
    ]


def slots_of_row(sheet: Sheet, row: int) -> dict[Side, int]:
    """The sides that have this value, each with its slot."""
    sheet.check("row", row, len(sheet.rows.node))
    found = {side: int(getattr(sheet.rows, f"{side}_slot")[row]) for side in sheet.sides}
    return {side: slot for side, slot in found.items() if slot != ABSENT}


def trend(sheet: Sheet, row: int) -> Trend:
    points = {
        side: slots.trend(sheet.connection, sheet.sides[side], slot)
        for side, slot in slots_of_row(sheet, row).items()
    }
    return Trend(points.get("target", []), points.get("golden", []))


def _judged(
    rows: ComparedRows, row: int, target: SlotView | None, golden: SlotView | None
) -> RowView:
    metrics = rows.metrics_of(row)
    return RowView(
        position=row,
        node=int(rows.node[row]),
        target=target,
        golden=golden,
        status=label(Status(rows.status[row])),
        evidence=label(Evidence(rows.evidence[row])),
        error=figure(rows.error[row]),
        tolerance=figure(rows.tolerance[row]),
        rule=rows.rule[row] if len(rows.rule) else None,
        cosine=figure(rows.cosine[row]),
        metrics={name: json_number(one) for name, one in metrics.items()} if metrics else None,
    )


def _linked(sheet: Sheet, row: RowView) -> LinkedRow:
    def link(node: int) -> Link:
        return Link(node, sheet.outline.name[node], sheet.outline.module[node])

    source, users = sheet.rows.source[row.position], sheet.rows.users_of(row.position)
    is_own = source in (ABSENT, row.position)
    return LinkedRow(
        **vars(row),
        producer=None if is_own else link(int(sheet.rows.node[source])),
        users=[link(node) for node in users[:_MAX_USERS].tolist()],
        user_count=len(users),
    )
