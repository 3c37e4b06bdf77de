"""Writes and deletes the calls and values of runs."""

import hashlib
import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import orjson
from sqlalchemy import Connection, Table, delete, exists, insert, select
from sqlalchemy.exc import IntegrityError

from probeboard.analysis.views.outline import outline_of_run
from probeboard.analysis.views.rows import Flows
from probeboard.store import schema
from probeboard.store.blocks import write_blocks
from probeboard.store.chunks import call_columns, slot_columns
from probeboard.store.database import insert_columns, insert_row
from probeboard.store.pairings import pack_sheet
from probeboard.store.schema import slot_chunks, snapshots, structures
from probeboard.trace import Stack, Trace

_Columns: TypeAlias = Mapping[str, Any]


def prepare_trace(run: int, trace: Trace) -> Callable[[Connection], None]:
    """Do the work now, and return the write, so that the database is not locked meanwhile."""
    tables, chunks = _structure_tables(trace), slot_columns(trace.slots)
    # With the slots' forms in it, a slot means the same in all snapshots of one structure.
    content = orjson.dumps([*tables.values(), trace.slots.form], option=orjson.OPT_SERIALIZE_NUMPY)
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
        snapshot = insert_row(connection, new)
        insert_columns(connection, slot_chunks, snapshot, chunks)
        write_blocks(connection, packed, snapshot_id=snapshot)

    return write


def delete_traces(connection: Connection, run: int) -> None:
    connection.execute(delete(snapshots).where(snapshots.c.run_id == run))
    is_unused = ~exists().where(snapshots.c.structure_id == structures.c.id)
    unused = select(structures.c.id).where(is_unused)
    for table in (schema.call_chunks, schema.forms, schema.stacks):
        connection.execute(delete(table).where(table.c.structure_id.in_(unused)))
    connection.execute(delete(structures).where(is_unused))


def _store_structure(connection: Connection, digest: str, tables: dict[Table, _Columns]) -> int:
    existing = select(structures.c.id).where(structures.c.digest == digest)
    structure: int | None = connection.scalar(existing)
    if structure is not None:
        return structure
    try:
        with connection.begin_nested():
            structure = insert_row(connection, insert(structures).values(digest=digest))
    except IntegrityError:  # another worker has just stored it
        return int(connection.execute(existing).scalar_one())
    for table, columns in tables.items():
        insert_columns(connection, table, structure, columns)
    return structure


def _structure_tables(trace: Trace) -> dict[Table, _Columns]:
    forms = trace.slots.forms
    spelled = ("key", "suffix", "dtype", "device")
    return {
        schema.call_chunks: call_columns(trace),
        schema.forms: {
            **{name: [getattr(form, name) for form in forms] for name in spelled},
            "role": [int(form.role) for form in forms],
            "kind": [int(form.kind) for form in forms],
            "shape": [json.dumps(form.shape) for form in forms],
        },
        schema.stacks: {"frames": [*map(_as_json, trace.stacks)]},
    }


@lru_cache(maxsize=4096)  # every step of a run has the same stacks
def _as_json(stack: Stack) -> str:
    return json.dumps(stack)
