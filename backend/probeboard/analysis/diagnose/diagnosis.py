"""Holds each row to its bound, and names the calls where differences are born."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.diagnose import graph, tolerance, weights
from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.arguments import (
    activation_alarms,
    argument_alarms,
    changed_arguments,
)
from probeboard.analysis.diagnose.bias import Biases
from probeboard.analysis.diagnose.births import births_among, unexplained_growth
from probeboard.analysis.diagnose.calibration import apply_rules, calibrated
from probeboard.analysis.diagnose.dead_ends import without_effect
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.findings import (
    Finding,
    findings_of,
    ranked,
    recipe_findings,
    structural_findings,
)
from probeboard.analysis.diagnose.history import History, history_of
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE, Noise
from probeboard.analysis.diagnose.remarks import remarks_on
from probeboard.analysis.diagnose.updates import update_alarms
from probeboard.analysis.measure import Measures
from probeboard.analysis.rules import NO_RULES, Rules
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints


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
    bound: Floats  # the error that rounding explains
    findings: list[Finding]  # the likeliest cause first
    history: History
    remarks: dict[str, str] = field(default_factory=dict)  # on what is no fault, by topic
    misses: dict[str, str] = field(default_factory=dict)  # rules that matched nothing


@np.errstate(all="ignore")
def diagnose(
    alignment: Alignment,
    measures: Measures,
    rules: Rules = NO_RULES,
    baseline: Floats | None = None,
) -> Diagnosis:
    """`baseline` is a known-good run's error in each row; NaN where it has none."""
    facts = Facts(alignment, measures)
    noise = Noise(facts, facts.comparable & ~without_effect(facts), weights.hidden_drift(facts))
    changed = changed_arguments(facts, noise)
    bound = weights.with_weights(facts, noise, tolerance.bounds(facts, noise))
    if baseline is not None:
        bound = calibrated(facts, noise, bound, baseline)
    ruled, misses = apply_rules(facts, rules)
    is_ruled, is_ignored = ~np.isnan(ruled), np.isinf(ruled)
    bound = np.where(is_ruled, ruled, bound)

    recipes = recipe_findings(facts, is_ignored)
    is_covered = is_ignored | (facts.phase == Phase.OPTIMIZER) & (recipes is not None)
    alarms = [
        *_error_alarms(facts, noise, bound, is_ruled),
        *argument_alarms(facts, changed & ~is_covered),
        *(one for one in _finer_alarms(facts, noise, baseline) if not is_ruled[one.row]),
    ]
    births = births_among(facts, noise, _with_graph_cut(facts, alarms, is_ignored))
    if baseline is None and not is_ruled.any():
        births += unexplained_growth(facts, noise, births)

    bound = np.where(is_ruled, bound, _as_if_healthy(facts, noise, bound, births))
    bound[facts.is_argument] = np.maximum(facts.error * ~changed, FLOAT32_NOISE)[facts.is_argument]
    inherited = noise.judged & ~facts.is_argument & (measures.error > bound)
    if len(alignment.target.slots) and len(alignment.golden.slots):
        findings = ranked(
            [*findings_of(facts, noise, changed, births, inherited), *(recipes or ())]
        )
    else:
        findings = structural_findings(alignment)
    return Diagnosis(
        status=_statuses(facts, noise, births, inherited),
        bound=bound,
        findings=findings,
        history=history_of(facts, noise, is_ruled, baseline),
        remarks=remarks_on(facts, noise, births, is_ruled),
        misses=misses,
    )


def _statuses(facts: Facts, noise: Noise, births: list[Alarm], inherited: Bools) -> Ints:
    alignment, measures = facts.alignment, facts.measures
    status = np.select(
        [
            alignment.golden_slot == ABSENT,
            alignment.target_slot == ABSENT,
            ~noise.judged,
            inherited,
        ],
        [Status.TARGET_ONLY, Status.GOLDEN_ONLY, Status.UNCHECKED, Status.INHERITED],
        np.where(measures.differs, Status.NOISE, Status.EQUAL),
    ).astype(np.int8)
    status[list(measures.unreadable)] = Status.UNREADABLE
    status[[birth.row for birth in births if alignment.paired[birth.row]]] = Status.BORN
    return status


def _error_alarms(facts: Facts, noise: Noise, bound: Floats, is_ruled: Bools) -> Iterator[Alarm]:
    error = facts.measures.error
    tested = noise.judged & ~facts.is_argument & (facts.is_tensor | facts.is_computed)
    # An update is judged as a step. The weight that it starts from was judged where it was used.
    tested &= (
        (facts.kind != CallKind.UPDATE) | ~facts.is_parameter & ~facts.is_output | np.isinf(error)
    )
    beyond = (error > bound) | weights.with_other_bits(facts) & ~is_ruled
    beyond |= facts.measures.other_shape & facts.stands_alone & (bound < np.inf)
    for row in np.flatnonzero(tested & beyond).tolist():
        yield Alarm(
            row, Sign.ERROR, float(error[row]), float(bound[row]), is_ruled=bool(is_ruled[row])
        )


def _finer_alarms(facts: Facts, noise: Noise, baseline: Floats | None) -> Iterator[Alarm]:
    for alarm in Biases(facts, noise).alarms():
        if baseline is None or not abs(alarm.error) < baseline[alarm.row]:
            yield alarm
    yield from update_alarms(facts)
    yield from activation_alarms(facts)
    if facts.is_checkpoint and facts.alignment.target.complete and facts.alignment.golden.complete:
        yield from (
            Alarm(row, Sign.ALONE) for row in np.flatnonzero(~facts.alignment.paired).tolist()
        )


def _with_graph_cut(facts: Facts, alarms: list[Alarm], is_ignored: Bools) -> list[Alarm]:
    """A cut in the graph shows only in backward, but its place is in forward."""
    lacking = np.flatnonzero(graph.gradients_of_one_side(facts) & ~is_ignored)[:1].tolist()
    signs = lacking + [alarm.row for alarm in alarms if facts.is_backward[alarm.row]]
    if not signs or (cut := graph.first_cut(facts)) == ABSENT or is_ignored[cut]:
        return alarms
    return [
        Alarm(min(signs), Sign.GRAPH, cause=cut),
        *(one for one in alarms if one.row != min(signs)),
    ]


def _as_if_healthy(facts: Facts, noise: Noise, bound: Floats, births: list[Alarm]) -> Floats:
    """After a fault, a bound allows for what is inherited. Users want to see that as excess."""
    first = next((birth.row for birth in births if birth.spreads), None)
    if first is None:
        return bound
    after = (np.arange(len(bound)) > first) & ~facts.is_parameter
    return np.where(
        after, np.minimum(bound, tolerance.bounds_at_level_of(facts, noise, first)), bound
    )
