"""Jobs, and what their finished tasks left."""

from sqlalchemy import (
    Column,
    Double,
    Integer,
    Text,
)

from probeboard.store.schema.base import bulk, entity, required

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
)
task_summaries = bulk("task_summaries", "job_id", "task", required("summary", Text))
