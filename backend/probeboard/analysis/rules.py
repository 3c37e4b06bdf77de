"""The user's own tolerances and ignore rules, from a YAML file that CI can keep."""

import difflib
import math
from dataclasses import dataclass
from typing import Any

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


NO_RULES = Rules()


def parse_rules(text: str | bytes, label: str) -> Rules:
    """Raises InputError, naming `label` and the rule at fault."""
    try:
        document = _load(text) or {}
        _check_keys(document, ("tolerances", "ignore"), "the file")
        rules = [
            _rule(entry, section, number)
            for section in ("tolerances", "ignore")
            for number, entry in enumerate(_entries(document, section), 1)
        ]
    except ValueError as error:
        raise InputError(label, str(error)) from None
    return Rules(label, tuple(rules))


def _load(text: str | bytes) -> Any:
    import yaml  # most runs have no rules, and should not wait for it

    # Every scalar stays text, or YAML 1.1 would read the module `1.10` as the number 1.1.
    class Loader(yaml.BaseLoader):
        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            mapping = super().construct_mapping(node, deep)
            if len(mapping) < len(node.value):
                raise ValueError(f"a key is given twice near line {node.start_mark.line + 1}")
            return mapping

    try:
        return yaml.load(text, Loader)
    except yaml.YAMLError as error:
        raise ValueError(f"it is not valid YAML ({' '.join(str(error).split())})") from None


def _entries(document: dict[str, object], section: str) -> list[object]:
    entries = document.get(section) or []
    if not isinstance(entries, list):
        raise ValueError(f"`{section}` must be a list of rules")
    return entries


def _rule(entry: Any, section: str, number: int) -> Rule:
    place = f"rule {number} of `{section}`"
    _check_keys(entry, SELECTORS if section == "ignore" else (*SELECTORS, "tolerance"), place)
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


def _check_keys(mapping: object, allowed: tuple[str, ...], place: str) -> None:
    if not isinstance(mapping, dict):
        raise ValueError(f"{place} must be a mapping with keys among {', '.join(allowed)}")
    for key in mapping:
        if key not in allowed:
            near = difflib.get_close_matches(key, allowed, 1)
            hint = f"did you mean `{near[0]}`?" if near else f"use {', '.join(allowed)}"
            raise ValueError(f"{place} has the unknown key `{key}`; {hint}")
