"""One module for each kind of job."""

from probeboard.jobs.plans import comparisons, imports, run_analyses
from probeboard.jobs.tasks import Plan
from probeboard.store import Store
from probeboard.store.jobs import JobKind

_PLANNERS = {
    JobKind.IMPORT: imports.plan,
    JobKind.COMPARISON: comparisons.plan,
    JobKind.ANALYSIS: run_analyses.plan,
}


def plan(store: Store, job: int, kind: JobKind) -> Plan:
    return _PLANNERS[kind](store, job)
