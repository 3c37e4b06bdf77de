"""Turns births into ranked suspects, each with its consequences folded under it."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.blame import Blamer, one_sided_suspect
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.history import digest_of
from probeboard.analysis.diagnose.noise import Noise
from probeboard.analysis.reasons import Detail
from probeboard.analysis.results import MAX_SUSPECTS, Cause, Confidence, Statement, Suspect
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Ints, take

_MOST_EXPLAINED = 3 * MAX_SUSPECTS  # of those that need their values looked at
_MOST_BIRTHS = 2000


@dataclass(frozen=True)
class Finding:
    suspect: Suspect
    node: int
    row: int  # ABSENT for a call that only one side has
    position: int  # the last target call at or before the node, to order it among ranks
    spreads: bool = True  # False if nothing after it is seen to differ for its sake
    digest: int | None = None  # of the value, to tell whether an earlier step had it too


def findings_of(
    facts: Facts, noise: Noise, changed: Bools, births: list[Alarm], inherited: Bools
) -> list[Finding]:
    if not births:
        return []
    blamer = Blamer(facts, noise, changed)
    position = np.maximum.accumulate(facts.alignment.target_call)
    consequences = _consequences(facts, noise, births, inherited)
    effective = {int(facts.node[one.row]) for one in births if one.sign is not Sign.ARGUMENT}
    findings: dict[object, Finding] = {}
    repeats: Counter[object] = Counter()
    births = [
        b for b in births if b.sign is not Sign.ARGUMENT or facts.node[b.row] not in effective
    ]
    for birth in sorted(births, key=lambda one: one.sign is Sign.ARGUMENT)[:_MOST_BIRTHS]:
        if birth.sign is not Sign.ARGUMENT and len(findings) >= _MOST_EXPLAINED:
            continue
        suspect, node = blamer.blame(birth)
        key = _sameness(suspect)
        repeats[key] += key in findings and findings[key].suspect.module != suspect.module
        is_value = facts.alignment.target_slot[birth.row] != ABSENT and facts.is_tensor[birth.row]
        findings.setdefault(
            key,
            Finding(
                replace(suspect, consequences=int(consequences[birth.row])),
                node,
                birth.row,
                int(position[node]),
                spreads=birth.sign is not Sign.ARGUMENT,
                digest=digest_of(facts, birth.row) if is_value else None,
            ),
        )
    for key, count in (+repeats).items():
        again = Statement.of(Detail.ALSO_ELSEWHERE, count=count)
        findings[key] = replace(findings[key], suspect=findings[key].suspect.detailed(again))
    ranked = sorted(findings.values(), key=_rank)[:MAX_SUSPECTS]
    return _with_weight_count(facts, births, ranked)


def _sameness(suspect: Suspect) -> object:
    """Equal for suspects that one correction would mend."""
    if suspect.kind is Cause.ARGUMENT:
        values = suspect.reason_parameters
        return values.get("target"), values.get("golden"), suspect.source, suspect.phase
    if suspect.kind is Cause.PARAMETER:
        return suspect.module or suspect.call, suspect.reason_parameters.get("name")
    return (
        suspect.call if suspect.module is None else (suspect.module, suspect.source, suspect.kind)
    )


def _rank(finding: Finding) -> tuple[bool, bool]:
    """The order of events holds, but for what has no effect or only just shows."""
    suspect = finding.suspect
    return not finding.spreads, suspect.confidence is Confidence.LOW and not suspect.consequences


def _with_weight_count(facts: Facts, births: list[Alarm], ranked: list[Finding]) -> list[Finding]:
    count = sum(bool(facts.is_parameter[birth.row]) for birth in births)
    if count <= MAX_SUSPECTS or ranked[0].suspect.kind is not Cause.PARAMETER:
        return ranked
    many = Statement.of(Detail.MANY_WEIGHTS, count=count)
    return [replace(ranked[0], suspect=ranked[0].suspect.detailed(many)), *ranked[1:]]


def _consequences(facts: Facts, noise: Noise, births: list[Alarm], inherited: Bools) -> Ints:
    """By row, how many inherited rows lead back to it along their largest incoming errors."""
    rows = np.arange(len(inherited))
    is_birth = np.isin(rows, [one.row for one in births if one.sign is not Sign.ARGUMENT])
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
