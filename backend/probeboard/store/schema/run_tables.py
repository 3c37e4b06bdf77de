"""Runs, and what people attach to them."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Integer,
    Text,
    UniqueConstraint,
)

from probeboard.store.schema.base import entity, required

runs = entity(
    "runs",
    required("job_id", Integer, ForeignKey("jobs.id"), unique=True),
    required("name", Text),
    required("label", Text),  # how messages name its files
    required("project", Text, index=True),
    required("pinned", Boolean),  # as its project's golden run
    Column("path", Text),  # of a dump registered in place; others lie in the data folder
    Column("upload_id", Text, unique=True),
    Column("format", Text),
    Column("framework", Text),
    required("content", JSON),
    required("environment", JSON),
    required("warnings", JSON),
    required("disk_bytes", BigInteger),
)
tags = entity(
    "tags",
    required("run_id", Integer, ForeignKey("runs.id", ondelete="CASCADE")),
    required("tag", Text),
    UniqueConstraint("run_id", "tag"),
)
notes = entity(
    "notes",
    required("run_id", Integer, ForeignKey("runs.id", ondelete="CASCADE"), index=True),
    required("step", Integer),
    required("rank", Integer),
    required("call", Text),
    Column("mark", Text),
    required("text", Text),
    required("updated_at", Double),
)
project_rules = entity(
    "project_rules",
    required("project", Text, index=True),
    *(Column(selector, Text) for selector in ("module", "operator", "name", "phase")),
    Column("tolerance", Double),  # NULL to ignore
    required("reason", Text),
    required("created_at", Double),
)
