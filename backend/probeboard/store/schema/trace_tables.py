"""The calls and values of each step and rank."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    ForeignKey,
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
    Column("module", Text),
    required("stack", Integer),  # -1 if it has none
    required("first_slot", Integer),
    required("slot_count", Integer),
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
slot_values = bulk(
    "slot_values",
    "snapshot_id",
    "slot",
    Column("max", Double),
    Column("min", Double),
    Column("mean", Double),
    Column("norm", Double),
    required("flags", SmallInteger),  # see `traces.ValueFlag`
    Column("nonfinite_count", BigInteger),  # of elements, where some are and the dump says how many
    Column("checksum", Text),
    Column("value", Text),
)
