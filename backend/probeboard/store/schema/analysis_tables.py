"""Analyses, the compared steps and ranks of comparisons, and the blocks that pages draw from."""

from sqlalchemy import (
    JSON,
    Column,
    ForeignKey,
    Integer,
    LargeBinary,
    SmallInteger,
    Table,
    Text,
    UniqueConstraint,
)

from probeboard.store.schema.base import entity, metadata, required

analyses = entity(
    "analyses",
    required("job_id", Integer, ForeignKey("jobs.id"), unique=True),
    required("kind", Text),  # a name in the registry's `ANALYSES`
    required("target_id", Integer, ForeignKey("runs.id"), index=True),
    Column("golden_id", Integer, ForeignKey("runs.id"), index=True),
    Column("baseline_id", Integer, ForeignKey("runs.id"), index=True),
    Column("options", JSON),
    Column("result", JSON),
)
# What listings show and search of each result, which may be megabytes long.
briefs = Table(
    "briefs",
    metadata,
    Column(
        "analysis_id",
        Integer,
        ForeignKey("analyses.id", ondelete="CASCADE"),
        primary_key=True,
        autoincrement=False,
    ),
    required("verdict", Text),
    required("modules", Text),  # of the suspects, one on each line
    required("excerpt", JSON),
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
# Each belongs to a snapshot or to a pairing. `store.blocks` gives the format.
blocks = Table(
    "blocks",
    metadata,
    Column("id", Text, primary_key=True),  # random, so that it can key a cache in any process
    Column("snapshot_id", Integer, ForeignKey("snapshots.id", ondelete="CASCADE"), index=True),
    Column("pairing_id", Integer, ForeignKey("pairings.id", ondelete="CASCADE"), index=True),
    required("part", Text),
    required("data", LargeBinary),
)
