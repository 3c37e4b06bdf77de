"""Writes and deletes the calls and values of runs."""

import hashlib
import json
from collections.abc import Mapping
from enum import IntFlag
from typing import Any

import numpy as np
import orjson
from sqlalchemy import Connection, Table, delete, exists, insert, select
from sqlalchemy.exc import IntegrityError

from probeboard.store import schema
from probeboard.store.database import insert_columns
from probeboard.store.schema import slot_values, snapshots, structures
from probeboard.trace import Trace
from probeboard.trace.arrays import ABSENT

STATISTICS = ("max", "min", "mean", "norm")


class ValueFlag(IntFlag):
    """Bits 0 to 3 say which of the statistics are NaN, which their columns hold as NULL."""

    NONFINITE = 16
    HAS_TENSOR = 32


def write_trace(connection: Connection, run: int, trace: Trace) -> None:
    slots = trace.slots
    new = insert(snapshots).values(
        run_id=run,
        step=trace.step,
        rank=trace.rank,
        structure_id=_store_structure(connection, trace),
        call_count=len(trace.calls),
        slot_count=len(slots),
    )
    snapshot = connection.execute(new.returning(snapshots.c.id)).scalar_one()
    flags = (slots.known & np.isnan(slots.statistics)) @ (1 << np.arange(len(STATISTICS)))
    flags += ValueFlag.NONFINITE * slots.nonfinite + ValueFlag.HAS_TENSOR * slots.location.astype(
        bool
    )
    columns = {
        **dict(zip(STATISTICS, slots.statistics.T, strict=True)),
        "flags": flags,
        "checksum": slots.checksum,
        "value": [None if value is None else str(value) for value in slots.value],
    }
    insert_columns(connection, slot_values, snapshot, columns)


def delete_traces(connection: Connection, run: int) -> None:
    owned = select(snapshots.c.id).where(snapshots.c.run_id == run)
    connection.execute(delete(slot_values).where(slot_values.c.snapshot_id.in_(owned)))
    connection.execute(delete(snapshots).where(snapshots.c.run_id == run))
    is_unused = ~exists().where(snapshots.c.structure_id == structures.c.id)
    unused = select(structures.c.id).where(is_unused)
    for table in (schema.calls, schema.slots, schema.forms, schema.stacks):
        connection.execute(delete(table).where(table.c.structure_id.in_(unused)))
    connection.execute(delete(structures).where(is_unused))


def _store_structure(connection: Connection, trace: Trace) -> int:
    tables = _structure_tables(trace)
    content = orjson.dumps(list(tables.values()), option=orjson.OPT_SERIALIZE_NUMPY)
    digest = hashlib.sha256(content).hexdigest()
    existing = select(structures.c.id).where(structures.c.digest == digest)
    structure: int | None = connection.scalar(existing)
    if structure is not None:
        return structure
    try:
        with connection.begin_nested():
            new = insert(structures).values(digest=digest).returning(structures.c.id)
            structure = int(connection.execute(new).scalar_one())
    except IntegrityError:  # another worker has just stored it
        return int(connection.execute(existing).scalar_one())
    for table, columns in tables.items():
        insert_columns(connection, table, structure, columns)
    return structure


def _structure_tables(trace: Trace) -> dict[Table, Mapping[str, Any]]:
    calls, forms = trace.calls, trace.slots.forms
    described = ("name", "kind", "operator", "phase", "module", "parent", "micro_step", "stack")
    return {
        schema.calls: {
            **{name: getattr(calls, name) for name in described},
            "children": np.bincount(calls.parent[calls.parent != ABSENT], minlength=len(calls)),
            "recomputed": calls.repeats != ABSENT,
            "first_slot": trace.first_slot[:-1],
            "slot_count": np.diff(trace.first_slot),
        },
        schema.slots: {"call": trace.slots.call, "form": trace.slots.form},
        schema.forms: {
            **{
                name: [getattr(form, name) for form in forms] for name in ("key", "suffix", "dtype")
            },
            "role": [int(form.role) for form in forms],
            "kind": [int(form.kind) for form in forms],
            "shape": [json.dumps(form.shape) for form in forms],
        },
        schema.stacks: {"frames": [json.dumps(stack) for stack in trace.stacks]},
    }
