"""The user's own tolerances and ignore rules, from a YAML file that CI can keep."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from probeboard.analysis.yaml_files import check_keys, load_text
from probeboard.core.errors import InputError
from probeboard.trace import Phase

SELECTORS = ("module", "operator", "name", "phase")
_PHASES = [phase.name.lower() for phase in Phase]


@dataclass(frozen=True)
class Rule:
    """It covers the values that match all of its patterns."""

    module: str | None = None  # and all that the module holds
    operator: str | None = None
    name: str | None = None  # of a call or of one of its values
    phase: str | None = None
    tolerance: float | None = None  # a relative error; None: the values are never suspects

    def __str__(self) -> str:
        patterns = (f"{key}: {getattr(self, key)}" for key in SELECTORS if getattr(self, key))
        return "{" + ", ".join(patterns) + "}"


@dataclass(frozen=True)
class Rules:
    label: str = ""  # how messages name the file
    rules: tuple[Rule, ...] = ()  # where several cover a value, the last one holds
    loss_scale: float | None = None  # the target's, over the golden run's
    tf32: frozenset[str] = frozenset()  # the kinds of product that TF32 or HF32 rounds

    def over(self, earlier: Iterable[Rule], label: str) -> "Rules":
        """With rules from elsewhere, over which these hold."""
        both = f"{label} and {self.label}" if self.rules else label
        return replace(self, label=both, rules=(*earlier, *self.rules))


NO_RULES = Rules()


def parse_rules(text: str | bytes, label: str) -> Rules:
    """Raises InputError, naming `label` and the rule at fault."""
    try:
        document = load_text(text) or {}
        check_keys(document, ("tolerances", "ignore", "loss_scale", "tf32"), "the file")
        rules = [
            _rule(entry, section, number)
            for section in ("tolerances", "ignore")
            for number, entry in enumerate(_entries(document, section), 1)
        ]
        return Rules(label, tuple(rules), _loss_scale(document), _tf32(document))
    except ValueError as error:
        raise InputError(label, str(error)) from None


def rules_text(rules: Iterable[Rule]) -> str:
    """A file that `parse_rules` reads as these rules."""
    import yaml

    document: dict[str, list[dict[str, object]]] = {"tolerances": [], "ignore": []}
    for rule in rules:
        entry = {key: getattr(rule, key) for key in (*SELECTORS, "tolerance")}
        section = "ignore" if rule.tolerance is None else "tolerances"
        document[section].append({key: one for key, one in entry.items() if one is not None})
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True)


def _loss_scale(document: dict[str, Any]) -> float | None:
    if "loss_scale" not in document:
        return None
    try:
        scale = float(document["loss_scale"])
    except (TypeError, ValueError):
        scale = math.nan
    if not 0 < scale < math.inf:
        raise ValueError("`loss_scale` must be a number such as 1024")
    return scale


def _tf32(document: dict[str, Any]) -> frozenset[str]:
    kinds = document.get("tf32") or []
    kinds = kinds if isinstance(kinds, list) else [kinds]
    if not all(kind in ("conv", "matmul") for kind in kinds):
        raise ValueError("`tf32` must list `conv`, `matmul` or both")
    return frozenset(kinds)


def _entries(document: dict[str, object], section: str) -> list[object]:
    entries = document.get(section) or []
    if not isinstance(entries, list):
        raise ValueError(f"`{section}` must be a list of rules")
    return entries


def _rule(entry: Any, section: str, number: int) -> Rule:
    place = f"rule {number} of `{section}`"
    check_keys(entry, SELECTORS if section == "ignore" else (*SELECTORS, "tolerance"), place)
    for key, value in entry.items():
        if not isinstance(value, str) or not value:
            raise ValueError(f"`{key}` in {place} must be one value")
    if entry.get("phase", _PHASES[0]) not in _PHASES:
        raise ValueError(f"`phase` in {place} must be one of {', '.join(_PHASES)}")
    patterns = {key: entry[key] for key in SELECTORS if key in entry}
    if section == "tolerances":
        return Rule(**patterns, tolerance=_tolerance(entry.get("tolerance", ""), place))
    if not patterns:
        raise ValueError(f"{place} would ignore everything")
    return Rule(**patterns)


def _tolerance(text: str, place: str) -> float:
    try:
        tolerance = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        tolerance = math.nan
    if not 0 <= tolerance < math.inf:
        raise ValueError(f"{place} needs a `tolerance` such as 0.02 or 2%")
    return tolerance
