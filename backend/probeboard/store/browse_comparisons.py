"""Reads the aligned tree and rows of a stored comparison."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from sqlalchemy import ColumnElement, Connection, Table, func, select

from probeboard.analysis.diagnose import Status
from probeboard.analysis.measure import Evidence
from probeboard.analysis.results import JsonNumber, json_number
from probeboard.store.browse_runs import (
    CallFilter,
    CallView,
    FrameView,
    Position,
    SlotView,
    call_conditions,
    call_fields,
    find_at,
    label,
    optional,
    slot_views,
    stack_of,
)
from probeboard.store.errors import NotFoundError
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import nodes, pair_rows, pairings, snapshots
from probeboard.trace.arrays import ABSENT

StatusName: TypeAlias = Literal[
    "unchecked", "equal", "noise", "golden_only", "target_only", "unreadable", "inherited", "born"
]
Order: TypeAlias = Literal["position", "error", "status"]  # the last two put the worst first

_MAX_ROWS_OF_A_CALL = 2000


@dataclass(frozen=True)
class PairingView:
    step: int
    rank: int
    worst: str


@dataclass(frozen=True, kw_only=True)
class NodeView(CallView):
    target_call: int | None
    golden_call: int | None
    status: str
    worst: str  # of the call and all inside it
    error: JsonNumber | None


@dataclass(frozen=True)
class RowView:
    position: int
    node: int
    status: str
    evidence: str
    error: JsonNumber | None
    tolerance: JsonNumber | None
    metrics: dict[str, bool | int | JsonNumber] | None
    target: SlotView | None
    golden: SlotView | None


@dataclass(frozen=True)
class NodeDetail:
    node: NodeView
    ancestors: list[int]  # outermost first
    rows: list[RowView]
    target_stack: list[FrameView]
    golden_stack: list[FrameView]


def pairing_at(connection: Connection, analysis: int, at: Position) -> Any:
    return find_at(connection, select(pairings).filter_by(analysis_id=analysis), pairings, at)


def pairing_page(connection: Connection, analysis: int, window: Window) -> Page[PairingView]:
    return fetch_page(
        connection,
        select(pairings).filter_by(analysis_id=analysis),
        [pairings.c.step, pairings.c.rank],
        window,
        lambda row: PairingView(row.step, row.rank, label(Status(row.worst))),
    )


@dataclass(frozen=True)
class Selection:
    calls: CallFilter
    statuses: Sequence[StatusName] = ()
    order: Order = "position"

    def conditions(self, table: Table) -> list[ColumnElement[bool]]:
        codes = [int(Status[name.upper()]) for name in self.statuses]
        return call_conditions(nodes, self.calls) + ([table.c.status.in_(codes)] if codes else [])

    def keys(self, table: Table) -> list[ColumnElement[Any]]:
        _, position = table.primary_key
        if self.order == "position":
            return [position]
        return [-func.coalesce(table.c[self.order], -1), position]


def node_page(
    connection: Connection, pairing: Any, wanted: Selection, window: Window
) -> Page[NodeView]:
    query = select(nodes).filter_by(pairing_id=pairing.id).where(*wanted.conditions(nodes))
    return fetch_page(connection, query, wanted.keys(nodes), window, _node_view)


def row_page(
    connection: Connection, pairing: Any, wanted: Selection, window: Window
) -> Page[RowView]:
    query = select(pair_rows).filter_by(pairing_id=pairing.id).where(*wanted.conditions(pair_rows))
    if wanted.calls != CallFilter():
        query = query.join(
            nodes, (nodes.c.pairing_id == pairing.id) & (nodes.c.node == pair_rows.c.node)
        )
    page = fetch_page(connection, query, wanted.keys(pair_rows), window, lambda row: row)
    return Page(_row_views(connection, pairing, page.items), page.next_cursor)


def node_detail(connection: Connection, pairing: Any, node: int) -> NodeDetail:
    row = outer = _node_row(connection, pairing, node)
    ancestors: list[int] = []
    while outer.parent != ABSENT and outer.parent not in ancestors:
        ancestors.insert(0, outer.parent)
        outer = _node_row(connection, pairing, outer.parent)
    last = row.first_row + min(row.row_count, _MAX_ROWS_OF_A_CALL) - 1
    query = select(pair_rows).filter_by(pairing_id=pairing.id).order_by(pair_rows.c.position)
    rows = connection.execute(query.where(pair_rows.c.position.between(row.first_row, last))).all()
    target_stack, golden_stack = (
        [] if call == ABSENT else stack_of(connection, snapshot, call)
        for snapshot, call in zip(
            _sides(connection, pairing), (row.target_call, row.golden_call), strict=True
        )
    )
    views = _row_views(connection, pairing, rows)
    return NodeDetail(_node_view(row), ancestors, views, target_stack, golden_stack)


def number(value: float | None) -> JsonNumber | None:
    return None if value is None else json_number(value)


def _sides(connection: Connection, pairing: Any) -> list[Any]:
    return [
        connection.execute(select(snapshots).filter_by(id=snapshot)).one()
        for snapshot in (pairing.target_snapshot_id, pairing.golden_snapshot_id)
    ]


def _node_row(connection: Connection, pairing: Any, node: int) -> Any:
    row = connection.execute(select(nodes).filter_by(pairing_id=pairing.id, node=node)).first()
    if row is None:
        raise NotFoundError(f"There is no node {node} at step {pairing.step} rank {pairing.rank}.")
    return row


def _node_view(row: Any) -> NodeView:
    return NodeView(
        index=row.node,
        **call_fields(row),
        target_call=optional(row.target_call),
        golden_call=optional(row.golden_call),
        status=label(Status(row.status)),
        worst=label(Status(row.worst)),
        error=number(row.error),
    )


def _row_views(connection: Connection, pairing: Any, rows: Sequence[Any]) -> list[RowView]:
    target, golden = _sides(connection, pairing)
    ours = slot_views(connection, target, [row.target_slot for row in rows])
    theirs = slot_views(connection, golden, [row.golden_slot for row in rows])
    return [
        RowView(
            position=row.position,
            node=row.node,
            status=label(Status(row.status)),
            evidence=label(Evidence(row.evidence)),
            error=number(row.error),
            tolerance=number(row.tolerance),
            metrics=row.metrics and json.loads(row.metrics),
            target=ours.get(row.target_slot),
            golden=theirs.get(row.golden_slot),
        )
        for row in rows
    ]
