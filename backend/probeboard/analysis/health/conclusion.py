"""Scans each rank, and draws one verdict from the scans."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from probeboard.analysis.health.findings import Finding
from probeboard.analysis.health.levels import skipped_steps
from probeboard.analysis.health.nonfinite import find_nonfinite
from probeboard.analysis.health.peers import find_odd_ranks
from probeboard.analysis.health.schedule import blame_learning_rate
from probeboard.analysis.health.spikes import LEAST_HISTORY, find_spikes
from probeboard.analysis.health.stalls import find_stalls
from probeboard.analysis.health.vanishing import find_vanishing
from probeboard.analysis.reasons import Sentence
from probeboard.analysis.reasons.health import HealthHeadline, HealthNote, Symptom
from probeboard.analysis.results import (
    MAX_SUSPECTS,
    Cause,
    Result,
    Statement,
    Suspect,
    Verdict,
    abridge,
)
from probeboard.core.history import Quantity
from probeboard.core.messages import Coded
from probeboard.core.warnings import Warn
from probeboard.trace import Dump
from probeboard.trace.history import History, RankLog, logs_of

_MOST_OF_A_STEP = 3


@dataclass(frozen=True)
class HealthSummary:
    findings: list[Finding]
    notes: list[Statement] = field(default_factory=list)
    steps: int = 0
    warnings: list[Coded] = field(default_factory=list)
    complete: bool = True
    last_step: int | None = None


@dataclass(frozen=True, kw_only=True)
class HealthResult(Result):
    steps: int  # that were recorded, on the rank with the most
    ranks: int
    notes: list[Statement] = field(default_factory=list)

    @property
    def headline(self) -> Sentence:
        return HealthHeadline.__members__.get(f"HEALTH_{self.verdict.name}", super().headline)


def tasks(dump: Dump) -> list[Callable[[], HealthSummary]]:
    return scans_of(logs_of(dump))


def scans_of(logs: Sequence[RankLog]) -> list[Callable[[], HealthSummary]]:
    across = [partial(_scan_peers, logs)] if len(logs) > 1 else []
    return [*(partial(_scan_rank, log) for log in logs), *across]


def conclude(dump: Dump, summaries: Sequence[HealthSummary]) -> HealthResult:
    suspects = rank_findings([finding for one in summaries for finding in one.findings])
    early = _ending_early(dump, summaries)
    is_whole = dump.complete and not early and all(one.complete for one in summaries)
    notes = {note.code: note for one in reversed(summaries) for note in one.notes}
    return HealthResult(
        verdict=Verdict.FAILED if suspects else Verdict.CLEAN if is_whole else Verdict.INCONCLUSIVE,
        suspects=suspects,
        warnings=abridge(
            [*dump.warnings, *early, *(text for one in summaries for text in one.warnings)]
        ),
        steps=max(one.steps for one in summaries),
        ranks=len(logs_of(dump)),
        notes=list(notes.values()),
    )


def _ending_early(dump: Dump, summaries: Sequence[HealthSummary]) -> list[str]:
    """msprobe's files do not say that a rank ended, so only the other ranks can."""
    ends = [one.last_step for one in summaries if one.last_step is not None]
    if dump.environment or len(set(ends)) < 2:
        return []
    return [Warn.RANKS_STOP_APART.about(dump.label, first=min(ends), last=max(ends))]


def rank_findings(findings: Sequence[Finding]) -> list[Suspect]:
    """The earliest first, and one for each module. After a NaN, nothing more can be learnt."""
    end = min((one.step for one in findings if one.suspect.kind is Cause.NONFINITE), default=np.inf)
    suspects: dict[object, Suspect] = {}
    by_step: Counter[int] = Counter()
    ranks = Counter(
        (one.step, one.suspect.reason_code, one.suspect.call) for one in _by_rank(findings)
    )
    for finding in _narrowed(sorted(findings)):
        suspect = finding.suspect
        # On one rank, every NaN after the first follows from it.
        key = suspect.rank if suspect.kind is Cause.NONFINITE else suspect.module
        if finding.step > end or key in suspects or by_step[finding.step] == _MOST_OF_A_STEP:
            continue
        by_step[finding.step] += 1
        if (count := ranks[finding.step, suspect.reason_code, suspect.call]) > 1:
            suspect = suspect.detailed(Statement.of(Symptom.ON_MANY_RANKS, count=count))
        suspects[key] = suspect
    return list(suspects.values())[:MAX_SUSPECTS]


def _narrowed(findings: list[Finding]) -> list[Finding]:
    """A block's output says only that the fault is within it. Another curve may say where."""
    if not findings or findings[0].suspect.slot != Quantity.ACTIVATION:
        return findings
    block = findings[0].suspect

    def is_within(finding: Finding) -> bool:
        one = finding.suspect
        is_alike = (one.step, one.rank, one.kind) == (block.step, block.rank, Cause.COMPUTATION)
        return (
            is_alike and one.kind is block.kind and f"{one.module}".startswith(f"{block.module}.")
        )

    return sorted(findings, key=lambda finding: not is_within(finding))


def _by_rank(findings: Sequence[Finding]) -> list[Finding]:
    """Several rules may see one thing."""
    sites = {(f.step, f.suspect.rank, f.suspect.reason_code, f.suspect.call): f for f in findings}
    return list(sites.values())


@np.errstate(all="ignore")
def _scan_rank(log: RankLog) -> HealthSummary:
    history = log.read()
    breaks = [*find_nonfinite(history), *find_spikes(history)]
    if breaks:
        breaks += blame_learning_rate(history, min(breaks).step)
    stalls = find_stalls(history)
    notes = [
        Statement.of(note, name=names[0], count=len(names))
        for note, names in stalls.notes.items()
        if names
    ]
    skipped = history.steps[skipped_steps(history)]
    if len(skipped):
        notes.append(
            Statement.of(HealthNote.STEPS_SKIPPED, count=len(skipped), step=int(skipped[0]))
        )
    if len(history.steps) <= LEAST_HISTORY:
        notes.append(Statement.of(HealthNote.RUN_TOO_SHORT, count=len(history.steps)))
    gaps = [] if _has_trained(history) else [Warn.NOTHING_TRAINED.about(history.label)]
    return HealthSummary(
        [*breaks, *find_vanishing(history), *sorted(stalls.findings)[:MAX_SUSPECTS]],
        notes,
        len(history.steps),
        [*history.warnings, *gaps],
        history.complete and not gaps,
        int(history.steps[-1]) if len(history.steps) else None,
    )


def _has_trained(history: History) -> bool:
    has_tensors = any(quantity is not Quantity.SCALAR for quantity, _ in history.columns)
    return has_tensors and not skipped_steps(history).all()


@np.errstate(all="ignore")
def _scan_peers(logs: Sequence[RankLog]) -> HealthSummary:
    return HealthSummary(list(find_odd_ranks([log.read() for log in logs])))
