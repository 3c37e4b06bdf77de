"""Runs the stages of the judge over one step and rank."""

from dataclasses import dataclass, field, replace
from enum import IntEnum

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.attribution import Finding, blamed_on, ranked, without_echoes
from probeboard.analysis.diagnose.bounds import (
    ALL_ERROR,
    UNBOUNDED,
    Bounds,
    Case,
)
from probeboard.analysis.diagnose.conversions import misarranged_weights
from probeboard.analysis.diagnose.history import History, digest_of, history_of
from probeboard.analysis.diagnose.isolation import unjudged_substitutions
from probeboard.analysis.diagnose.outcomes import (
    Outcomes,
    flip_site,
    judge_outcomes,
    missing_phase,
    sensitivity,
)
from probeboard.analysis.diagnose.recipes import recipe_suspects
from probeboard.analysis.diagnose.rewrites import Rewrites, find_rewrites
from probeboard.analysis.diagnose.rows import FLOAT32_NOISE, Rows
from probeboard.analysis.diagnose.suspects import Blamer, one_sided_suspect, skipped_phase_suspect
from probeboard.analysis.diagnose.trial import Judge, Trial, try_rows
from probeboard.analysis.measure import Measures
from probeboard.analysis.reasons import Detail
from probeboard.analysis.reasons.outcomes import Doubt
from probeboard.analysis.results import MAX_SUSPECTS, Cause, Outcome, Statement, Suspect
from probeboard.analysis.rules import NO_RULES, Rules
from probeboard.core.operators import Family
from probeboard.core.warnings import Warn
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, Objects, take

_MOST_EXPLAINED = 3 * MAX_SUSPECTS  # of those that need their values looked at
_MOST_QUIET = 1000


class Status(IntEnum):
    """Of a row or a call, in rising order of how much attention it deserves."""

    UNCHECKED = 0
    EQUAL = 1
    NOISE = 2
    GOLDEN_ONLY = 3
    TARGET_ONLY = 4
    UNREADABLE = 5
    INHERITED = 6
    BORN = 7


@dataclass(frozen=True)
class Diagnosis:
    status: Ints  # by row
    bound: Floats  # by row, the error that a healthy run may have
    rule: Objects  # by row, the name of the rule that set it
    comparable: Bools  # by row: whether there was evidence to judge
    rewrites: Rewrites
    findings: list[Finding]  # the most harmful first
    harmless: list[Suspect]
    outcomes: list[Outcome]
    sensitivity: float | None
    doubts: list[Statement]  # why finding nothing is no pass
    history: History
    remarks: dict[str, str] = field(default_factory=dict)  # on what is no fault, by topic
    misses: dict[str, str] = field(default_factory=dict)  # the user's rules that matched nothing


@np.errstate(all="ignore")
def diagnose(
    alignment: Alignment,
    measures: Measures,
    user_rules: Rules = NO_RULES,
    baseline: Floats | None = None,
    *,
    is_joined: bool = False,
) -> Diagnosis:
    """`baseline` is a known-good run's error in each row; NaN where it has none."""
    target, golden = alignment.target, alignment.golden
    rewrites = find_rewrites(alignment, measures)
    measures = measures.without(rewrites.excused)
    judge = Judge(alignment, measures, user_rules, baseline, recipe_suspects(target, golden))
    trial, harmless, doubts = try_rows(judge)
    case, rows = trial.case, trial.case.rows

    healthy = _as_if_healthy(trial)
    outcomes = judge_outcomes(case, healthy.value, is_joined)
    if trial.first is None and (growth := _steepest_growth(case, outcomes)):
        trial = replace(trial, births=[*trial.births, growth])
        healthy = _as_if_healthy(trial)
    first = len(rows) if trial.first is None else trial.first.row
    inherited = case.errors.judged & ~rows.is_argument & (measures.error > healthy.value)
    inherited[: first * rows.is_ordered] = False

    if len(target.slots) and len(golden.slots):
        findings = _findings(trial, inherited, outcomes.weight) + _recipe_findings(judge, case)
        findings += _skipped_phase(case, doubts)
    else:
        findings = _structural_findings(rows)
    if alignment.arrangements:
        misarranged, unconfirmed = misarranged_weights(alignment, ~inherited & rows.comparable)
        findings, doubts = [*findings, *misarranged], [*doubts, *unconfirmed]
    if measures.is_scale_guessed:
        factor = float(measures.scale[np.argmax(measures.scale != 1)])
        doubts.append(Statement.of(Doubt.LOSS_SCALE_UNCONFIRMED, factor=factor))
    doubts += unjudged_substitutions(rows)
    seen = sensitivity(case, healthy.value)
    has_layers = (rows.node_family == Family.CONTRACTION).any()
    if seen is not None and seen >= 1 and has_layers and np.isnan(case.tolerances).all():
        doubts.append(Statement.of(Doubt.INSENSITIVE, size=seen))
    if not any(CallKind.MODULE in trace.compiled for trace in (target, golden)):
        rewrites.covered[rows.node_compiled] = True  # by the modules around them
    shown = _as_shown(trial, healthy, inherited)
    shown.rule[rewrites.excused] = "rewritten"
    return Diagnosis(
        status=_statuses(trial, findings, shown, inherited),
        bound=shown.value,
        rule=shown.rule,
        comparable=rows.comparable,
        rewrites=rewrites,
        findings=ranked(without_echoes(findings) if target.experiments.is_isolated else findings),
        harmless=harmless,
        outcomes=outcomes.measured,
        sensitivity=seen,
        doubts=[*outcomes.doubts, *doubts],
        history=history_of(case),
        remarks=_remarks(trial),
        misses=case.unused_rules,
    )


def _steepest_growth(case: Case, outcomes: Outcomes) -> Alarm | None:
    """In float32, an error that outgrows the ceiling is a fault even if no one call stands out."""
    rows, errors, last = case.rows, case.errors, outcomes.runaway
    if last == ABSENT or rows.precision[-1] >= FLOAT32_NOISE or rows.phase[last] != Phase.FORWARD:
        return None
    if errors.drift.is_trained or errors.choices.after_flip[last] or case.baseline is not None:
        return None
    error = (errors.error * rows.is_float / errors.conditioning.cancellation)[: last + 1]
    before = np.maximum(np.append(0, np.maximum.accumulate(error[:-1])), FLOAT32_NOISE)
    row = int(np.argmax(error / before))
    return Alarm(row, Sign.ERROR, float(errors.error[row]), float(before[row]), "ceiling")


def _as_if_healthy(trial: Trial) -> Bounds:
    """After a fault, a bound allows for what is inherited. Users want to see that as excess."""
    case, bounds = trial.case, trial.bounds
    if trial.first is None or not case.rows.is_ordered:
        return bounds
    level = case.at_level_of(trial.first.row)
    is_after = (np.arange(len(level)) > trial.first.row) & ~case.rows.is_parameter
    is_after &= (level < bounds.value) & np.isnan(case.tolerances) & ~case.rows.is_optimizer_state
    is_after &= ~case.errors.is_isolated
    rule = bounds.rule.copy()
    rule[is_after] = "before_fault"
    return Bounds(np.where(is_after, level, bounds.value), rule)


def _as_shown(trial: Trial, healthy: Bounds, inherited: Bools) -> Bounds:
    """With a bound for each row that agrees with its status."""
    rows, judged = trial.case.rows, trial.case.errors.judged
    value, rule = healthy.value.copy(), healthy.rule.copy()
    excused = judged & ~inherited & (rows.error > value) & ~trial.changed
    excused[[birth.row for birth in trial.births]] = False
    value[excused], rule[excused & rows.is_tensor] = rows.error[excused], "stray"
    value[rows.is_argument] = np.maximum(value * ~trial.changed, FLOAT32_NOISE)[rows.is_argument]
    rule[rows.is_argument] = "argument"
    rule[rows.comparable & ~judged] = "cancels"
    rule[~rows.comparable] = None
    for birth in trial.births:
        rule[birth.row] = birth.rule or rule[birth.row]
    return Bounds(value, rule)


def _statuses(trial: Trial, findings: list[Finding], shown: Bounds, inherited: Bools) -> Ints:
    rows, measures = trial.case.rows, trial.case.rows.measures
    # What no bound holds was not checked, unless it agrees or was judged under another name.
    is_unbounded = np.isin(shown.rule[shown.value >= UNBOUNDED], ("saturated", "near_tie"))
    unchecked = ~trial.case.errors.judged
    unchecked[shown.value >= UNBOUNDED] |= (
        is_unbounded & (rows.error > ALL_ERROR)[shown.value >= UNBOUNDED]
    )
    status = np.select(
        [rows.golden.slot == ABSENT, rows.target.slot == ABSENT, inherited, unchecked],
        [Status.TARGET_ONLY, Status.GOLDEN_ONLY, Status.INHERITED, Status.UNCHECKED],
        np.where(measures.differs, Status.NOISE, Status.EQUAL),
    ).astype(np.int8)
    status[list(measures.unreadable)] = Status.UNREADABLE
    born = np.zeros(len(rows), bool)
    born[[birth.row for birth in trial.births]] = True
    for finding in findings:
        if finding.suspect.kind is Cause.ARGUMENT and finding.row != ABSENT:
            born[rows.of_node(finding.node)] |= trial.changed[rows.of_node(finding.node)]
    # What a rank received was born on another, and so was what it then computed.
    received = [one.row for one in findings if one.suspect.kind is Cause.COMMUNICATION]
    second_hand = born & (np.arange(len(rows)) >= min(received, default=len(rows)))
    second_hand &= rows.is_tensor & ~rows.is_parameter
    status[born & rows.paired] = Status.BORN
    status[second_hand & rows.paired] = Status.INHERITED
    return status


def _findings(trial: Trial, inherited: Bools, weight: Floats) -> list[Finding]:
    """`weight` is each row's share of an outcome."""
    rows, errors = trial.case.rows, trial.case.errors
    if not trial.births:
        return []
    blamer = Blamer(errors, trial.changed, inherited)
    source = blamed_on(errors, trial.births, inherited)
    wrong = np.flatnonzero(source != ABSENT)
    consequences = np.bincount(source[wrong[source[wrong] != wrong]], minlength=len(rows))
    harm = np.bincount(source[wrong], (weight * np.minimum(rows.error, 10))[wrong], len(rows))
    if not rows.is_ordered:
        consequences[:] = 0

    spreading = sorted((one for one in trial.births if one.spreads), key=lambda one: -harm[one.row])
    nodes = {rows.node[birth.row] for birth in spreading}
    quiet = [one for one in trial.births if not one.spreads and rows.node[one.row] not in nodes]
    position, findings = np.maximum.accumulate(rows.target.call), []
    for birth in [
        *sorted(spreading[:_MOST_EXPLAINED], key=lambda one: one.row),
        *quiet[:_MOST_QUIET],
    ]:
        suspect, node = blamer.blame(birth)
        is_value = rows.target.slot[birth.row] != ABSENT and rows.is_tensor[birth.row]
        findings.append(
            Finding(
                replace(suspect, consequences=int(consequences[birth.row])),
                node,
                birth.row,
                int(position[node]),
                birth.spreads,
                digest_of(rows, birth.row) if is_value else None,
                float(harm[birth.row]),
            )
        )
    weights = sum(bool(rows.is_parameter[birth.row]) for birth in spreading)
    if weights > MAX_SUSPECTS and findings[0].suspect.kind is Cause.PARAMETER:
        findings[0] = findings[0].detailed(Statement.of(Detail.MANY_WEIGHTS, count=weights))
    return findings


def _recipe_findings(judge: Judge, case: Case) -> list[Finding]:
    rows = case.rows
    ignored = rows.any_by_node(np.isinf(case.tolerances))
    modules = rows.alignment.call_column("module")[ignored & (rows.node_phase == Phase.FORWARD)]
    nodes, last = rows.target.node_of_call, len(rows.target.trace.calls) - 1
    return [
        Finding(suspect, int(nodes[call]), ABSENT, last)
        for suspect, call in judge.recipes or ()
        if not ignored[nodes[call]] and suspect.module not in modules
    ]


def _skipped_phase(case: Case, doubts: list[Statement]) -> list[Finding]:
    """It is a fault if the target would have recorded it, and otherwise a doubt."""
    rows = case.rows
    if (phase := missing_phase(rows)) is None or np.isinf(
        case.tolerances[rows.phase == phase]
    ).all():
        return []
    if rows.target.trace.scope is None or not rows.target.trace.complete:
        is_backward = phase is Phase.BACKWARD
        doubt = Doubt.BACKWARD_UNRECORDED if is_backward else Doubt.OPTIMIZER_UNRECORDED
        doubts.append(Statement.of(doubt))
        return []
    suspect, node = skipped_phase_suspect(rows, phase)
    return [Finding(suspect, node, ABSENT, len(rows.target.trace.calls) - 1)]


def _structural_findings(rows: Rows) -> list[Finding]:
    """With no values to go by: the outermost calls that only one run has, modules first."""
    traces = [run.trace for run in rows.runs]
    if not all(trace.complete for trace in traces):
        return []
    shared = np.intersect1d(traces[0].calls.kind, traces[1].calls.kind)
    if any(len(trace.slots) for trace in traces):
        shared = shared[shared == CallKind.MODULE]  # a dump with values may omit minor operators
    outermost = ~rows.node_paired & take(rows.node_paired, rows.node_parent, True)
    outermost &= ~rows.node_compiled
    outermost &= np.isin(rows.node_kind, shared) & (rows.node_phase == Phase.FORWARD)
    nodes = np.flatnonzero(outermost & (rows.alignment.call_column("repeats") == ABSENT))
    position = np.maximum.accumulate(rows.target.call)
    return [
        Finding(one_sided_suspect(rows, node), node, ABSENT, int(position[node]))
        for node in nodes[np.argsort(rows.node_kind[nodes], kind="stable")][:MAX_SUSPECTS].tolist()
    ]


def _remarks(trial: Trial) -> dict[str, str]:
    """What explains a difference without being a fault, by topic."""
    case, rows, measures = trial.case, trial.case.rows, trial.case.rows.measures
    target, remarks = rows.target.trace, {}
    if len(scales := measures.scale[measures.scale != 1]):
        remarks["loss scale"] = Warn.LOSS_SCALED.about(target.label, factor=scales[0])
    narrowed = [run.trace.label for run in rows.runs if run.trace.tf32]
    if narrowed and (rows.is_tf32 & measures.differs).any():
        remarks["TF32"] = Warn.TF32_ON.about(narrowed[0])
    if rows.is_checkpoint and (count := (trial.bounds.rule == "saved_in_16_bits").sum()):
        remarks["storage"] = Warn.WEIGHTS_ROUNDED.about(target.label, count=count)
    if len(
        gone := rows.target.slot[rows.comparable & ~case.errors.judged & np.isinf(measures.error)]
    ):
        remarks["overflow"] = Warn.NONFINITE_GONE.about(
            target.label, name=target.slot_name(gone[0])
        )
    if case.errors.choices.flips[: trial.first and trial.first.row].any():
        remarks["flip"] = Warn.NEAR_TIE_FLIPPED.about(target.label, where=flip_site(case))
    return remarks
