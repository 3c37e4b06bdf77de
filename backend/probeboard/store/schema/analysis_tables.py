"""Analyses, and the aligned calls and rows of comparisons."""

from sqlalchemy import (
    JSON,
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

analyses = entity(
    "analyses",
    required("job_id", Integer, ForeignKey("jobs.id"), unique=True),
    required("target_id", Integer, ForeignKey("runs.id"), index=True),
    Column("golden_id", Integer, ForeignKey("runs.id"), index=True),
    Column("result", JSON),
)
pairings = entity(
    "pairings",
    required("analysis_id", Integer, ForeignKey("analyses.id")),
    required("step", Integer),
    required("rank", Integer),
    required("target_snapshot_id", Integer, ForeignKey("snapshots.id")),
    required("golden_snapshot_id", Integer, ForeignKey("snapshots.id")),
    required("worst", SmallInteger),
    UniqueConstraint("analysis_id", "step", "rank"),
)
nodes = bulk(
    "nodes",
    "pairing_id",
    "node",
    required("parent", Integer),
    required("children", Integer),
    required("target_call", Integer),
    required("golden_call", Integer),
    required("name", Text),
    required("kind", SmallInteger),
    required("operator", Text),
    required("phase", SmallInteger),
    Column("module", Text),
    required("micro_step", Integer),
    required("recomputed", Boolean),
    required("status", SmallInteger),
    required("worst", SmallInteger),
    Column("error", Double),
    required("first_row", Integer),
    required("row_count", Integer),
    Index(None, "pairing_id", "parent"),
)
pair_rows = bulk(
    "pair_rows",
    "pairing_id",
    "position",
    required("node", Integer),
    required("target_slot", Integer),
    required("golden_slot", Integer),
    required("status", SmallInteger),
    required("evidence", SmallInteger),
    Column("error", Double),
    Column("tolerance", Double),
    Column("metrics", Text),  # JSON, where tensors were compared
)
# The worst call of each module and phase, for heatmaps.
cells = bulk(
    "cells",
    "pairing_id",
    "node",
    required("module", Text),
    required("phase", SmallInteger),
    required("status", SmallInteger),
    Column("error", Double),
)
