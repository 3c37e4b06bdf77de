"""The tables. A change here needs a migration; a test holds the two together.

Tables with a row for each call or slot have no foreign keys, which would be checked a million
times for each step. The functions that delete their owners delete them too.
"""

from typing import Any

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    MetaData,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
)
from sqlalchemy.schema import SchemaItem

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def _entity(name: str, *items: SchemaItem) -> Table:
    """Ids are never reused, so an old link cannot come to mean something else."""
    identity = Column("id", Integer, primary_key=True)
    return Table(name, metadata, identity, *items, sqlite_autoincrement=True)


def _bulk(name: str, owner: str, index: str, *items: SchemaItem) -> Table:
    keys = (Column(key, Integer, primary_key=True, autoincrement=False) for key in (owner, index))
    return Table(name, metadata, *keys, *items, sqlite_with_rowid=False)


def _required(name: str, kind: Any, *items: SchemaItem, **options: Any) -> Column[Any]:
    return Column(name, kind, *items, nullable=False, **options)


jobs = _entity(
    "jobs",
    _required("kind", Text),
    _required("status", Text, index=True),
    Column("error", Text),
    _required("tasks_done", Integer),
    _required("tasks_total", Integer),
    _required("attempts", Integer),
    Column("lease_owner", Text),
    _required("lease_until", Double),  # times are seconds since the epoch
    _required("created_at", Double),
)
task_summaries = _bulk("task_summaries", "job_id", "task", _required("summary", Text))

runs = _entity(
    "runs",
    _required("job_id", Integer, ForeignKey("jobs.id"), unique=True),
    _required("name", Text),
    _required("label", Text),  # how messages name its files
    Column("path", Text),  # of a dump registered in place; others lie in the data folder
    Column("upload_id", Text, unique=True),
    Column("format", Text),
    Column("framework", Text),
    _required("content", JSON),
    _required("warnings", JSON),
)

# Names, trees and shapes repeat across steps and ranks, so each distinct set is stored once.
structures = _entity("structures", _required("digest", Text, unique=True))
calls = _bulk(
    "calls",
    "structure_id",
    "call",
    _required("name", Text),
    _required("kind", SmallInteger),
    _required("operator", Text),
    _required("phase", SmallInteger),
    Column("module", Text),
    _required("parent", Integer),  # in these tables, an index of -1 is absent
    _required("children", Integer),
    _required("micro_step", Integer),
    _required("recomputed", Boolean),
    _required("stack", Integer),
    _required("first_slot", Integer),
    _required("slot_count", Integer),
    Index(None, "structure_id", "parent"),
)
slots = _bulk(
    "slots",
    "structure_id",
    "slot",
    _required("call", Integer),
    _required("form", Integer),
)
forms = _bulk(
    "forms",
    "structure_id",
    "form",
    _required("role", SmallInteger),
    _required("key", Text),
    _required("suffix", Text),
    _required("kind", SmallInteger),
    _required("dtype", Text),
    _required("shape", Text),  # JSON
)
stacks = _bulk("stacks", "structure_id", "stack", _required("frames", Text))  # JSON

snapshots = _entity(
    "snapshots",
    _required("run_id", Integer, ForeignKey("runs.id")),
    _required("step", Integer),
    _required("rank", Integer),
    _required("structure_id", Integer, ForeignKey("structures.id"), index=True),
    _required("call_count", Integer),
    _required("slot_count", Integer),
    UniqueConstraint("run_id", "step", "rank"),
)
slot_values = _bulk(
    "slot_values",
    "snapshot_id",
    "slot",
    Column("max", Double),
    Column("min", Double),
    Column("mean", Double),
    Column("norm", Double),
    _required("flags", SmallInteger),  # see `traces.ValueFlag`
    Column("checksum", Text),
    Column("value", Text),
)

analyses = _entity(
    "analyses",
    _required("job_id", Integer, ForeignKey("jobs.id"), unique=True),
    _required("target_id", Integer, ForeignKey("runs.id"), index=True),
    Column("golden_id", Integer, ForeignKey("runs.id"), index=True),
    Column("result", JSON),
)
pairings = _entity(
    "pairings",
    _required("analysis_id", Integer, ForeignKey("analyses.id")),
    _required("step", Integer),
    _required("rank", Integer),
    _required("target_snapshot_id", Integer, ForeignKey("snapshots.id")),
    _required("golden_snapshot_id", Integer, ForeignKey("snapshots.id")),
    _required("worst", SmallInteger),
    UniqueConstraint("analysis_id", "step", "rank"),
)
nodes = _bulk(
    "nodes",
    "pairing_id",
    "node",
    _required("parent", Integer),
    _required("children", Integer),
    _required("target_call", Integer),
    _required("golden_call", Integer),
    _required("name", Text),
    _required("kind", SmallInteger),
    _required("operator", Text),
    _required("phase", SmallInteger),
    Column("module", Text),
    _required("micro_step", Integer),
    _required("recomputed", Boolean),
    _required("status", SmallInteger),
    _required("worst", SmallInteger),
    Column("error", Double),
    _required("first_row", Integer),
    _required("row_count", Integer),
    Index(None, "pairing_id", "parent"),
)
pair_rows = _bulk(
    "pair_rows",
    "pairing_id",
    "position",
    _required("node", Integer),
    _required("target_slot", Integer),
    _required("golden_slot", Integer),
    _required("status", SmallInteger),
    _required("evidence", SmallInteger),
    Column("error", Double),
    Column("tolerance", Double),
    Column("metrics", Text),  # JSON, where tensors were compared
)
# The worst call of each module and phase, for heatmaps.
cells = _bulk(
    "cells",
    "pairing_id",
    "node",
    _required("module", Text),
    _required("phase", SmallInteger),
    _required("status", SmallInteger),
    Column("error", Double),
)
