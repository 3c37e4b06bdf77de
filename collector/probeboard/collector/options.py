"""What to record, checked once at the start."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any

from probeboard.collector.errors import OptionError

LEVELS = ("module", "op", "kernel")
PHASES = ("forward", "backward", "optimizer")
ROLES = ("input", "parameter", "output")

_SPAN = re.compile(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?")


class Numbers:
    """Steps or ranks: a number, a range, text such as "4-6", or a collection of those."""

    def __init__(self, option: str, given: object) -> None:
        is_many = isinstance(given, Iterable) and not isinstance(given, (str, range))
        items: list[object] = list(given) if is_many else [given]  # type: ignore[call-overload]
        self._ranges = [_as_range(option, item) for item in items]
        self._text = str(items if is_many else given)

    def __contains__(self, number: int) -> bool:
        return any(number in span for span in self._ranges)

    def __str__(self) -> str:
        return self._text


def _as_range(option: str, item: object) -> range:
    if isinstance(item, range):
        return item
    found = _SPAN.fullmatch(str(item)) if isinstance(item, (str, Integral)) else None
    span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else None
    if not span:
        raise OptionError(
            f'{option} holds {item!r}. It takes numbers from 0 up, ranges, or text such as "4-6".'
        )
    return span


class Patterns:
    """Each is a piece of a call's name, or a glob for a whole name or a whole module path."""

    def __init__(self, option: str, given: str | Iterable[str]) -> None:
        texts: list[Any] = list(given) if isinstance(given, Iterable) else [given]
        self.texts: list[str] = [given] if isinstance(given, str) else texts
        if not all(isinstance(text, str) and text for text in self.texts):
            raise OptionError(f"{option} is {given!r}. It takes a name pattern, or a list of them.")
        self._expressions = [_expression(text) for text in self.texts]
        self.unmatched = set(self.texts)

    def matching(self, name: str, module: str | None) -> list[str]:
        found = [
            text
            for text, expression in zip(self.texts, self._expressions)
            if expression.match(name) or (module and expression.match(module))
        ]
        self.unmatched.difference_update(found)
        return found


def _expression(text: str) -> re.Pattern[str]:
    if re.search(r"[*?\[]", text):
        return re.compile(fnmatch.translate(text))
    whole_number = r"(?!\d)" if text[-1].isdigit() else ""  # `layers.1` is not `layers.12`
    return re.compile(f".*{re.escape(text)}{whole_number}")


@dataclass(frozen=True)
class Options:
    """`Probe` documents each of these."""

    level: str = "op"
    statistics: bool = True
    checksums: bool = False
    tensors: bool | Patterns = False
    steps: Numbers | None = None
    ranks: Numbers | None = None
    scope: Patterns | None = None
    include: Patterns | None = None
    exclude: Patterns | None = None
    phases: Sequence[str] = PHASES
    roles: Sequence[str] = ROLES
    overflow: int = 0
    stop_on_overflow: bool = False
    reference: Path | None = None
    differences: int = 1

    def __post_init__(self) -> None:
        check_choice("level", self.level, LEVELS)
        for option, allowed in (("phases", PHASES), ("roles", ROLES)):
            for chosen in getattr(self, option) or [None]:
                check_choice(option, chosen, allowed)
        for option in ("statistics", "checksums", "stop_on_overflow"):
            check_choice(option, getattr(self, option), (True, False))
        for option in ("overflow", "differences"):
            check_count(option, getattr(self, option))
        if self.scope is not None and len(self.scope.texts) != 2:
            raise OptionError("scope takes two names: the first call to record, and the last.")
        if self.stop_on_overflow and not self.overflow:
            raise OptionError("stop_on_overflow needs overflow, the number of births to keep.")

    def patterns(self) -> dict[str, Patterns]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Patterns)}


def check_choice(option: str, value: object, allowed: Sequence[object]) -> None:
    if not any(type(value) is type(choice) and value == choice for choice in allowed):
        raise OptionError(f"{option} is {value!r}. It takes {', '.join(map(repr, allowed))}.")


def check_count(option: str, value: object) -> None:
    if not isinstance(value, int) or value < 0:
        raise OptionError(f"{option} is {value!r}. It takes a number from 0 up.")
