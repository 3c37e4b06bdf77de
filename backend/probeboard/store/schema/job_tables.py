"""Jobs, and what their finished tasks left."""

from sqlalchemy import Boolean, Column, Double, Integer, Table, Text

from probeboard.store.schema.base import entity, metadata, required

jobs = entity(
    "jobs",
    required("kind", Text),
    required("status", Text, index=True),
    Column("error", Text),
    required("tasks_done", Integer),
    required("tasks_total", Integer),
    required("attempts", Integer),
    Column("lease_owner", Text),
    required("lease_until", Double),  # times are seconds since the epoch
    required("created_at", Double),
    # The import of a growing run is queued again whenever more arrives.
    Column("grown_at", Double),  # NULL for every other job
    required("again", Boolean, server_default="0"),  # more arrived while it ran
    required("covered_at", Double, server_default="0"),  # what came before then is imported
    required("live_until", Double, server_default="0"),  # a collector is expected to send more
)
task_summaries = Table(
    "task_summaries",
    metadata,
    Column("job_id", Integer, primary_key=True, autoincrement=False),
    Column("task", Text, primary_key=True),
    required("summary", Text),
)
