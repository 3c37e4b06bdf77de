"""Finds the rows that each entry of the user's rules file covers."""

from fnmatch import fnmatchcase

import numpy as np

from probeboard.analysis import rules as user
from probeboard.analysis.diagnose.rows import Rows
from probeboard.core.operators import canonical_name
from probeboard.core.warnings import Warn
from probeboard.trace import Phase
from probeboard.trace.arrays import Bools, Floats


def user_tolerances(rows: Rows, rules: user.Rules) -> tuple[Floats, dict[str, str]]:
    """By row, NaN for none and infinite to ignore; and a warning for each idle rule."""
    tolerance, misses = np.full(len(rows), np.nan), {}
    for rule in rules.rules:
        covered = _covered(rows, rule)
        if not covered.any():
            misses[f"{rules.label} {rule}"] = Warn.RULE_UNUSED.about(rules.label, rule=rule)
        if rule.tolerance is None:
            tolerance[covered] = np.inf
        else:
            tolerance[covered & rows.is_tensor] = rule.tolerance
    return tolerance, misses


def _covered(rows: Rows, rule: user.Rule) -> Bools:
    nodes = np.ones(rows.nodes, bool)
    if rule.phase:
        nodes &= rows.node_phase == Phase[rule.phase.upper()]
    if pattern := rule.module:
        modules = rows.alignment.call_column("module").tolist()
        chosen = {
            path
            for path in set(modules) - {None}
            if fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}.*")
        }
        nodes &= np.fromiter(map(chosen.__contains__, modules), bool)
    if operator := rule.operator:
        nodes &= rows.by_operator(
            lambda name: fnmatchcase(name, operator) or fnmatchcase(canonical_name(name), operator),
            bool,
        )
    covered: Bools = nodes[rows.node]
    if pattern := rule.name:
        names = rows.alignment.call_column("name")[rows.node[covered]]
        suffixes = rows.alignment.form_columns(lambda form: form.suffix, "")[0][covered]
        covered[covered] = [
            fnmatchcase(name, pattern) or fnmatchcase(name + suffix, pattern)
            for name, suffix in zip(names, suffixes, strict=True)
        ]
    return covered
