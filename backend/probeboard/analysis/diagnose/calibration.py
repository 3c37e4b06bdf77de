"""Replaces computed bounds with what a known-good run shows, and with what the user says."""

from fnmatch import fnmatchcase

import numpy as np

from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE, Noise
from probeboard.analysis.diagnose.windows import recent_ranked
from probeboard.analysis.rules import Rule, Rules
from probeboard.core.operators import canonical_name
from probeboard.trace import Phase
from probeboard.trace.arrays import Bools, Floats, take

_MARGIN, _BLIND_MARGIN = 1.7, 2.5
_BROAD = 4.0  # the error of fewer elements than its square varies too much from run to run


def calibrated(facts: Facts, noise: Noise, bound: Floats, baseline: Floats) -> Floats:
    """`baseline` is the known-good run's error in each row; NaN where it has none."""
    known = np.isfinite(baseline) & noise.judged & facts.is_tensor
    healthy = np.where(known, baseline, 0.0)
    lately = recent_ranked(healthy, known & facts.is_output & facts.is_float, 64, 4)
    healthy = np.where(facts.is_blind & facts.is_float, np.maximum(healthy, lately), healthy)
    floor = np.where(facts.is_blind, noise.rounding, np.where(healthy > 0, 0, noise.rounding / 2))
    margin = np.where(facts.is_blind, _BLIND_MARGIN, _MARGIN) * facts.slack
    measured = margin * np.maximum(np.maximum(healthy, floor), FLOAT32_NOISE) * known
    measured[facts.is_discrete] = margin[facts.is_discrete] * healthy[facts.is_discrete]

    tightens = known & facts.is_float & (facts.breadth >= _BROAD) & ~facts.crosses_jump
    tightens &= ~facts.is_parameter & ~noise.is_repeat & ~noise.choices.after_flip
    # Past the first excess, errors are inherited, and the baseline knows nothing of that.
    beyond = noise.error > np.where(tightens, measured, np.maximum(measured, bound))
    tightens &= np.cumsum(beyond) - beyond == 0
    return np.where(tightens, measured, np.maximum(measured, bound))


def apply_rules(facts: Facts, rules: Rules) -> tuple[Floats, dict[str, str]]:
    """The user's tolerance by row, NaN for none and infinite to ignore; and the idle rules."""
    tolerance, misses = np.full(len(facts.node), np.nan), {}
    for rule in rules.rules:
        rows = _covered(facts, rule)
        if not rows.any():
            misses[f"{rules.label} {rule}"] = f"{rules.label}: the rule {rule} matches nothing."
        if rule.tolerance is None:
            tolerance[rows] = np.inf
        else:
            tolerance[rows & facts.is_tensor] = rule.tolerance
    return tolerance, misses


def _covered(facts: Facts, rule: Rule) -> Bools:
    alignment = facts.alignment
    nodes = np.ones(facts.nodes, bool)
    if rule.phase:
        nodes &= facts.node_phase == Phase[rule.phase.upper()]
    if pattern := rule.module:
        modules = alignment.call_column("module").tolist()
        chosen = {
            path
            for path in set(modules) - {None}
            if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*")
        }
        nodes &= np.fromiter(map(chosen.__contains__, modules), bool)
    if operator := rule.operator:
        nodes &= facts.by_operator(
            lambda name: fnmatchcase(name, operator) or fnmatchcase(canonical_name(name), operator),
            bool,
        )
    rows: Bools = nodes[facts.node]
    if pattern := rule.name:
        names = alignment.call_column("name")
        suffix = take(
            alignment.target.slots.by_form(lambda f: f.suffix, object), alignment.target_slot, ""
        )
        rows[rows] = [
            fnmatchcase(name, pattern) or fnmatchcase(name + end, pattern)
            for name, end in zip(names[facts.node[rows]], suffix[rows], strict=True)
        ]
    return rows
