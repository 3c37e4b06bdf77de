"""One module for each kind of job."""

from probeboard.jobs.plans import analyses, imports
from probeboard.jobs.tasks import Plan
from probeboard.store import Store
from probeboard.store.jobs import JobKind

_PLANNERS = {
    JobKind.IMPORT: imports.plan,
    JobKind.COMPARISON: analyses.plan,
    JobKind.ANALYSIS: analyses.plan,
    JobKind.CHECK: analyses.plan,
}


def plan(store: Store, job: int, kind: JobKind) -> Plan:
    return _PLANNERS[kind](store, job)
