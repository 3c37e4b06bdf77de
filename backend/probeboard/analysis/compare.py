"""Compares a target run with a golden run."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass
from itertools import groupby

import numpy as np

from probeboard.analysis import causality
from probeboard.analysis.across_ranks import first_hand_findings
from probeboard.analysis.align import Alignment, align, common_misses
from probeboard.analysis.diagnose import Diagnosis, Finding, Status, diagnose
from probeboard.analysis.measure import Measures, measure
from probeboard.analysis.measure.measures import discard_damaged
from probeboard.analysis.options import NO_OPTIONS, CompareOptions
from probeboard.analysis.results import (
    MAX_SUSPECTS,
    ComparisonResult,
    Counts,
    Verdict,
    abridge,
)
from probeboard.analysis.snapshots import SnapshotPairs
from probeboard.trace import Trace, ValueKind
from probeboard.trace.arrays import ABSENT
from probeboard.trace.garbage import collection_paused


@dataclass(frozen=True)
class Coverage:
    """How much of the larger side was compared. Recomputation and artefacts do not count."""

    values: int
    matched: int
    tensors: int
    checked: int  # of the tensors


@dataclass(frozen=True)
class ComparisonSummary:
    """All that the verdict needs from one step and rank."""

    step: int
    rank: int
    findings: list[Finding]
    counts: Counts
    coverage: Coverage
    differs: bool
    complete: bool
    warnings: list[str]
    misses: dict[str, str]  # lines of mapping files that matched nothing
    events: list[causality.Event]


@dataclass(frozen=True)
class TraceComparison:
    alignment: Alignment
    measures: Measures
    diagnosis: Diagnosis

    def summary(self) -> ComparisonSummary:
        target, golden = self.alignment.target, self.alignment.golden
        tally = np.bincount(self.diagnosis.status, minlength=len(Status)).tolist()
        counts = Counts(
            matched=int(self.alignment.paired.sum()),
            target_only=tally[Status.TARGET_ONLY],
            golden_only=tally[Status.GOLDEN_ONLY],
            unreadable=tally[Status.UNREADABLE],
            unchecked=tally[Status.UNCHECKED],
        )
        return ComparisonSummary(
            step=target.step,
            rank=target.rank,
            findings=self.diagnosis.findings,
            counts=counts,
            coverage=self._coverage(),
            differs=tally[Status.NOISE] > 0,
            complete=target.complete and golden.complete and not counts.unreadable,
            warnings=abridge(
                [*target.warnings, *golden.warnings, *self.measures.unreadable.values()]
            ),
            misses=self.alignment.misses,
            events=causality.events_of(target),
        )

    def _coverage(self) -> Coverage:
        alignment, status = self.alignment, self.diagnosis.status
        is_own_work = (alignment.call_column("repeats") == ABSENT) & ~alignment.call_column(
            "artefact"
        )
        counted = is_own_work[alignment.node]
        tensors = counted & (alignment.slot_column("kind") == ValueKind.TENSOR)
        sides = (alignment.target_slot != ABSENT, alignment.golden_slot != ABSENT)
        checked = alignment.paired & ~np.isin(status, (Status.UNCHECKED, Status.UNREADABLE))
        return Coverage(
            values=max(int((counted & side).sum()) for side in sides),
            matched=int((counted & alignment.paired).sum()),
            tensors=max(int((tensors & side).sum()) for side in sides),
            checked=int((tensors & checked).sum()),
        )


def compare_traces(
    target: Trace,
    golden: Trace,
    options: CompareOptions = NO_OPTIONS,
    baseline: Trace | None = None,
) -> TraceComparison:
    """`baseline` is a known-good run at the target's precision."""
    with collection_paused():
        alignment = align(target, golden, options.mappings)
    measures = measure(alignment)
    while True:
        diagnosis = diagnose(alignment, measures)
        if not discard_damaged(alignment, measures, (found.row for found in diagnosis.findings)):
            return TraceComparison(alignment, measures, diagnosis)


def conclude(pairs: SnapshotPairs, summaries: Sequence[ComparisonSummary]) -> ComparisonResult:
    """Draw the verdict from a summary of each pair."""
    summaries = sorted(summaries, key=lambda summary: (summary.step, summary.rank))
    counts = Counts(*map(sum, zip(*(astuple(one.counts) for one in summaries), strict=True)))
    coverage = Coverage(*map(sum, zip(*(astuple(one.coverage) for one in summaries), strict=True)))
    warnings = [*pairs.warnings, *(warning for one in summaries for warning in one.warnings)]
    warnings += common_misses(one.misses for one in summaries)
    shortfall = _shortfall(coverage)
    suspects = [finding.suspect for finding in _first_findings(summaries)]
    if suspects:
        verdict = Verdict.DIVERGED
    elif shortfall or not pairs.complete or not all(one.complete for one in summaries):
        verdict = Verdict.INCONCLUSIVE
    else:
        verdict = Verdict.NOISE if any(one.differs for one in summaries) else Verdict.IDENTICAL
    if shortfall:
        warnings.insert(0, f"{pairs.label}: {shortfall}.")
    return ComparisonResult(
        verdict=verdict, suspects=suspects, counts=counts, warnings=abridge(warnings)
    )


def _shortfall(coverage: Coverage) -> str | None:
    if not coverage.values:
        return "neither dump holds values, so only the structure was compared"
    if 2 * coverage.matched < coverage.values:
        return f"only {coverage.matched:,} of {coverage.values:,} values have a counterpart"
    if 2 * coverage.checked < coverage.tensors:
        return (
            f"only {coverage.checked:,} of {coverage.tensors:,} tensors could be checked; "
            "the dumps share no readable tensor, statistics or checksum for the rest"
        )
    return None


def _first_findings(summaries: Sequence[ComparisonSummary]) -> list[Finding]:
    """Those of the first step that has any: later steps inherit its weights."""
    for _, of_step in groupby(summaries, key=lambda summary: summary.step):
        ranks = list(of_step)
        if any(one.findings for one in ranks):
            findings = {one.rank: one.findings for one in ranks}
            events = {one.rank: one.events for one in ranks}
            return first_hand_findings(findings, events)[:MAX_SUSPECTS]
    return []
