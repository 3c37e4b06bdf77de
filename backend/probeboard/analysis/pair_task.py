"""Compares one step of two runs: rank against rank, or all ranks against all."""

from dataclasses import dataclass, replace

import numpy as np

from probeboard.analysis.compare import TraceComparison, compare_traces, judge
from probeboard.analysis.layout.pairing import WorldSnapshot
from probeboard.analysis.options import CompareOptions
from probeboard.trace import Snapshot


@dataclass(frozen=True)
class PairTask:
    """Compares a pair from `pair_runs`."""

    target: Snapshot
    golden: Snapshot
    baseline: Snapshot | None
    options: CompareOptions

    def __call__(self) -> TraceComparison:
        target, golden, baseline = self.target, self.golden, self.baseline
        if isinstance(target, WorldSnapshot) and isinstance(golden, WorldSnapshot):
            return _compare_joined(target, golden, self.options, baseline)
        return compare_traces(
            target.read(), golden.read(), self.options, baseline.read() if baseline else None
        )


@np.errstate(all="ignore")
def _compare_joined(
    target: WorldSnapshot, golden: WorldSnapshot, options: CompareOptions, baseline: Snapshot | None
) -> TraceComparison:
    # Most comparisons join nothing, and should not wait for these.
    from probeboard.analysis.layout.description import describe_layout
    from probeboard.analysis.layout.execution import execute, remarks_on
    from probeboard.analysis.layout.plan import infer_baseline_plan, infer_plan
    from probeboard.analysis.layout.shards import Shards

    plan = infer_plan(target, golden, options.layout, options.mappings)
    alignment, healthy = execute(plan), None
    if isinstance(baseline, WorldSnapshot):
        healthy = execute(infer_baseline_plan(baseline, plan, options.layout, options.mappings))
    comparison = judge(alignment, options, healthy, Shards(plan, alignment.target))
    remarks = remarks_on(plan) | comparison.diagnosis.remarks
    diagnosis = replace(comparison.diagnosis, remarks=remarks)
    return replace(comparison, diagnosis=diagnosis, layout=describe_layout(plan))
