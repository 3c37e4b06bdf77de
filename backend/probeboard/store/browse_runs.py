"""Reads the calls, slots and stacks of a stored run."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, TypeAlias, TypedDict

from sqlalchemy import ColumnElement, Connection, Select, Table, func, select

from probeboard.analysis.results import JsonNumber, json_number
from probeboard.store.errors import NotFoundError
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import calls, forms, slot_values, slots, snapshots, stacks
from probeboard.store.traces import STATISTICS, ValueFlag
from probeboard.trace import CallKind, Frame, Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT

PhaseName: TypeAlias = Literal["forward", "backward", "optimizer"]
SlotOrder: TypeAlias = Literal["position", "max", "min", "norm"]


@dataclass(frozen=True)
class Position:
    """A step and a rank. None takes the first that there is."""

    step: int | None = None
    rank: int | None = None


@dataclass(frozen=True)
class CallFilter:
    parent: int | None = None  # -1 for the top level
    phase: PhaseName | None = None
    micro_step: int | None = None
    name: str | None = None
    search: str | None = None  # in the name or the module's path


@dataclass(frozen=True)
class SnapshotView:
    step: int
    rank: int
    calls: int
    values: int


class CallFields(TypedDict):
    name: str
    kind: str
    operator: str
    phase: str
    module: str | None
    parent: int | None
    children: int
    micro_step: int | None
    recomputed: bool


@dataclass(frozen=True, kw_only=True)
class CallView:
    index: int
    name: str
    kind: str
    operator: str
    phase: str
    module: str | None
    parent: int | None
    children: int
    micro_step: int | None
    recomputed: bool


@dataclass(frozen=True)
class SlotView:
    index: int
    call: int
    name: str
    role: str
    key: str
    kind: str
    dtype: str
    shape: list[int]
    max: JsonNumber | None
    min: JsonNumber | None
    mean: JsonNumber | None
    norm: JsonNumber | None
    checksum: str | None
    value: str | None
    has_tensor: bool


@dataclass(frozen=True)
class FrameView:
    file: str
    line: int
    function: str
    code: str
    library: bool


@dataclass(frozen=True)
class CallDetail:
    call: CallView
    slots: list[SlotView]
    stack: list[FrameView]  # innermost first


def label(member: IntEnum) -> str:
    return member.name.lower()


def optional(index: int) -> int | None:
    return None if index == ABSENT else index


def find_at(connection: Connection, query: Select[Any], table: Table, at: Position) -> Any:
    """The row of `snapshots` or `pairings` at a step and rank."""
    wanted = {name: value for name, value in vars(at).items() if value is not None}
    query = query.where(*(table.c[name] == value for name, value in wanted.items()))
    row = connection.execute(query.order_by(table.c.step, table.c.rank).limit(1)).first()
    if row is None:
        place = " ".join(f"{name} {value}" for name, value in wanted.items())
        raise NotFoundError(f"There is no data at {place}." if place else "There is no data yet.")
    return row


def snapshot_at(connection: Connection, run: int, at: Position) -> Any:
    return find_at(connection, select(snapshots).where(snapshots.c.run_id == run), snapshots, at)


def snapshot_page(connection: Connection, run: int, window: Window) -> Page[SnapshotView]:
    return fetch_page(
        connection,
        select(snapshots).where(snapshots.c.run_id == run),
        [snapshots.c.step, snapshots.c.rank],
        window,
        lambda row: SnapshotView(row.step, row.rank, row.call_count, row.slot_count),
    )


def call_conditions(table: Table, wanted: CallFilter) -> list[ColumnElement[bool]]:
    """For `calls` or `nodes`."""
    phase = None if wanted.phase is None else int(Phase[wanted.phase.upper()])
    exact = {
        "parent": wanted.parent,
        "phase": phase,
        "micro_step": wanted.micro_step,
        "name": wanted.name,
    }
    conditions = [table.c[name] == value for name, value in exact.items() if value is not None]
    if wanted.search:
        in_name = table.c.name.icontains(wanted.search, autoescape=True)
        conditions.append(in_name | table.c.module.icontains(wanted.search, autoescape=True))
    return conditions


def call_fields(row: Any) -> CallFields:
    """From a row of `calls` or `nodes`."""
    return {
        "name": row.name,
        "kind": label(CallKind(row.kind)),
        "operator": row.operator,
        "phase": label(Phase(row.phase)),
        "module": row.module,
        "parent": optional(row.parent),
        "children": row.children,
        "micro_step": optional(row.micro_step),
        "recomputed": row.recomputed,
    }


def call_page(
    connection: Connection, snapshot: Any, wanted: CallFilter, window: Window
) -> Page[CallView]:
    query = select(calls).filter_by(structure_id=snapshot.structure_id)
    query = query.where(*call_conditions(calls, wanted))
    return fetch_page(connection, query, [calls.c.call], window, _call_view)


def call_detail(connection: Connection, snapshot: Any, call: int) -> CallDetail:
    row = _call_row(connection, snapshot, call)
    values = slot_views(
        connection, snapshot, range(row.first_slot, row.first_slot + row.slot_count)
    )
    return CallDetail(_call_view(row), list(values.values()), stack_of(connection, snapshot, call))


def stack_of(connection: Connection, snapshot: Any, call: int) -> list[FrameView]:
    index = _call_row(connection, snapshot, call).stack
    query = select(stacks.c.frames).filter_by(structure_id=snapshot.structure_id, stack=index)
    frames = [Frame(*frame) for frame in json.loads(connection.scalar(query) or "[]")]
    return [FrameView(*frame, library=frame.is_library) for frame in frames]


def slot_page(
    connection: Connection,
    snapshot: Any,
    wanted: CallFilter,
    window: Window,
    *,
    order: SlotOrder = "position",
    nonfinite: bool = False,
) -> Page[SlotView]:
    """By `max` or `norm` the largest come first, by `min` the lowest."""
    query = _slot_query(snapshot).where(*call_conditions(calls, wanted))
    if nonfinite:
        query = query.where(slot_values.c.flags.bitwise_and(int(ValueFlag.NONFINITE)) != 0)
    keys: list[ColumnElement[Any]] = [slot_values.c.slot]
    if order != "position":
        column = slot_values.c[order]
        keys.insert(0, func.coalesce(column if order == "min" else -column, math.inf))
    return fetch_page(connection, query, keys, window, _slot_view)


def slot_views(
    connection: Connection, snapshot: Any, indices: Collection[int]
) -> dict[int, SlotView]:
    query = _slot_query(snapshot).where(slot_values.c.slot.in_(list(indices)))
    return {
        row.slot: _slot_view(row) for row in connection.execute(query.order_by(slot_values.c.slot))
    }


def _call_row(connection: Connection, snapshot: Any, call: int) -> Any:
    row = connection.execute(
        select(calls).filter_by(structure_id=snapshot.structure_id, call=call)
    ).first()
    if row is None:
        raise NotFoundError(
            f"There is no call {call} at step {snapshot.step} rank {snapshot.rank}."
        )
    return row


def _call_view(row: Any) -> CallView:
    return CallView(index=row.call, **call_fields(row))


def _slot_query(snapshot: Any) -> Select[Any]:
    structure = snapshot.structure_id
    described = forms.c["role", "key", "suffix", "kind", "dtype", "shape"]
    return (
        select(slot_values, slots.c.call, calls.c.name, *described)
        .select_from(slot_values)
        .join(slots, (slots.c.structure_id == structure) & (slots.c.slot == slot_values.c.slot))
        .join(forms, (forms.c.structure_id == structure) & (forms.c.form == slots.c.form))
        .join(calls, (calls.c.structure_id == structure) & (calls.c.call == slots.c.call))
        .where(slot_values.c.snapshot_id == snapshot.id)
    )


def _slot_view(row: Any) -> SlotView:
    numbers = [
        math.nan if row.flags >> bit & 1 else getattr(row, n) for bit, n in enumerate(STATISTICS)
    ]
    largest, lowest, mean, norm = (None if n is None else json_number(n) for n in numbers)
    return SlotView(
        index=row.slot,
        call=row.call,
        name=row.name + row.suffix,
        role=label(Role(row.role)),
        key=row.key,
        kind=label(ValueKind(row.kind)),
        dtype=row.dtype,
        shape=json.loads(row.shape),
        max=largest,
        min=lowest,
        mean=mean,
        norm=norm,
        checksum=row.checksum,
        value=row.value,
        has_tensor=bool(row.flags & ValueFlag.HAS_TENSOR),
    )
