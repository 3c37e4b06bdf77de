"""Compares one step of two runs: rank against rank, or all ranks against all."""

from dataclasses import dataclass, replace

import numpy as np

from probeboard.analysis.compare import TraceComparison, compare_traces, judge
from probeboard.analysis.options import CompareOptions
from probeboard.analysis.parallel.rosters import Roster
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
        if isinstance(target, Roster) and isinstance(golden, Roster):
            return _compare_rosters(target, golden, self.options, baseline)
        return compare_traces(
            target.read(), golden.read(), self.options, baseline.read() if baseline else None
        )


@np.errstate(all="ignore")
def _compare_rosters(
    target: Roster, golden: Roster, options: CompareOptions, baseline: Snapshot | None
) -> TraceComparison:
    # Most comparisons join nothing, and should not wait for these.
    from probeboard.analysis.parallel.blame import RankBlamer
    from probeboard.analysis.parallel.description import describe_layout
    from probeboard.analysis.parallel.joining import join, join_baseline

    joining, healthy = join(target, golden, options), None
    if isinstance(baseline, Roster):
        healthy = join_baseline(baseline, joining, options)
    comparison = judge(joining.alignment, options, healthy, is_joined=True)
    findings = RankBlamer(joining).blame(comparison.diagnosis.findings)
    remarks = joining.remarks() | comparison.diagnosis.remarks
    diagnosis = replace(comparison.diagnosis, findings=findings, remarks=remarks)
    return replace(comparison, diagnosis=diagnosis, layout=describe_layout(joining))
