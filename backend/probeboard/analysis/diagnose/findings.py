"""Turns births into ranked suspects, each with its consequences folded under it."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose.alarms import Alarm
from probeboard.analysis.diagnose.blame import Blamer
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.history import digest_of
from probeboard.analysis.diagnose.noise import Noise
from probeboard.analysis.diagnose.recipes import recipe_suspects
from probeboard.analysis.diagnose.sites import one_sided_suspect
from probeboard.analysis.reasons import Detail
from probeboard.analysis.results import MAX_SUSPECTS, Cause, Confidence, Statement, Suspect
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Ints, take

_MOST_EXPLAINED = 3 * MAX_SUSPECTS  # of those that need their values looked at
_MOST_QUIET = 1000


@dataclass(frozen=True)
class Finding:
    suspect: Suspect
    node: int
    row: int  # ABSENT for a call that only one side has
    position: int  # the last target call at or before the node, to order it among ranks
    spreads: bool = True  # False if nothing after it is seen to differ for its sake
    digest: int | None = None  # of the value, to tell whether an earlier step had it too

    def detailed(self, detail: Statement) -> "Finding":
        return replace(self, suspect=self.suspect.detailed(detail))


def findings_of(
    facts: Facts, noise: Noise, changed: Bools, births: list[Alarm], inherited: Bools
) -> list[Finding]:
    if not births:
        return []
    blamer = Blamer(facts, changed)
    position = np.maximum.accumulate(facts.alignment.target_call)
    consequences = _consequences(facts, noise, births, inherited)
    spreading = [birth for birth in births if birth.spreads]
    nodes = {facts.node[birth.row] for birth in spreading}
    quiet = [birth for birth in births if not birth.spreads and facts.node[birth.row] not in nodes]
    findings = []
    for birth in [*spreading[:_MOST_EXPLAINED], *quiet[:_MOST_QUIET]]:
        suspect, node = blamer.blame(birth)
        suspect = replace(suspect, consequences=int(consequences[birth.row]))
        is_value = facts.alignment.target_slot[birth.row] != ABSENT and facts.is_tensor[birth.row]
        digest = digest_of(facts, birth.row) if is_value else None
        findings.append(
            Finding(suspect, node, birth.row, int(position[node]), birth.spreads, digest)
        )
    weights = sum(bool(facts.is_parameter[birth.row]) for birth in spreading)
    if weights > MAX_SUSPECTS and findings[0].suspect.kind is Cause.PARAMETER:
        findings[0] = findings[0].detailed(Statement.of(Detail.MANY_WEIGHTS, count=weights))
    return findings


def recipe_findings(facts: Facts, is_ignored: Bools) -> list[Finding] | None:
    suspects = recipe_suspects(facts.alignment.target, facts.alignment.golden)
    if suspects is None:
        return None
    last = len(facts.alignment.target.calls) - 1
    ignored = facts.any_by_node(is_ignored)
    modules = facts.alignment.call_column("module")[ignored & (facts.node_phase == Phase.FORWARD)]
    nodes = facts.node_of_target_call
    return [
        Finding(suspect, int(nodes[call]), ABSENT, last)
        for suspect, call in suspects
        if not ignored[nodes[call]] and suspect.module not in modules
    ]


def ranked(findings: list[Finding]) -> list[Finding]:
    """The likeliest first, and only one of those that a single correction would mend."""
    alike: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        alike[_sameness(finding.suspect)].append(finding)
    distinct = []
    for first, *others in alike.values():
        count = len({other.suspect.module for other in others} - {first.suspect.module})
        distinct.append(
            first.detailed(Statement.of(Detail.ALSO_ELSEWHERE, count=count)) if count else first
        )
    return sorted(distinct, key=_rank)[:MAX_SUSPECTS]


def _sameness(suspect: Suspect) -> object:
    """Equal for suspects that one correction would mend."""
    line = suspect.source and (suspect.source.path, suspect.source.line)
    if suspect.kind is Cause.ARGUMENT:
        values = suspect.reason_parameters
        return values.get("target"), values.get("golden"), line, suspect.phase
    if suspect.kind is Cause.PARAMETER:
        return suspect.module or suspect.call, suspect.reason_parameters.get("name")
    return suspect.call if suspect.module is None else (suspect.module, line, suspect.kind)


def _rank(finding: Finding) -> tuple[bool, bool]:
    """The order of events holds, but for what has no effect or only just shows."""
    suspect = finding.suspect
    return not finding.spreads, suspect.confidence is Confidence.LOW and not suspect.consequences


def _consequences(facts: Facts, noise: Noise, births: list[Alarm], inherited: Bools) -> Ints:
    """By row, how many inherited rows lead back to it along their largest incoming errors."""
    rows = np.arange(len(inherited))
    is_birth = np.isin(rows, [one.row for one in births if one.spreads])
    wrong = inherited | is_birth
    inputs = np.flatnonzero(wrong & ~facts.is_output)
    worst = np.full(facts.nodes, ABSENT)
    inputs = inputs[np.argsort(noise.error[inputs], kind="stable")]
    worst[facts.node[inputs]] = inputs
    source = np.where(facts.is_computed, worst[facts.node], facts.origin)
    latest = np.append(0, np.maximum.accumulate(np.where(wrong, rows, 0)))[:-1]
    source = np.where(take(wrong, source, False) & (source < rows), source, latest)
    source[is_birth] = rows[is_birth]
    while ((further := source[source]) != source).any():
        source = further
    return np.bincount(source[inherited & ~is_birth], minlength=len(rows))


def structural_findings(alignment: Alignment) -> list[Finding]:
    """With no values to go by: the outermost calls that only one side has, modules first."""
    if not all(trace.complete for trace in (alignment.target, alignment.golden)):
        return []
    kind = alignment.call_column("kind")
    shared = np.intersect1d(alignment.target.calls.kind, alignment.golden.calls.kind)
    alone = (alignment.target_call == ABSENT) | (alignment.golden_call == ABSENT)
    if len(alignment.target.slots) or len(alignment.golden.slots):
        shared = shared[shared == CallKind.MODULE]  # a dump with values may omit minor operators
    outermost = alone & ~take(alone, alignment.parent, False) & np.isin(kind, shared)
    outermost &= alignment.call_column("phase") == Phase.FORWARD
    nodes = np.flatnonzero(outermost & (alignment.call_column("repeats") == ABSENT))
    position = np.maximum.accumulate(alignment.target_call)
    return [
        Finding(one_sided_suspect(alignment, node), node, ABSENT, int(position[node]))
        for node in nodes[np.argsort(kind[nodes], kind="stable")][:MAX_SUSPECTS].tolist()
    ]
