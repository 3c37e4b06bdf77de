"""Picks, from all the alarms, the faults that are no echo of another, and ranks them by effect."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.bounds import ALL_ERROR
from probeboard.analysis.diagnose.propagation import Propagation
from probeboard.analysis.diagnose.rows import UNDERSTATED
from probeboard.analysis.measure import Evidence
from probeboard.analysis.reasons import Detail
from probeboard.analysis.results import MAX_SUSPECTS, Cause, Confidence, Statement, Suspect
from probeboard.core.operators import Family
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, take

# Bounds assume small errors. After a fault, a second must exceed its bound this far.
_AFTER_FAULT, _AFTER_FAULT_UNSEEN, _AFTER_FAULT_BY_STATS = 1.6, 2.5, 30.0
_AFTER_FAULT_IF_EXACT = 1.25  # by a test that needs no model of how errors grow
_BEYOND_DOUBT = 6.0
_MARGIN = 2.5
_TRIFLING = 0.01  # a first fault that leaves no more error than this
_AFTER_FLIP = 2.5
_LIKE_SIZE = 3.0
_CLEARLY, _AROUND = 2.0, 16
_BARELY = 1.35  # among the thousands of statistics of a deep model, one gets this far by chance


@dataclass(frozen=True)
class Finding:
    suspect: Suspect
    node: int
    row: int  # ABSENT for a call that only one side has
    position: int  # the last target call at or before the node, to order it among ranks
    spreads: bool = True  # False if nothing after it is seen to differ for its sake
    digest: int | None = None  # of the value, to tell whether an earlier step had it too
    harm: float = 0.0  # the outcomes' relative errors that lead back to it, added up
    elsewhere: tuple[str, ...] = ()  # the other modules that one correction would mend

    def detailed(self, detail: Statement) -> "Finding":
        return replace(self, suspect=self.suspect.detailed(detail))


def births_among(errors: Propagation, alarms: Iterable[Alarm]) -> list[Alarm]:
    """In the order in which they happen, with one for each call and for each value."""
    rows, origin = errors.rows, errors.flow.origin
    births: list[Alarm] = []
    nodes: set[int] = set()
    named: set[int] = set()
    first: Alarm | None = None
    rewritten: set[int] = set()  # calls with another argument, and modules with another activation
    # Plain files take their order from the dump that they are compared with.
    order = (
        rows.golden.slot if rows.golden.trace.is_ordered > rows.target.trace.is_ordered else None
    )
    for alarm in sorted(
        alarms, key=lambda one: (one.row if order is None else order[one.row], one.sign.value)
    ):
        row, node = alarm.row, int(rows.node[alarm.row])
        if alarm.sign is Sign.ARGUMENT:
            rewritten.add(node if rows.node_paired[node] else int(rows.node_parent[node]))
        has_cause = node in rewritten and rows.is_output[row]
        if first and not (
            has_cause or errors.is_isolated[row] or _is_independent(errors, alarm, first)
        ):
            continue
        if alarm.rule != "rules_file" and not rows.is_parameter[row] and _is_stray(errors, alarm):
            continue
        is_new = origin[row] not in named or not rows.is_tensor[row]
        if is_new and (node not in nodes or rows.is_checkpoint):
            births.append(alarm)
            if alarm.spreads:
                nodes.add(node)
                first = first or alarm
        named |= {row, int(origin[row])} - {ABSENT}
    return births


def _is_stray(errors: Propagation, alarm: Alarm) -> bool:
    """A statistic strays a little now and then. A fault leaves the errors after it higher."""
    rows, row = errors.rows, alarm.row
    if errors.choices.after_flip[row] and alarm.excess < _AFTER_FLIP:
        return True
    # Where drifted weights may hide errors as large as the values, statistics prove little.
    if rows.stats_only[row] and errors.drift.is_trained and UNDERSTATED * alarm.bound > ALL_ERROR:
        return alarm.excess < _BEYOND_DOUBT
    if not rows.stats_only[row] or not 1 < alarm.excess < _CLEARLY:
        return False
    if alarm.excess < _BARELY:
        return True
    if alarm.sign is Sign.GROWTH:  # a norm rests on every element, and strays no further
        return False
    is_result = errors.judged & rows.is_output & rows.is_float & ~errors.is_repeat
    results = np.flatnonzero(is_result & (rows.phase == rows.phase[row]))
    before = errors.error[results[results < row][-_AROUND:]]
    after = errors.error[results[results > row][:_AROUND]]
    if len(after) < _AROUND / 4 or (len(before) < _AROUND and errors.drift.is_trained):
        return True  # too little to go by, and drifted weights make the first errors climb
    return bool(len(before) and np.quantile(after, 0.75) < _CLEARLY * np.quantile(before, 0.75))


def _is_independent(errors: Propagation, alarm: Alarm, first: Alarm) -> bool:
    rows, row = errors.rows, alarm.row
    if alarm.sign in (Sign.ARGUMENT, Sign.SETTING, Sign.ALONE, Sign.GRAPH) or rows.is_checkpoint:
        return True
    if rows.is_parameter[row]:
        is_written = rows.phase[row] == Phase.OPTIMIZER or not rows.learns[row]
        is_fresh = not errors.drift.is_trained and rows.phase[row] == Phase.FORWARD
        return not is_written or (is_fresh and alarm.excess > _BEYOND_DOUBT)
    if rows.kind[row] == CallKind.SAVED:  # nothing says which of these was made from which
        is_beside_modules = (rows.node_kind == CallKind.MODULE).any() and not rows.is_ordered
        return bool(rows.phase[row] == Phase.FORWARD and not is_beside_modules)
    if first.sign is Sign.GRAPH and not rows.is_computed[row]:
        return False  # a sum of gradients then lacks terms that no row shows
    if alarm.sign is Sign.UPDATE:
        return first.sign is Sign.UPDATE
    # NaN spreads from any fault.
    if alarm.sign in (Sign.PART, Sign.TOKENS) or not np.isfinite(alarm.error):
        return False
    if not rows.is_float[row] or rows.phase[row] == Phase.OPTIMIZER:
        return False
    tensors = [one for one in rows.inputs_of(rows.node[row]) if rows.is_tensor[one]]
    if not errors.judged[tensors].all() or abs(alarm.error) < _MARGIN * rows.hidden_error[row]:
        return False
    # Some rules, the user's among them, hold a value to less than it inherits.
    excess = min(alarm.excess, alarm.error / (_MARGIN * errors.local[row]))
    # Inputs whose statistics agree may be in another order, which a trifle does not cause.
    is_trifling = abs(first.error) < _TRIFLING and rows.is_float[first.row]
    if rows.stats_only[[row, *tensors]].any():
        is_seen = is_trifling and rows.is_computed[row] and rows.family[row] != Family.MOVE
        return bool(is_seen and alarm.sign is Sign.ERROR and excess > _AFTER_FAULT_BY_STATS)
    if rows.measures.evidence[row] not in (Evidence.SKETCH, Evidence.TENSOR):
        return False
    if alarm.rule in ("one_sided", "stored_gradient"):
        return alarm.excess > _AFTER_FAULT_IF_EXACT
    return bool(excess > (_AFTER_FAULT if rows.is_computed[row] else _AFTER_FAULT_UNSEEN))


def blamed_on(errors: Propagation, births: list[Alarm], inherited: Bools) -> Ints:
    """By row, the birth that it leads back to along the largest errors that each call was given."""
    rows = errors.rows
    is_birth = np.isin(np.arange(len(rows)), [one.row for one in births if one.spreads])
    effect = np.where(rows.is_discrete, errors.error > 0, errors.error) * errors.flow.share
    source = _followed_back(errors, is_birth, inherited | is_birth, effect)
    if is_birth.sum() < 2:
        return source
    # Where two faults meet at a like size, the earlier is the one to mend first.
    earliest = np.full(rows.nodes, len(rows))
    inputs = np.flatnonzero((source != ABSENT) & ~rows.is_output)
    np.minimum.at(earliest, rows.node[inputs], source[inputs])
    effect[source == earliest[rows.node]] *= _LIKE_SIZE
    return _followed_back(errors, is_birth, inherited | is_birth, effect)


def _followed_back(errors: Propagation, is_birth: Bools, wrong: Bools, effect: Floats) -> Ints:
    rows, index = errors.rows, np.arange(len(wrong))
    inputs = np.flatnonzero(wrong & ~rows.is_output)
    inputs = inputs[np.argsort(effect[inputs], kind="stable")]
    worst = np.full(rows.nodes, ABSENT)
    worst[rows.node[inputs]] = inputs
    is_made = rows.is_computed | rows.is_output & (rows.kind == CallKind.UPDATE)
    source = np.where(is_made, worst[rows.node], errors.flow.origin)
    # With no word of where a value came from, it is put down to the last wrong result.
    leads = wrong & (rows.is_output | is_birth) & (rows.kind != CallKind.GRADIENTS)
    latest = np.append(0, np.maximum.accumulate(np.where(leads, index, 0)))[:-1]
    source = np.where(take(wrong, source, False) & (source < index), source, latest)
    source[is_birth] = index[is_birth]
    while ((further := source[source]) != source).any():
        source = further
    return np.where(wrong, source, ABSENT)


def without_echoes(findings: list[Finding]) -> list[Finding]:
    """Isolation shows all of a module's errors. Its first explains the rest, in backward too."""
    kept: list[Finding] = []
    first: dict[str | None, int] = {}
    for finding in findings:
        module = finding.suspect.module
        if module in first and finding.suspect.kind not in (Cause.PARAMETER, Cause.ARGUMENT):
            earlier = kept[first[module]]
            kept[first[module]] = replace(earlier, harm=earlier.harm + finding.harm)
            continue
        if finding.spreads and module:
            first.setdefault(module, len(kept))
        kept.append(finding)
    return kept


def ranked(findings: list[Finding]) -> list[Finding]:
    """The most harmful first, and only one of those that a single correction would mend."""
    alike: dict[object, list[Finding]] = defaultdict(list)
    for finding in findings:
        alike[_sameness(finding.suspect)].append(finding)
    distinct = []
    for first, *others in alike.values():
        harm = first.harm + sum(other.harm for other in others)
        modules = dict.fromkeys(other.suspect.module or "" for other in others)
        first = replace(first, harm=harm, elsewhere=tuple(modules))
        count = len({other.suspect.module for other in others} - {first.suspect.module})
        also = Statement.of(Detail.ALSO_ELSEWHERE, count=count)
        distinct.append(first.detailed(also) if count else first)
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


def _rank(finding: Finding) -> tuple[bool, float, bool]:
    """Among faults of equal harm, the order of events holds."""
    suspect = finding.suspect
    only_just_shows = suspect.confidence is Confidence.LOW and not suspect.consequences
    return not finding.spreads, -finding.harm, only_just_shows
