"""The calls and values of each step and rank. `store.chunks` gives the format of chunks."""

from sqlalchemy import (
    Boolean,
    Column,
    ForeignKey,
    Integer,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
)

from probeboard.store.schema.base import bulk, entity, metadata, required

# Names, trees and shapes repeat across steps and ranks, so each distinct set is stored once.
structures = entity("structures", required("digest", Text, unique=True))
call_chunks = Table(
    "call_chunks",
    metadata,
    Column("structure_id", Integer, primary_key=True, autoincrement=False),
    Column("chunk", Integer, primary_key=True, autoincrement=False),
    required("calls", Text),
)
forms = bulk(
    "forms",
    "structure_id",
    "form",
    required("role", SmallInteger),
    required("key", Text),
    required("suffix", Text),
    required("kind", SmallInteger),
    required("dtype", Text),
    required("shape", Text),  # JSON
    Column("device", Text),
)
stacks = bulk("stacks", "structure_id", "stack", required("frames", Text))  # JSON

snapshots = entity(
    "snapshots",
    required("run_id", Integer, ForeignKey("runs.id")),
    required("step", Integer),
    required("rank", Integer),
    required("structure_id", Integer, ForeignKey("structures.id"), index=True),
    required("call_count", Integer),
    required("slot_count", Integer),
    required("micro_steps", Integer),
    UniqueConstraint("run_id", "step", "rank"),
)
# A comparison keeps the traces that it joined from many ranks under negative ranks of its own.
is_recorded = snapshots.c.rank >= 0
slot_chunks = Table(
    "slot_chunks",
    metadata,
    Column(
        "snapshot_id", Integer, ForeignKey("snapshots.id", ondelete="CASCADE"), primary_key=True
    ),
    Column("chunk", Integer, primary_key=True, autoincrement=False),
    required("has_nonfinite", Boolean),
    required("records", LargeBinary),
    required("texts", LargeBinary),
)
