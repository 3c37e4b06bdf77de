"""Compares a target run with a golden run."""

import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, field, replace
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np

from probeboard.analysis import causality, proof
from probeboard.analysis.align import Alignment, align, common_misses, renamed_weights
from probeboard.analysis.align.alignment import invert
from probeboard.analysis.align.mappings import NO_MAPPINGS
from probeboard.analysis.align.slots import is_plain_files
from probeboard.analysis.diagnose import Diagnosis, Finding, History, Status, diagnose, with_history
from probeboard.analysis.diagnose.rewrites import find_rewrites
from probeboard.analysis.measure import Evidence, Measures, measure
from probeboard.analysis.measure.measures import discard_damaged
from probeboard.analysis.measure.tokens import TokenErrors
from probeboard.analysis.options import NO_OPTIONS, CompareOptions
from probeboard.analysis.rank_blame import blame_ranks, first_hand_findings
from probeboard.analysis.reasons import Detail
from probeboard.analysis.reasons.outcomes import Doubt
from probeboard.analysis.results import (
    MAX_SUSPECTS,
    ComparisonResult,
    Confidence,
    Counts,
    LayerCost,
    LogProbGaps,
    Outcome,
    Statement,
    Suspect,
    Verdict,
    abridge,
)
from probeboard.analysis.settings import Setting, ranked
from probeboard.analysis.settings.start import starting_settings
from probeboard.analysis.snapshots import SnapshotPairs, listed
from probeboard.core.messages import Coded, about
from probeboard.core.warnings import Warn
from probeboard.trace import Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Floats, take
from probeboard.trace.experiments import Experiments
from probeboard.trace.garbage import collection_paused

if TYPE_CHECKING:
    from probeboard.analysis.layout.shards import Shards
    from probeboard.analysis.tokens.conclusion import TokenComparison

_LEAST_SHARED = 0.1  # of the smaller side's values, in runs of one model
_MOST_OUTCOMES = 12


@dataclass(frozen=True)
class Coverage:
    """How much of the larger side was compared. Recomputation and artefacts do not count."""

    values: int = 0
    matched: int = 0
    tensors: int = 0
    checked: int = 0  # of the tensors
    fewer_values: int = 0  # of the smaller side


@dataclass(frozen=True)
class ComparisonSummary:
    """All that the verdict needs from one step and rank."""

    step: int
    rank: int
    findings: list[Finding]
    harmless: list[Suspect]
    outcomes: list[Outcome]
    sensitivity: float | None
    doubts: list[Statement]
    history: History
    settings: list[Setting]
    counts: Counts
    coverage: Coverage
    differs: bool
    complete: bool
    warnings: list[Coded]
    remarks: dict[str, Coded]  # by topic; only a run's first on each is passed on
    misses: dict[str, Coded]  # mapping lines and rules that matched nothing
    events: list[causality.Event]
    layout: list[Statement]
    isolated: bool = False
    ranking: list[LayerCost] = field(default_factory=list)
    by_token: bool = False
    tokens: list[Statement] = field(default_factory=list)
    log_probs: LogProbGaps | None = None


@dataclass(frozen=True)
class TraceComparison:
    alignment: Alignment
    measures: Measures
    diagnosis: Diagnosis
    layout: Sequence[Statement] = ()  # how the traces were joined, from ranks or by token
    tokens: "TokenComparison | None" = None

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
        is_measured = target.experiments.golden_run == golden.run_id
        experiments = target.experiments if is_measured else Experiments()
        return ComparisonSummary(
            step=target.step,
            rank=target.rank,
            findings=[
                replace(one, suspect=proof.proven(one.suspect, experiments))
                for one in self.diagnosis.findings
            ],
            harmless=self.diagnosis.harmless,
            outcomes=_worst_outcomes(self.diagnosis.outcomes),
            sensitivity=self.diagnosis.sensitivity,
            doubts=self.diagnosis.doubts,
            settings=starting_settings(
                self.alignment, self.measures.without(self.diagnosis.rewrites.excused)
            ),
            history=self.diagnosis.history,
            counts=counts,
            coverage=self._coverage(),
            differs=tally[Status.NOISE] > 0 or bool(self.diagnosis.harmless),
            complete=target.complete and golden.complete and not counts.unreadable,
            warnings=abridge(
                [
                    *target.warnings,
                    *golden.warnings,
                    *self.measures.unreadable.values(),
                    *renamed_weights(self.alignment),
                ]
            ),
            remarks=self.diagnosis.remarks,
            misses=self.alignment.misses | self.diagnosis.misses,
            events=[] if self.layout else causality.events_of(target),
            layout=list(self.layout),
            isolated=target.experiments.is_isolated,
            ranking=proof.ranking(experiments),
            by_token=self.tokens is not None,
            tokens=self.tokens.notes if self.tokens else [],
            log_probs=self.tokens.log_probs if self.tokens else None,
        )

    def _coverage(self) -> Coverage:
        alignment = self.alignment
        is_own_work = (alignment.call_column("repeats") == ABSENT) & ~alignment.call_column(
            "artefact"
        )
        rewrites = self.diagnosis.rewrites
        paired = alignment.paired & ~rewrites.excused
        is_covered = rewrites.covered | alignment.layout_only
        counted = is_own_work[alignment.node] & (paired | ~is_covered[alignment.node])
        sides = (alignment.target_slot != ABSENT, alignment.golden_slot != ABSENT)
        files = [is_plain_files(trace) for trace in (alignment.target, alignment.golden)]
        if files[0] != files[1]:  # a folder holds only a few of a dump's values
            counted &= sides[files.index(True)]
        tensors = counted & (alignment.slot_column("kind") == ValueKind.TENSOR)
        checked = self.diagnosis.comparable & (self.diagnosis.status != Status.UNREADABLE)
        return Coverage(
            values=max(int((counted & side).sum()) for side in sides),
            matched=int((counted & paired).sum()),
            tensors=max(int((tensors & side).sum()) for side in sides),
            checked=int((tensors & checked).sum()),
            fewer_values=min(int((counted & side).sum()) for side in sides),
        )


@np.errstate(all="ignore")  # NaN, Inf and 1e308 are data here
def compare_traces(
    target: Trace,
    golden: Trace,
    options: CompareOptions = NO_OPTIONS,
    baseline: Trace | None = None,
) -> TraceComparison:
    """`baseline` is a known-good run at the target's precision."""
    with collection_paused():
        alignment = align(target, golden, options.mappings)
        healthy = None if baseline is None else align_baseline(baseline, golden, options)
    return judge(alignment, options, healthy)


@np.errstate(all="ignore")
def judge(
    alignment: Alignment,
    options: CompareOptions,
    baseline: Alignment | None,
    shards: "Shards | None" = None,
    tokens: TokenErrors | None = None,
) -> TraceComparison:
    """`baseline` has a known-good run beside the same golden one. Joined traces have `shards`."""
    measures = replace(measure(alignment, options.rules.loss_scale), tokens=tokens)
    healthy = None if baseline is None else _baseline_errors(alignment, measures, baseline)
    while True:
        diagnosis = diagnose(alignment, measures, options.rules, healthy, is_joined=bool(shards))
        if not discard_damaged(alignment, measures, (found.row for found in diagnosis.findings)):
            findings = blame_ranks(alignment, diagnosis.findings, shards)
            return TraceComparison(alignment, measures, replace(diagnosis, findings=findings))


def align_baseline(baseline: Trace, golden: Trace, options: CompareOptions) -> Alignment:
    """The baseline may be named like the target or like the golden run."""
    choices = [options.mappings, NO_MAPPINGS][: 1 + (options.mappings != NO_MAPPINGS)]
    aligned = [align(baseline, golden, mappings) for mappings in choices]
    return max(aligned, key=lambda one: one.paired.sum())


def _baseline_errors(alignment: Alignment, measures: Measures, baseline: Alignment) -> Floats:
    """By row, the baseline's error against the same golden value; NaN where it has none."""
    row_of_slot = invert(baseline.golden_slot, len(alignment.golden.slots))
    rows, healthy = take(row_of_slot, alignment.golden_slot, ABSENT), measure(baseline)
    healthy = healthy.without(find_rewrites(baseline, healthy).excused)
    # Statistics understate an error, so they set no bound for one that is measured in full.
    is_weaker = take(healthy.evidence, rows, Evidence.NONE) < Evidence.SKETCH
    is_weaker &= measures.evidence >= Evidence.SKETCH
    return np.where(is_weaker, np.nan, take(healthy.error, rows, np.nan))


def conclude(pairs: SnapshotPairs, summaries: Sequence[ComparisonSummary]) -> ComparisonResult:
    """Draw the verdict from a summary of each pair."""
    summaries = sorted(summaries, key=lambda summary: (summary.step, summary.rank))
    counts = Counts(*map(sum, zip(*(astuple(one.counts) for one in summaries), strict=True)))
    coverage = Coverage(*map(sum, zip(*(astuple(one.coverage) for one in summaries), strict=True)))
    warnings = [*pairs.warnings, *(warning for one in summaries for warning in one.warnings)]
    remarks = {topic: text for one in reversed(summaries) for topic, text in one.remarks.items()}
    warnings += remarks.values()
    if summaries:
        warnings += common_misses(one.misses for one in summaries)
    shortfall = _shortfall(coverage) if summaries else Warn.NO_STEP_COMPARED()
    findings, doubts = _first_findings(summaries)
    suspects = [finding.suspect for finding in findings]
    if pairs.missing:
        doubts.insert(0, Statement.of(Doubt.SNAPSHOTS_MISSING, names=listed(pairs.missing)))
    if coverage.matched < _LEAST_SHARED * coverage.fewer_values:
        doubt = Statement.of(
            Detail.FEW_COUNTERPARTS, share=coverage.matched / coverage.fewer_values
        )
        suspects = [replace(one.detailed(doubt), confidence=Confidence.LOW) for one in suspects[:1]]
    if suspects:
        verdict = Verdict.DIVERGED
    elif doubts or shortfall or not pairs.complete or not all(one.complete for one in summaries):
        verdict = Verdict.INCONCLUSIVE
    else:
        verdict = Verdict.NOISE if any(one.differs for one in summaries) else Verdict.IDENTICAL
    if shortfall:
        warnings.insert(0, about(pairs.label, shortfall))
    settings = ranked([*pairs.settings, *(summaries[0].settings if summaries else ())])
    # Later steps inherit a fault's weights, so they say nothing of their own.
    last = min((one.suspect.step for one in findings if one.spreads), default=math.inf)
    told = [one for one in summaries if one.step <= last]
    return ComparisonResult(
        verdict=verdict,
        suspects=suspects,
        counts=counts,
        outcomes=_worst_outcomes([outcome for one in told for outcome in one.outcomes]),
        harmless=[*{one.title: one for s in told[::-1] for one in s.harmless}.values()][
            :MAX_SUSPECTS
        ],
        sensitivity=max((one.sensitivity for one in told if one.sensitivity), default=None),
        doubts=[] if suspects else [*{one.code: one for one in doubts[::-1]}.values()][::-1],
        settings=settings,
        layout=next((one.layout for one in summaries if one.layout), []),
        by_token=any(one.by_token for one in summaries),
        tokens=next((one.tokens for one in summaries if one.tokens), []),
        log_probs=_all_log_probs([one.log_probs for one in summaries if one.log_probs]),
        isolated=any(one.isolated for one in summaries),
        ranking=summaries[0].ranking if summaries else [],
        warnings=abridge(warnings),
    )


def _all_log_probs(gaps: list[LogProbGaps]) -> LogProbGaps | None:
    if not gaps:
        return None
    count = sum(one.count for one in gaps)
    mean = sum(one.mean * one.count for one in gaps) / count
    return replace(max(gaps, key=lambda one: one.maximum), count=count, mean=mean)


def _worst_outcomes(outcomes: list[Outcome]) -> list[Outcome]:
    """One of each name, in the order in which they were produced."""
    worst: dict[str, Outcome] = {}
    for outcome in outcomes:
        if outcome.excess >= worst.get(outcome.name, outcome).excess:
            worst[outcome.name] = outcome
    kept = sorted(worst.values(), key=lambda outcome: -outcome.excess)[:_MOST_OUTCOMES]
    return [outcome for outcome in worst.values() if outcome in kept]


def _shortfall(coverage: Coverage) -> str | None:
    if not coverage.values:
        return Warn.ONLY_STRUCTURE()
    if 2 * coverage.matched < coverage.values:
        return Warn.FEW_PAIRED(count=coverage.matched, total=coverage.values)
    if 2 * coverage.checked < coverage.tensors:
        return Warn.FEW_CHECKED(count=coverage.checked, total=coverage.tensors)
    return None


def _first_findings(
    summaries: Sequence[ComparisonSummary],
) -> tuple[list[Finding], list[Statement]]:
    """Those of the first step in which a fault takes effect, and the doubts up to there."""
    earlier: dict[int, History] = {}
    without_effect: list[Finding] = []
    doubts: list[Statement] = []
    for _, of_step in groupby(summaries, key=lambda summary: summary.step):
        ranks, findings = list(of_step), {}
        for one in ranks:
            findings[one.rank], drift = with_history(
                one.findings, one.history, earlier.get(one.rank)
            )
            earlier[one.rank] = one.history
            doubts += [*drift, *one.doubts]
        if not any(findings.values()):
            continue
        ranked = first_hand_findings(findings, {one.rank: one.events for one in ranks})
        if any(finding.spreads for finding in ranked):
            others = (one for one in without_effect if not _is_among(one, ranked))
            return [*ranked, *others][:MAX_SUSPECTS], doubts
        without_effect = without_effect or ranked
    return without_effect[:MAX_SUSPECTS], doubts


def _is_among(finding: Finding, findings: list[Finding]) -> bool:
    return any(finding.suspect.call == other.suspect.call for other in findings)
