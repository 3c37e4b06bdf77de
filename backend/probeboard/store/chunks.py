"""Calls and slots, a few hundred to a database row.

A row for each took as long to write as the dump takes to parse, all of it under SQLite's one write
lock. A chunk of calls is a JSON list of `StoredCall`. A chunk of slots has a fixed-width record for
each, so that SQL can still cut out just one, and JSON for the rest: [checksums, values].
"""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
import orjson
from sqlalchemy import Connection, LargeBinary, func, select

from probeboard.core.masking import is_placeholder
from probeboard.store.schema import call_chunks, slot_chunks
from probeboard.trace import Count, Slots, Trace

_CHUNK_SIZE = 256

_RECORD = np.dtype(
    [
        ("statistics", "<f8", 4),
        ("known", "?", 4),
        ("nonfinite_count", "<i8"),  # of elements; 0 also where the dump does not say
        ("call", "<i4"),
        ("form", "<i4"),
        ("nonfinite", "?"),
        ("has_tensor", "?"),
    ]
)


class StoredCall(NamedTuple):
    name: str
    module: str | None
    stack: int  # ABSENT if it has none
    first_slot: int
    slot_count: int


class StoredSlot(NamedTuple):
    record: np.void
    checksum: str | None
    value: str | None


def call_columns(trace: Trace) -> dict[str, list[Any]]:
    """The rows of `call_chunks`, by column."""
    numbers = trace.calls.stack, trace.first_slot[:-1], np.diff(trace.first_slot)
    columns = trace.calls.name, trace.calls.module, *(one.tolist() for one in numbers)
    calls = list(zip(*columns, strict=True))
    return {"calls": [orjson.dumps(calls[chunk]).decode() for chunk in _chunks(len(calls))]}


def read_calls(
    connection: Connection, structure: int, calls: Collection[int]
) -> dict[int, StoredCall]:
    wanted = call_chunks.c.chunk.in_({call // _CHUNK_SIZE for call in calls})
    rows = connection.execute(select(call_chunks).filter_by(structure_id=structure).where(wanted))
    chunks = {row.chunk: orjson.loads(row.calls) for row in rows}
    return {call: StoredCall(*chunks[call // _CHUNK_SIZE][call % _CHUNK_SIZE]) for call in calls}


def find_call(connection: Connection, structure: int, name: str) -> StoredCall | None:
    mentions = call_chunks.c.calls.contains(orjson.dumps(name).decode(), autoescape=True)
    query = select(call_chunks.c.calls).filter_by(structure_id=structure).where(mentions)
    chunks = connection.scalars(query.order_by(call_chunks.c.chunk)).all()
    calls = (StoredCall(*call) for chunk in chunks for call in orjson.loads(chunk))
    return next((call for call in calls if call.name == name), None)


def slot_columns(slots: Slots) -> dict[str, list[Any]]:
    """The rows of `slot_chunks`, by column."""
    records = np.empty(len(slots), _RECORD)
    for name in ("statistics", "known", "call", "form", "nonfinite"):
        records[name] = getattr(slots, name)
    flawed = slots.counts[:, [Count.NAN, Count.PLUS_INF, Count.MINUS_INF]].sum(axis=1)
    records["nonfinite_count"] = np.maximum(flawed, 0)
    records["has_tensor"] = slots.location.astype(bool)
    checksums = slots.checksum.tolist()
    values = [None if value is None else str(value) for value in slots.value.tolist()]
    chunks = _chunks(len(slots))
    return {
        "has_nonfinite": [bool(slots.nonfinite[chunk].any()) for chunk in chunks],
        "records": [records[chunk].tobytes() for chunk in chunks],
        "texts": [orjson.dumps([checksums[chunk], values[chunk]]) for chunk in chunks],
    }


def read_slots(
    connection: Connection, snapshot: int, slots: Collection[int]
) -> dict[int, StoredSlot]:
    """Those of the slots that the snapshot has."""
    wanted = slot_chunks.c.chunk.in_({slot // _CHUNK_SIZE for slot in slots})
    rows = connection.execute(select(slot_chunks).filter_by(snapshot_id=snapshot).where(wanted))
    chunks = {
        row.chunk: (np.frombuffer(row.records, _RECORD), *orjson.loads(row.texts)) for row in rows
    }
    found = {}
    for slot in slots:
        chunk, place = divmod(slot, _CHUNK_SIZE)
        if chunk in chunks and place < len(chunks[chunk][0]):
            found[slot] = StoredSlot(*(column[place] for column in chunks[chunk]))
    return found


def hold(connection: Connection, snapshot: int, slots: Slots) -> bool:
    """Whether it has these statistics, checksums and values. It must have as many slots."""
    query = select(slot_chunks).filter_by(snapshot_id=snapshot).order_by(slot_chunks.c.chunk)
    for row, chunk in zip(connection.execute(query).all(), _chunks(len(slots)), strict=True):
        statistics = np.frombuffer(row.records, _RECORD)["statistics"]
        checksums, values = orjson.loads(row.texts)
        if not (
            np.array_equal(statistics, slots.statistics[chunk], equal_nan=True)
            and checksums == slots.checksum[chunk].tolist()
            and all(map(_is_same_value, values, slots.value[chunk]))
        ):
            return False
    return True


def _is_same_value(stored: str | None, value: object) -> bool:
    """The first release stored strings unmasked."""
    if stored is None or is_placeholder(stored):
        return stored == value
    return stored == str(value) or is_placeholder(str(value))


def read_across(
    connection: Connection, snapshots: Collection[int], slot: int
) -> dict[int, np.void]:
    """By snapshot, the record of a slot that all of them have."""
    chunk, place = divmod(slot, _CHUNK_SIZE)
    size = _RECORD.itemsize
    record = func.substr(slot_chunks.c.records, place * size + 1, size, type_=LargeBinary)
    owner = slot_chunks.c.snapshot_id
    query = select(owner, record).where(owner.in_(snapshots), slot_chunks.c.chunk == chunk)
    return {one: np.frombuffer(data, _RECORD)[0] for one, data in connection.execute(query)}


def nonfinite_slots(connection: Connection, snapshot: int, start: int) -> Iterator[int]:
    """In order, from `start` on."""
    flagged = (
        select(slot_chunks.c.chunk)
        .filter_by(snapshot_id=snapshot, has_nonfinite=True)
        .where(slot_chunks.c.chunk >= start // _CHUNK_SIZE)
    )
    for chunk in connection.scalars(flagged.order_by(slot_chunks.c.chunk)).all():
        query = select(slot_chunks.c.records).filter_by(snapshot_id=snapshot, chunk=chunk)
        records = np.frombuffer(connection.execute(query).scalar_one(), _RECORD)
        slots = chunk * _CHUNK_SIZE + np.flatnonzero(records["nonfinite"])
        yield from slots[slots >= start].tolist()


def _chunks(count: int) -> list[slice]:
    return [slice(start, start + _CHUNK_SIZE) for start in range(0, count, _CHUNK_SIZE)]
