"""Reads the slots and stacks of a stored run."""

import json
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, select, tuple_

from probeboard.analysis.results import JsonNumber, json_number
from probeboard.analysis.views.names import label
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import calls, forms, slot_values, slots, snapshots, stacks
from probeboard.store.traces import STATISTICS, ValueFlag
from probeboard.trace import Frame, Role, ValueKind

_MAX_STEPS = 5000  # of a trend; the latest are kept


@dataclass(frozen=True)
class Statistics:
    max: JsonNumber | None
    min: JsonNumber | None
    mean: JsonNumber | None
    norm: JsonNumber | None


@dataclass(frozen=True)
class SlotView(Statistics):
    index: int
    call: int
    name: str
    role: str
    key: str
    kind: str
    dtype: str
    shape: list[int]
    device: str | None
    nonfinite_count: int | None
    checksum: str | None
    value: str | None
    has_tensor: bool


@dataclass(frozen=True)
class TrendPoint(Statistics):
    step: int


@dataclass(frozen=True)
class FrameView:
    file: str
    line: int
    function: str
    code: str
    library: bool


@dataclass(frozen=True)
class CallRecord:
    """A call as its own run knows it."""

    run: int
    step: int
    rank: int
    name: str
    module: str | None
    stack: list[FrameView]  # innermost first


def call_record(connection: Connection, snapshot: Any, call: int) -> CallRecord:
    structure = snapshot.structure_id
    row = connection.execute(select(calls).filter_by(structure_id=structure, call=call)).one()
    query = select(stacks.c.frames).filter_by(structure_id=structure, stack=row.stack)
    frames = [Frame(*frame) for frame in json.loads(connection.scalar(query) or "[]")]
    stack = [FrameView(*frame, library=frame.is_library) for frame in frames]
    return CallRecord(
        snapshot.run_id, snapshot.step, max(snapshot.rank, 0), row.name, row.module, stack
    )


def slot_page(
    connection: Connection, snapshot: Any, window: Window, *, nonfinite: bool = False
) -> Page[SlotView]:
    query = _slot_query(snapshot)
    if nonfinite:
        query = query.where(slot_values.c.flags.bitwise_and(int(ValueFlag.NONFINITE)) != 0)
    return fetch_page(connection, query, [slot_values.c.slot], window, _slot_view)


def slot_views(
    connection: Connection, snapshot: Any, indices: Collection[int]
) -> dict[int, SlotView]:
    query = _slot_query(snapshot).where(slot_values.c.slot.in_(list(indices)))
    return {row.slot: _slot_view(row) for row in connection.execute(query)}


def trend(connection: Connection, snapshot: Any, slot: int) -> list[TrendPoint]:
    """The statistics of the slot with this one's name, at each step of its rank."""
    named = connection.execute(_slot_query(snapshot).where(slot_values.c.slot == slot)).one()
    of_rank = select(snapshots).filter_by(run_id=snapshot.run_id, rank=snapshot.rank)
    latest = connection.execute(of_rank.order_by(snapshots.c.step.desc()).limit(_MAX_STEPS)).all()
    places = {snapshot.structure_id: slot}
    for structure in {one.structure_id for one in latest} - {snapshot.structure_id}:
        places[structure] = _find_slot(connection, structure, named.name, named.suffix)
    keys = [(one.id, places[one.structure_id]) for one in latest]
    query = (
        select(slot_values, snapshots.c.step)
        .join(snapshots, snapshots.c.id == slot_values.c.snapshot_id)
        .where(slot_values.c.snapshot_id.in_([one.id for one in latest]))
        .where(slot_values.c.slot.in_(set(places.values())))
        .where(tuple_(slot_values.c.snapshot_id, slot_values.c.slot).in_(keys))
    )
    rows = connection.execute(query.order_by(snapshots.c.step))
    return [TrendPoint(**_statistics(row), step=row.step) for row in rows]


def _find_slot(connection: Connection, structure: int, name: str, suffix: str) -> int:
    """-1 if the structure has none of that name."""
    call = connection.execute(select(calls).filter_by(structure_id=structure, name=name)).first()
    if call is None:
        return -1
    query = (
        select(slots.c.slot)
        .join(forms, (forms.c.structure_id == structure) & (forms.c.form == slots.c.form))
        .where(slots.c.structure_id == structure, forms.c.suffix == suffix)
        .where(slots.c.slot.between(call.first_slot, call.first_slot + call.slot_count - 1))
    )
    slot: int | None = connection.scalar(query)
    return -1 if slot is None else slot


def _slot_query(snapshot: Any) -> Select[Any]:
    structure = snapshot.structure_id
    described = forms.c["role", "key", "suffix", "kind", "dtype", "shape", "device"]
    return (
        select(slot_values, slots.c.call, calls.c.name, *described)
        .select_from(slot_values)
        .join(slots, (slots.c.structure_id == structure) & (slots.c.slot == slot_values.c.slot))
        .join(forms, (forms.c.structure_id == structure) & (forms.c.form == slots.c.form))
        .join(calls, (calls.c.structure_id == structure) & (calls.c.call == slots.c.call))
        .where(slot_values.c.snapshot_id == snapshot.id)
    )


def _statistics(row: Any) -> dict[str, JsonNumber | None]:
    numbers = {
        name: math.nan if row.flags >> bit & 1 else getattr(row, name)
        for bit, name in enumerate(STATISTICS)
    }
    return {name: None if n is None else json_number(n) for name, n in numbers.items()}


def _slot_view(row: Any) -> SlotView:
    return SlotView(
        index=row.slot,
        call=row.call,
        name=row.name + row.suffix,
        role=label(Role(row.role)),
        key=row.key,
        kind=label(ValueKind(row.kind)),
        dtype=row.dtype,
        shape=json.loads(row.shape),
        **_statistics(row),
        device=row.device,
        nonfinite_count=row.nonfinite_count,
        checksum=row.checksum,
        value=row.value,
        has_tensor=bool(row.flags & ValueFlag.HAS_TENSOR),
    )
