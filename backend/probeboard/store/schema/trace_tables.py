"""The calls and values of each step and rank."""

from sqlalchemy import (
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    SmallInteger,
    Text,
    UniqueConstraint,
)

from probeboard.store.schema.base import bulk, entity, required

# Names, trees and shapes repeat across steps and ranks, so each distinct set is stored once.
structures = entity("structures", required("digest", Text, unique=True))
calls = bulk(
    "calls",
    "structure_id",
    "call",
    required("name", Text),
    required("kind", SmallInteger),
    required("operator", Text),
    required("phase", SmallInteger),
    Column("module", Text),
    required("parent", Integer),  # in these tables, an index of -1 is absent
    required("children", Integer),
    required("micro_step", Integer),
    required("recomputed", Boolean),
    required("stack", Integer),
    required("first_slot", Integer),
    required("slot_count", Integer),
    Index(None, "structure_id", "parent"),
)
slots = bulk(
    "slots",
    "structure_id",
    "slot",
    required("call", Integer),
    required("form", Integer),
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
    UniqueConstraint("run_id", "step", "rank"),
)
slot_values = bulk(
    "slot_values",
    "snapshot_id",
    "slot",
    Column("max", Double),
    Column("min", Double),
    Column("mean", Double),
    Column("norm", Double),
    required("flags", SmallInteger),  # see `traces.ValueFlag`
    Column("checksum", Text),
    Column("value", Text),
)
