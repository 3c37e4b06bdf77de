"""The tables. A change here needs a migration; a test holds the two together.

The tables of a structure have no foreign keys, which would be checked for each of their rows. The
function that deletes a structure deletes them too.
"""

from probeboard.store.schema.access_tables import installation, sessions, tokens
from probeboard.store.schema.analysis_tables import analyses, blocks, pairings
from probeboard.store.schema.base import metadata
from probeboard.store.schema.job_tables import jobs, task_summaries
from probeboard.store.schema.run_tables import notes, runs, tags
from probeboard.store.schema.trace_tables import (
    call_chunks,
    forms,
    slot_chunks,
    snapshots,
    stacks,
    structures,
)

__all__ = [
    "analyses",
    "blocks",
    "call_chunks",
    "forms",
    "installation",
    "jobs",
    "metadata",
    "notes",
    "pairings",
    "runs",
    "sessions",
    "slot_chunks",
    "snapshots",
    "stacks",
    "structures",
    "tags",
    "task_summaries",
    "tokens",
]
