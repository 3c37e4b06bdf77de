"""Reads the slots and stacks of a stored run."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from sqlalchemy import Connection, select

from probeboard.analysis.results import JsonNumber, json_number
from probeboard.analysis.views.names import label
from probeboard.core.masking import mask_key, mask_source, mask_value
from probeboard.store import chunks
from probeboard.store.paging import Page, Window
from probeboard.store.schema import forms, snapshots, stacks
from probeboard.trace import Frame, Role, ValueKind

_STATISTICS = ("max", "min", "mean", "norm")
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
    row = chunks.read_calls(connection, structure, [call])[call]
    query = select(stacks.c.frames).filter_by(structure_id=structure, stack=row.stack)
    frames = [Frame(*frame) for frame in json.loads(connection.scalar(query) or "[]")]
    # An earlier release stored source lines and strings unmasked.
    stack = [FrameView(*one[:3], mask_source(one.code), library=one.is_library) for one in frames]
    return CallRecord(
        snapshot.run_id, snapshot.step, max(snapshot.rank, 0), row.name, row.module, stack
    )


def slot_page(
    connection: Connection, snapshot: Any, window: Window, *, nonfinite: bool = False
) -> Page[SlotView]:
    start = min(window.start, snapshot.slot_count)
    following: Iterable[int] = range(start, snapshot.slot_count)
    if nonfinite:
        following = chunks.nonfinite_slots(connection, snapshot.id, start)
    shown = list(islice(following, window.limit + 1))
    cursor = str(shown.pop()) if len(shown) > window.limit else None
    return Page(list(slot_views(connection, snapshot, shown).values()), cursor)


def slot_views(
    connection: Connection, snapshot: Any, indices: Collection[int]
) -> dict[int, SlotView]:
    stored = chunks.read_slots(connection, snapshot.id, indices)
    owners = {index: int(slot.record["call"]) for index, slot in stored.items()}
    calls = chunks.read_calls(connection, snapshot.structure_id, owners.values())
    wanted = forms.c.form.in_({int(slot.record["form"]) for slot in stored.values()})
    query = select(forms).filter_by(structure_id=snapshot.structure_id).where(wanted)
    described = {form.form: form for form in connection.execute(query)}
    return {
        index: _slot_view(index, slot, calls[owners[index]].name, described[slot.record["form"]])
        for index, slot in stored.items()
    }


def trend(connection: Connection, snapshot: Any, slot: int) -> list[TrendPoint]:
    """The statistics of the slot with this one's name, at each step of its rank."""
    view = slot_views(connection, snapshot, [slot])[slot]
    call = chunks.read_calls(connection, snapshot.structure_id, [view.call])[view.call].name
    of_rank = select(snapshots).filter_by(run_id=snapshot.run_id, rank=snapshot.rank)
    latest = connection.execute(of_rank.order_by(snapshots.c.step.desc()).limit(_MAX_STEPS)).all()

    places: dict[int, int | None] = {snapshot.structure_id: slot}
    holders: dict[int, list[int]] = defaultdict(list)
    for one in latest:
        if one.structure_id not in places:
            places[one.structure_id] = _find_slot(connection, one, call, view.name)
        if (place := places[one.structure_id]) is not None:
            holders[place].append(one.id)
    records: dict[int, np.void] = {}
    for place, ids in holders.items():
        records |= chunks.read_across(connection, ids, place)
    return [
        TrendPoint(**_statistics(records[one.id]), step=one.step)
        for one in reversed(latest)
        if one.id in records
    ]


def _find_slot(connection: Connection, snapshot: Any, call: str, name: str) -> int | None:
    row = chunks.find_call(connection, snapshot.structure_id, call)
    if row is None:
        return None
    views = slot_views(connection, snapshot, range(row.first_slot, row.first_slot + row.slot_count))
    return next((index for index, view in views.items() if view.name == name), None)


def _statistics(record: np.void) -> dict[str, JsonNumber | None]:
    figures = zip(_STATISTICS, record["statistics"].tolist(), record["known"], strict=True)
    return {name: json_number(figure) if is_known else None for name, figure, is_known in figures}


def _slot_view(index: int, slot: chunks.StoredSlot, call: str, form: Any) -> SlotView:
    is_text, key = form.dtype == "str", mask_key(form.key)
    return SlotView(
        index=index,
        call=int(slot.record["call"]),
        name=call + form.suffix.replace(form.key, key),
        role=label(Role(form.role)),
        key=key,
        kind=label(ValueKind(form.kind)),
        dtype=form.dtype,
        shape=json.loads(form.shape),
        **_statistics(slot.record),
        device=form.device,
        nonfinite_count=int(slot.record["nonfinite_count"]) or None,
        checksum=slot.checksum,
        value=mask_value(form.key, slot.value) if is_text and slot.value else slot.value,
        has_tensor=bool(slot.record["has_tensor"]),
    )
