"""Compares one step of two runs: rank against rank, or all ranks against all."""

from dataclasses import replace

import numpy as np

from probeboard.analysis.compare import TraceComparison, compare_traces, judge
from probeboard.analysis.options import CompareOptions
from probeboard.analysis.parallel.rosters import Roster
from probeboard.trace import Snapshot
from probeboard.trace.garbage import collection_paused


def compare_snapshots(
    target: Snapshot, golden: Snapshot, options: CompareOptions, baseline: Snapshot | None = None
) -> TraceComparison:
    """They are a pair from `pair_runs`."""
    if isinstance(target, Roster) and isinstance(golden, Roster):
        return _compare_rosters(target, golden, options, baseline)
    return compare_traces(
        target.read(), golden.read(), options, baseline.read() if baseline else None
    )


@np.errstate(all="ignore")
def _compare_rosters(
    target: Roster, golden: Roster, options: CompareOptions, baseline: Snapshot | None
) -> TraceComparison:
    # Most comparisons join nothing, and should not wait for these.
    from probeboard.analysis.parallel.blame import RankBlamer
    from probeboard.analysis.parallel.description import describe_layout
    from probeboard.analysis.parallel.hints import Hints
    from probeboard.analysis.parallel.joining import Joining
    from probeboard.analysis.parallel.team import Surveyed, Team

    layout, healthy = options.layout, None
    with collection_paused():
        ours, theirs = Surveyed(target), Surveyed(golden)
        trusted = Team(theirs, ours, layout.golden, layout.label)
        joining = Joining(Team(ours, theirs, layout.target, layout.label), trusted, options)
        if isinstance(baseline, Roster):
            hints = layout.target if baseline.world == target.world else Hints()
            team = Team(Surveyed(baseline), theirs, hints, layout.label)
            healthy = Joining(team, trusted, options).alignment
    comparison = judge(joining.alignment, options, healthy)
    findings = RankBlamer(joining).blame(comparison.diagnosis.findings)
    diagnosis = replace(comparison.diagnosis, findings=findings)
    return replace(comparison, diagnosis=diagnosis, layout=describe_layout(joining))
