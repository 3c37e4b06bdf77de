"""Runs."""

from sqlalchemy import (
    JSON,
    Column,
    ForeignKey,
    Integer,
    Text,
)

from probeboard.store.schema.base import entity, required

runs = entity(
    "runs",
    required("job_id", Integer, ForeignKey("jobs.id"), unique=True),
    required("name", Text),
    required("label", Text),  # how messages name its files
    Column("path", Text),  # of a dump registered in place; others lie in the data folder
    Column("upload_id", Text, unique=True),
    Column("format", Text),
    Column("framework", Text),
    required("content", JSON),
    required("warnings", JSON),
)
