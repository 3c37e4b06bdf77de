"""Makes flags of the keywords of `Probe` and `Monitor`, and keywords of the flags."""

from __future__ import annotations

import argparse
import inspect
import re
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from probeboard.collector.errors import OptionError
from probeboard.collector.monitor import Monitor
from probeboard.collector.monitor.options import MonitorOptions
from probeboard.collector.options import Options
from probeboard.collector.probe import Probe

_FIRST_STEPS = 3
_HELP = {
    "steps": f'Such as 0,4-7, or "all". By default the first {_FIRST_STEPS}, or all to monitor.',
    "config": "Settings of your own, to be stored with the run.",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    added: set[str] = set()
    for owner, title in ((Probe, "what to record"), (Monitor, "only with --monitor")):
        group = parser.add_argument_group(title)
        for name, kind in _keywords(owner).items():
            if name not in added:
                text = (_HELP.get(name) or _description(owner, name)).replace("%", "%%")
                group.add_argument(_flag(name), default=argparse.SUPPRESS, help=text, **_form(kind))
                if kind.startswith("bool | ") and kind != "bool | None":
                    off: dict[str, Any] = {"action": "store_false", "default": argparse.SUPPRESS}
                    group.add_argument(_flag(f"no_{name}"), dest=name, **off)
            added.add(name)


def keywords_from(arguments: argparse.Namespace, monitors: bool) -> dict[str, Any]:
    """Raises OptionError now, and not in each process of the program."""
    kinds = _keywords(Monitor if monitors else Probe)
    given = given_flags(arguments)
    for name in sorted(given.keys() - kinds.keys()):
        raise OptionError(f"{_flag(name)} {'does not go with' if monitors else 'needs'} --monitor.")
    keywords = {name: _value(name, kinds[name], value) for name, value in given.items()}
    if keywords.get("steps") == ["all"]:
        del keywords["steps"]
    elif "steps" not in keywords and not monitors:
        first = max(keywords.get("first_step", 0), 0)
        keywords["steps"] = f"{first}-{first + _FIRST_STEPS - 1}"
    options = MonitorOptions if monitors else Options
    names = {field.name for field in fields(options)}
    options.parse(**{name: value for name, value in keywords.items() if name in names})
    return keywords


def given_flags(arguments: argparse.Namespace) -> dict[str, Any]:
    names = {*_keywords(Probe), *_keywords(Monitor)}
    return {name: value for name, value in vars(arguments).items() if name in names}


def _keywords(owner: type) -> dict[str, str]:
    """Each with its annotation, which says what form its flag takes."""
    parameters = inspect.signature(owner).parameters.values()
    return {one.name: str(one.annotation) for one in parameters if one.kind is one.KEYWORD_ONLY}


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _description(owner: type, name: str) -> str:
    entry = rf"^    (?:\w+, )*{name}(?:, \w+)*: (.*(?:\n        .*)*)"
    found = re.search(entry, inspect.getdoc(owner) or "", re.MULTILINE)
    return found[1].replace(" None means all.", "") if found else ""


def _form(kind: str) -> dict[str, Any]:
    if kind in ("bool", "bool | None"):
        return {"action": argparse.BooleanOptionalAction}
    if kind in ("int", "int | None"):
        return {"type": int, "metavar": "N"}
    if kind in ("float", "float | None"):
        return {"type": float, "metavar": "X"}
    if re.search("Iterable|Sequence|Mapping", kind):
        item = "KEY=VALUE" if "Mapping" in kind else "ITEM"
        return {"action": "extend", "nargs": "*" if "bool" in kind else "+", "metavar": item}
    return {"metavar": "DIR" if "PathLike" in kind else "TEXT"}


def _value(name: str, kind: str, given: Any) -> Any:
    if not isinstance(given, list):
        return str(Path(given).expanduser().absolute()) if "PathLike" in kind else given
    if "Mapping" in kind:
        return dict(_pairs(name, given)) or True
    items = [item for word in given for item in word.split(",")]
    try:
        return [float(item) for item in items] if "[float]" in kind else items or True
    except ValueError:
        raise OptionError(f"{_flag(name)} holds {','.join(given)!r}. It takes numbers.") from None


def _pairs(name: str, words: list[str]) -> Iterator[tuple[str, str]]:
    for word in words:
        key, equals, value = word.partition("=")
        if not (key and equals):
            raise OptionError(f"{_flag(name)} holds {word!r}. It takes KEY=VALUE.")
        yield key, value
