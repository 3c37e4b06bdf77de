"""Compares two monitored runs."""

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field

import numpy as np

from probeboard.analysis.curves.directions import Directions, compare_directions
from probeboard.analysis.curves.pairs import pair_curves, pair_names
from probeboard.analysis.curves.parting import Parting
from probeboard.analysis.health.conclusion import rank_findings
from probeboard.analysis.health.findings import Finding
from probeboard.analysis.reasons.health import Symptom
from probeboard.analysis.results import ComparisonResult, Counts, Statement, Verdict, abridge
from probeboard.analysis.settings import differing_settings
from probeboard.core.history import Quantity
from probeboard.core.messages import Coded
from probeboard.core.warnings import Warn
from probeboard.trace import Dump
from probeboard.trace.history import History, RankLog, logs_of

_JUDGED = ("norm", "value")


@dataclass(frozen=True)
class RankComparison:
    findings: list[Finding]
    counts: Counts
    differs: bool
    agreement: dict[str, float]
    warnings: list[Coded]
    complete: bool
    extra: list[str] = field(default_factory=list)  # parameters that only the target has


@dataclass(frozen=True)
class ComparedRank:
    rank: int
    summary: RankComparison
    directions: Directions

    def summarise(self) -> RankComparison:
        return self.summary


@np.errstate(all="ignore")
def compare_rank(ours: RankLog, theirs: RankLog) -> ComparedRank:
    target, golden = ours.read(), theirs.read()
    parting, directions = Parting(target, golden), compare_directions(target, golden)
    findings, matched = parting.of_directions(directions), 0
    differs = bool((directions.shares.values < 1).any())
    for quantity in Quantity:
        for statistic, first, second in pair_curves(target, golden, quantity):
            both = first.known & second.known
            differs |= not np.array_equal(first.values[both], second.values[both], equal_nan=True)
            if statistic in _JUDGED:
                matched += int(both.sum())
                findings += parting.of_curves(quantity, first, second)
    warnings = [*target.warnings, *golden.warnings, *directions.warnings]
    lacking = [*_lacking_steps(target, golden), *_lacking_parameters(target, golden)]
    summary = RankComparison(
        findings,
        Counts(matched, _count(target) - matched, _count(golden) - matched),
        differs,
        directions.by_name(),
        [*warnings, *lacking, *_unshared_steps(target, golden)],
        target.complete and golden.complete and not (directions.warnings or lacking),
        _unshared_parameters(target, golden)[1],
    )
    return ComparedRank(ours.rank, summary, directions)


def conclude(target: Dump, golden: Dump, ranks: Sequence[RankComparison]) -> ComparisonResult:
    counts = Counts(*map(sum, zip(*(astuple(rank.counts) for rank in ranks), strict=True)))
    warnings = [*target.warnings, *golden.warnings, *(w for one in ranks for w in one.warnings)]
    is_whole = target.complete and golden.complete and all(rank.complete for rank in ranks)
    both = f"{target.label} and {golden.label}"
    if (most := max(len(logs_of(dump)) for dump in (target, golden))) > len(ranks):
        warnings.append(Warn.RANKS_UNSHARED.about(both, count=len(ranks), total=most))
        chosen = target.choice.ranks
        wanted = [log for log in logs_of(golden) if chosen is None or log.rank in chosen]
        is_whole &= len(ranks) >= max(len(wanted), len(logs_of(target)) / 2)
    if counts.matched <= max(counts.target_only, counts.golden_only):
        warnings.insert(
            0,
            Warn.FEW_POINTS_PAIRED.about(both, count=counts.matched),
        )
        is_whole = False
    findings = [finding for rank in ranks for finding in rank.findings]
    # Once the runs have parted, every later difference follows.
    suspects = rank_findings([one for one in findings if one.step == min(findings).step])
    if extra := list(dict.fromkeys(name for rank in ranks for name in rank.extra)):
        warnings.insert(0, Warn.EXTRA_CURVES.about(target.label, count=len(extra), name=extra[0]))
        more = Statement.of(Symptom.TARGET_HAS_MORE, count=len(extra), name=extra[0])
        suspects[:1] = [first.detailed(more) for first in suspects[:1]]
    if suspects or not is_whole:
        verdict = Verdict.DIVERGED if suspects else Verdict.INCONCLUSIVE
    else:
        verdict = Verdict.NOISE if any(rank.differs for rank in ranks) else Verdict.IDENTICAL
    agreement: dict[str, float] = {}
    for name, share in (item for rank in ranks for item in rank.agreement.items()):
        agreement[name] = min(share, agreement.get(name, 1.0))
    return ComparisonResult(
        verdict=verdict,
        suspects=suspects,
        warnings=abridge(warnings),
        counts=counts,
        settings=differing_settings(target, golden),
        agreement=agreement,
    )


def _count(history: History) -> int:
    return sum(
        int(history.curves(*key).known.sum()) for key in history.columns if key[1] in _JUDGED
    )


def _lacking_steps(target: History, golden: History) -> list[str]:
    """Of the golden run's steps, those that the target was to record too."""
    absent = np.setdiff1d(golden.steps, target.steps)
    if len(target.steps) > 1:  # as `every` spaced them
        absent = absent[(absent - target.steps[0]) % np.gcd.reduce(np.diff(target.steps)) == 0]
    lost = [step for step in absent.tolist() if target.choice.has_step(step)]
    if not lost:
        return []
    return [Warn.LACKS_GOLDEN_STEPS.about(target.label, count=len(lost), step=lost[0])]


def _lacking_parameters(target: History, golden: History) -> list[str]:
    quantity, lost = _unshared_parameters(golden, target)
    return [
        Warn.LACKS_GOLDEN_CURVES.about(
            target.label, count=len(lost), quantity=quantity.value, name=name
        )
        for name in lost[:1]
    ]


def _unshared_parameters(one: History, other: History) -> tuple[Quantity, list[str]]:
    """Those that only the first has. Which modules are watched is a choice, but every weight is."""
    for quantity in (Quantity.WEIGHT, Quantity.GRADIENT):
        ours, theirs = one.names(quantity), other.names(quantity)
        paired = pair_names(ours, theirs)
        if theirs and (alone := [name for name in ours if name not in paired]):
            return quantity, alone
    return Quantity.WEIGHT, []


def _unshared_steps(target: History, golden: History) -> list[str]:
    shared = len(np.intersect1d(target.steps, golden.steps))
    return [
        Warn.STEPS_UNSHARED.about(one.label, count=len(one.steps) - shared)
        for one in (target, golden)
        if len(one.steps) > shared
    ]
