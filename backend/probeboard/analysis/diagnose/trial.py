"""Holds the rows to their bounds, and tries again once what cancels or TF32 is allowed for."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose import alarms as tests
from probeboard.analysis.diagnose import origins
from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.attribution import Finding, births_among, ranked
from probeboard.analysis.diagnose.bounds import (
    Bounds,
    Case,
    apply_rules,
)
from probeboard.analysis.diagnose.cancellation import cancelled
from probeboard.analysis.diagnose.conditioning import Conditioning
from probeboard.analysis.diagnose.dataflow import Dataflow
from probeboard.analysis.diagnose.drift import measure_drift
from probeboard.analysis.diagnose.outcomes import (
    site_name,
)
from probeboard.analysis.diagnose.propagation import Propagation
from probeboard.analysis.diagnose.rows import TF32_ROUNDOFF, TF32_SWITCHES, Rows
from probeboard.analysis.diagnose.suspects import Blamer
from probeboard.analysis.diagnose.token_alarms import token_alarm
from probeboard.analysis.diagnose.tolerances import user_tolerances
from probeboard.analysis.measure import Measures
from probeboard.analysis.reasons import Detail
from probeboard.analysis.reasons.outcomes import Doubt
from probeboard.analysis.results import MAX_SUSPECTS, Statement, Suspect
from probeboard.analysis.rules import Rules
from probeboard.trace import Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, take

_MOST_HARMLESS = 3 * MAX_SUSPECTS  # that are explained
_EXACT_PRODUCTS = 3  # cuDNN leaves a few shapes, such as an image's three channels, out of TF32


@dataclass(frozen=True)
class Trial:
    """The rows, held to their bounds."""

    case: Case
    bounds: Bounds
    changed: Bools  # arguments
    alarms: list[Alarm]
    births: list[Alarm]

    @property
    def first(self) -> Alarm | None:
        return next((birth for birth in self.births if birth.spreads), None)


@dataclass(frozen=True)
class Judge:
    """What stays the same from one trial to the next."""

    alignment: Alignment
    measures: Measures
    user_rules: Rules
    baseline: Floats | None
    recipes: list[tuple[Suspect, int]] | None

    def hear(self, tf32: frozenset[str]) -> tuple[Trial, list[Suspect]]:
        """The trial without the differences that cancel, and those differences."""
        rows = Rows(self.alignment, self.measures, tf32)
        flow, drift = Dataflow(rows), measure_drift(rows)
        conditioning = Conditioning(rows, drift.is_trained)
        tolerances, unused = user_tolerances(rows, self.user_rules)

        def trial(judged: Bools) -> Trial:
            errors = Propagation(rows, flow, conditioning, drift, judged)
            return self._try(Case(rows, errors, self.baseline, tolerances, unused))

        whole = trial(rows.comparable)
        if not whole.alarms or not (idle := cancelled(rows, flow)).any():
            return whole, []
        return trial(rows.comparable & ~idle), _harmless(whole, idle)

    def _try(self, case: Case) -> Trial:
        rows, errors, bounds = case.rows, case.errors, apply_rules(case)
        changed, is_ignored = tests.changed_arguments(errors), np.isinf(case.tolerances)
        is_covered = is_ignored | (rows.phase == Phase.OPTIMIZER) & (self.recipes is not None)
        alarms = [
            *tests.error_alarms(errors, bounds),
            *tests.argument_alarms(errors, changed & ~is_covered),
            *(one for one in self._finer(case, bounds) if np.isnan(case.tolerances[one.row])),
        ]
        alarms = _with_graph_cut(rows, alarms, is_ignored)
        births = births_among(errors, alarms)
        before = next((birth.row for birth in births if birth.spreads), len(rows))
        found = tests.part_alarms(errors, bounds, before)
        if parts := [one for one in found if np.isnan(case.tolerances[one.row])]:
            alarms += parts
            births = births_among(errors, alarms)
            before = parts[0].row
        alarm = token_alarm(errors, bounds, before)
        if alarm and np.isnan(case.tolerances[alarm.row]):
            alarms.append(alarm)
            births = births_among(errors, alarms)
        return Trial(case, bounds, changed, alarms, births)

    def _finer(self, case: Case, bounds: Bounds) -> Iterator[Alarm]:
        rows = case.rows
        for alarm in tests.bias_alarms(case.errors, bounds):
            if self.baseline is None or not abs(alarm.error) < self.baseline[alarm.row]:
                yield alarm
        if not rows.is_substituted.any():  # or a value and its stand-in would pass for one
            yield from tests.handover_alarms(case.errors)
        yield from tests.update_alarms(case)
        yield from tests.activation_alarms(rows)
        if rows.is_checkpoint and all(run.trace.complete for run in rows.runs):
            alone = ~rows.paired & ~rows.alignment.layout_only[rows.node]
            yield from (Alarm(row, Sign.ALONE) for row in np.flatnonzero(alone).tolist())


def try_rows(judge: Judge) -> tuple[Trial, list[Suspect], list[Statement]]:
    """The final trial, the differences that cancel, and any doubt about TF32.

    Where a dump does not record that switch, the guess is tested against the data.
    """
    traces = judge.alignment.target, judge.alignment.golden
    known = judge.user_rules.tf32.union(*(trace.tf32 or () for trace in traces))
    trial, harmless = judge.hear(known)
    may_be_on = any(
        trace.tf32 is None and any(form.device != "cpu" for form in trace.slots.forms if form.shape)
        for trace in traces
    )
    guessed: dict[str, int] = {}
    for kind in [*TF32_SWITCHES] * 2 * may_be_on:
        if kind not in trial.case.rows.tf32 and (row := _first_tf32(trial, kind)) != ABSENT:
            again = judge.hear(trial.case.rows.tf32 | {kind})
            if again[0].first is None or (trial.first and again[0].first.row > trial.first.row):
                (trial, harmless), guessed[kind] = again, row
    if not guessed:
        return trial, harmless, []
    rows = trial.case.rows
    where = site_name(rows, int(rows.node[min(guessed.values())]))
    doubt = Statement.of(Doubt.TF32_UNRECORDED, where=where, kinds=", ".join(sorted(guessed)))
    return trial, harmless, [doubt]


def _first_tf32(trial: Trial, kind: str) -> int:
    """TF32 rounds every product of its kind, so it shows at one of the first. Else ABSENT."""
    rows, first = trial.case.rows, trial.first
    if first is None or first.sign not in (Sign.ERROR, Sign.GROWTH, Sign.SHIFT):
        return ABSENT
    products = np.flatnonzero((rows.float32_products(kind) & rows.is_computed)[: first.row + 1])
    is_early = 0 < len(np.unique(rows.node[products])) <= _EXACT_PRODUCTS + 1
    is_small = abs(first.error) < 4 * TF32_ROUNDOFF and rows.is_computed[first.row]
    is_plain = not trial.changed[rows.of_node(rows.node[first.row])].any()
    return int(products[-1]) if is_early and is_small and is_plain else ABSENT


def _with_graph_cut(rows: Rows, alarms: list[Alarm], is_ignored: Bools) -> list[Alarm]:
    """A cut in the graph shows only in backward, but its place is in forward."""
    lacking = np.flatnonzero(origins.gradients_of_one_side(rows) & ~is_ignored)[:1].tolist()
    signs = [alarm.row for alarm in alarms if rows.is_backward[alarm.row]]
    if not (signs or lacking) or not (cuts := origins.graph_cuts(rows)) or is_ignored[cuts[0]]:
        return alarms
    # Backward passes the calls after the last cut first, and they owe nothing to it.
    around = [int(rows.node[cuts[-1]])]
    while around[-1] != ABSENT:
        around.append(int(rows.node_parent[around[-1]]))
    forward = rows.node_forward[rows.node]
    is_upstream = (forward > around[0]) & ~np.isin(forward, around)
    if not (signs := lacking + [row for row in signs if not is_upstream[row]]):
        return alarms
    others = (one for one in alarms if one.row != min(signs))
    return [Alarm(min(signs), Sign.GRAPH, cause=cuts[0]), *others]


def _harmless(whole: Trial, idle: Bools) -> list[Suspect]:
    """Where each difference that cancels first shows."""
    rows, errors = whole.case.rows, whole.case.errors
    alarms = [one for one in whole.alarms if idle[one.row] and one.sign is Sign.ERROR]
    alarms = [one for one in alarms if rows.phase[one.row] == Phase.FORWARD]
    alarms = [one for one in alarms if not take(idle, errors.flow.origin[[one.row]], False)[0]]
    blamer = Blamer(errors, whole.changed, idle)
    findings = []
    for alarm in alarms[:_MOST_HARMLESS]:
        suspect, node = blamer.blame(alarm)
        suspect = replace(suspect.detailed(Statement.of(Detail.CANCELS)), next_step=None)
        findings.append(Finding(suspect, node, alarm.row, 0))
    return [finding.suspect for finding in ranked(findings)]
