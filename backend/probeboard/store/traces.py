"""Writes and deletes the calls and values of runs."""

import hashlib
import json
from collections.abc import Callable, Mapping
from enum import IntFlag
from typing import Any, TypeAlias

import numpy as np
import orjson
from sqlalchemy import Connection, Table, delete, exists, insert, select
from sqlalchemy.exc import IntegrityError

from probeboard.analysis.views.outline import outline_of_run
from probeboard.analysis.views.rows import Flows
from probeboard.store import schema
from probeboard.store.blocks import write_blocks
from probeboard.store.database import insert_columns
from probeboard.store.pairings import pack_sheet
from probeboard.store.schema import slot_values, snapshots, structures
from probeboard.trace import Count, Slots, Trace

STATISTICS = ("max", "min", "mean", "norm")

_Columns: TypeAlias = Mapping[str, Any]


class ValueFlag(IntFlag):
    """Bits 0 to 3 say which of the statistics are NaN, which their columns hold as NULL."""

    NONFINITE = 16
    HAS_TENSOR = 32


def prepare_trace(run: int, trace: Trace) -> Callable[[Connection], None]:
    """Do the work now, and return the write, so that the database is not locked meanwhile."""
    tables, values = _structure_tables(trace), _value_columns(trace.slots)
    content = orjson.dumps(list(tables.values()), option=orjson.OPT_SERIALIZE_NUMPY)
    digest = hashlib.sha256(content).hexdigest()
    packed = pack_sheet(outline_of_run(trace), Flows.of_run(trace))

    def write(connection: Connection) -> None:
        new = insert(snapshots).values(
            run_id=run,
            step=trace.step,
            rank=trace.rank,
            structure_id=_store_structure(connection, digest, tables),
            call_count=len(trace.calls),
            slot_count=len(trace.slots),
            micro_steps=int(trace.calls.micro_step.max(initial=-1)) + 1,
        )
        snapshot = connection.execute(new.returning(snapshots.c.id)).scalar_one()
        insert_columns(connection, slot_values, snapshot, values)
        write_blocks(connection, packed, snapshot_id=snapshot)

    return write


def delete_traces(connection: Connection, run: int) -> None:
    owned = select(snapshots.c.id).where(snapshots.c.run_id == run)
    connection.execute(delete(slot_values).where(slot_values.c.snapshot_id.in_(owned)))
    connection.execute(delete(snapshots).where(snapshots.c.run_id == run))
    is_unused = ~exists().where(snapshots.c.structure_id == structures.c.id)
    unused = select(structures.c.id).where(is_unused)
    for table in (schema.calls, schema.slots, schema.forms, schema.stacks):
        connection.execute(delete(table).where(table.c.structure_id.in_(unused)))
    connection.execute(delete(structures).where(is_unused))


def _value_columns(slots: Slots) -> _Columns:
    flags = (slots.known & np.isnan(slots.statistics)) @ (1 << np.arange(len(STATISTICS)))
    flags += ValueFlag.NONFINITE * slots.nonfinite
    flags += ValueFlag.HAS_TENSOR * slots.location.astype(bool)
    flawed = slots.counts[:, [Count.NAN, Count.PLUS_INF, Count.MINUS_INF]].sum(axis=1)
    return {
        **dict(zip(STATISTICS, slots.statistics.T, strict=True)),
        "flags": flags,
        "nonfinite_count": np.where(flawed > 0, flawed, np.array(None)),
        "checksum": slots.checksum,
        "value": [None if value is None else str(value) for value in slots.value],
    }


def _store_structure(connection: Connection, digest: str, tables: dict[Table, _Columns]) -> int:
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


def _structure_tables(trace: Trace) -> dict[Table, _Columns]:
    calls, forms = trace.calls, trace.slots.forms
    spelled = ("key", "suffix", "dtype", "device")
    return {
        schema.calls: {
            **{name: getattr(calls, name) for name in ("name", "module", "stack")},
            "first_slot": trace.first_slot[:-1],
            "slot_count": np.diff(trace.first_slot),
        },
        schema.slots: {"call": trace.slots.call, "form": trace.slots.form},
        schema.forms: {
            **{name: [getattr(form, name) for form in forms] for name in spelled},
            "role": [int(form.role) for form in forms],
            "kind": [int(form.kind) for form in forms],
            "shape": [json.dumps(form.shape) for form in forms],
        },
        schema.stacks: {"frames": [json.dumps(stack) for stack in trace.stacks]},
    }
