"""The tables. A change here needs a migration; a test holds the two together.

The tables of a structure have no foreign keys, which would be checked for each of their rows. The
function that deletes a structure deletes them too.
"""

from probeboard.store.schema.access_tables import installation, sessions, tokens
from probeboard.store.schema.analysis_tables import analyses, blocks, briefs, pairings
from probeboard.store.schema.base import metadata
from probeboard.store.schema.job_tables import jobs, task_summaries
from probeboard.store.schema.run_tables import notes, project_rules, runs, tags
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
    "briefs",
    "call_chunks",
    "forms",
    "installation",
    "jobs",
    "metadata",
    "notes",
    "pairings",
    "project_rules",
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
