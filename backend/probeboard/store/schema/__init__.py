"""The tables. A change here needs a migration; a test holds the two together.

Tables with a row for each call or slot have no foreign keys, which would be checked a million
times for each step. The functions that delete their owners delete them too.
"""

from probeboard.store.schema.access_tables import installation, sessions, tokens
from probeboard.store.schema.analysis_tables import analyses, blocks, pairings
from probeboard.store.schema.base import metadata
from probeboard.store.schema.job_tables import jobs, task_summaries
from probeboard.store.schema.run_tables import notes, runs, tags
from probeboard.store.schema.trace_tables import (
    calls,
    forms,
    slot_values,
    slots,
    snapshots,
    stacks,
    structures,
)

__all__ = [
    "analyses",
    "blocks",
    "calls",
    "forms",
    "installation",
    "jobs",
    "metadata",
    "notes",
    "pairings",
    "runs",
    "sessions",
    "slot_values",
    "slots",
    "snapshots",
    "stacks",
    "structures",
    "tags",
    "task_summaries",
    "tokens",
]
