"""What to record, checked once at the start. Each option is declared with its parser."""

from __future__ import annotations

import difflib
import fnmatch
import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import wraps
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, TypeVar, cast

from probeboard.collector.errors import OptionError
from probeboard.core.tokens import INPUT_NAMES

LEVELS = ("module", "op", "kernel")
PHASES = ("forward", "backward", "optimizer")
ROLES = ("input", "parameter", "output")

# Given an option's name and value, it returns the value to use or raises OptionError.
Parser = Callable[[str, Any], Any]
_Options = TypeVar("_Options", bound="RunOptions")
_Function = TypeVar("_Function", bound=Callable[..., None])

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

    def rows(self) -> list[tuple[int, int, int]]:
        return [(span.start, span.stop, span.step) for span in self._ranges]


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


def option(default: Any, parse: Parser) -> Any:
    """A field of `RunOptions`. None is left as it is, where that is the default."""
    return field(default=default, metadata={"parse": parse})


def one_of(*allowed: object) -> Parser:
    def parse(name: str, value: object) -> object:
        if not any(type(value) is type(choice) and value == choice for choice in allowed):
            listed, hint = ", ".join(map(repr, allowed)), _nearest(value, allowed)
            raise OptionError(f"{name} is {value!r}. It takes {listed}.{hint}")
        return value

    return parse


def some_of(*allowed: str, least: int = 1) -> Parser:
    def parse(name: str, value: Any) -> tuple[str, ...]:
        is_many = isinstance(value, Iterable) and not isinstance(value, str)
        chosen = (tuple(value) if is_many else (value,)) or (None,) * least
        return tuple(one_of(*allowed)(name, one) for one in chosen)

    return parse


def count_from(least: int) -> Parser:
    def parse(name: str, value: object) -> int:
        if not isinstance(value, Integral) or int(value) < least:
            raise OptionError(f"{name} is {value!r}. It takes a number from {least} up.")
        return int(value)

    return parse


flag, count = one_of(True, False), count_from(0)


def numbers(name: str, value: object) -> Numbers:
    return value if isinstance(value, Numbers) else Numbers(name, value)


def patterns(name: str, value: Any) -> Patterns:
    return value if isinstance(value, Patterns) else Patterns(name, value)


def flag_or_patterns(name: str, value: object) -> bool | Patterns:
    return value if isinstance(value, bool) else patterns(name, value)


def mapping(name: str, value: object) -> Mapping[Any, Any]:
    if not isinstance(value, Mapping):
        raise OptionError(f"{name} is of type {type(value).__name__}. It must be a mapping.")
    return value


def input_names(name: str, value: object) -> bool | Mapping[str, str]:
    if isinstance(value, bool):
        return value
    names = mapping(name, value)
    check_names(names, INPUT_NAMES, f"{name}.")
    if not all(isinstance(one, str) and one for one in names.values()):
        raise OptionError(f"{name} is {value!r}. It takes the names of the model's arguments.")
    return names


def folder(name: str, value: object) -> Path:
    if not isinstance(value, (str, PathLike)):
        raise OptionError(f"{name} is a {type(value).__name__}. It takes a folder's name.")
    return Path(value).expanduser().absolute()


def check_names(given: Iterable[str], allowed: Collection[str], prefix: str = "") -> None:
    for name in given:
        if name not in allowed:
            listed, hint = ", ".join(allowed) or "none", _nearest(name, allowed)
            raise OptionError(f"{prefix}{name} is not a key here. The keys are: {listed}.{hint}")


def checks_keywords(init: _Function) -> _Function:
    """Makes a misspelt keyword a wrong option like any other."""
    allowed = list(inspect.signature(init).parameters)[1:]

    @wraps(init)
    def checked(self: object, *args: Any, **keywords: Any) -> None:
        for name in keywords:
            if name not in allowed:
                hint = _nearest(name, allowed) or f" It takes {', '.join(allowed)}."
                raise OptionError(f"{name} is not an option of {type(self).__name__}.{hint}")
        init(self, *args, **keywords)

    return cast(_Function, checked)


def _nearest(given: object, allowed: Iterable[object]) -> str:
    words = {word.lower(): word for word in allowed if isinstance(word, str)}
    near = difflib.get_close_matches(given.lower(), words, 1) if isinstance(given, str) else []
    return f" Did you mean {words[near[0]]!r}?" if near else ""


@dataclass(frozen=True)
class RunOptions:
    """Those that every kind of run has."""

    steps: Numbers | None = option(None, numbers)
    ranks: Numbers | None = option(None, numbers)
    first_step: int = option(0, count)
    config: Mapping[str, Any] | None = option(None, mapping)

    @classmethod
    def parse(cls: type[_Options], **given: Any) -> _Options:
        """From values as users give them."""
        return cls(**given)

    def __post_init__(self) -> None:
        for one in fields(self):
            value = getattr(self, one.name)
            if value is not None or one.default is not None:
                object.__setattr__(self, one.name, one.metadata["parse"](one.name, value))

    def has_step(self, step: int) -> bool:
        return self.steps is None or step in self.steps

    def has_rank(self, rank: int) -> bool:
        return self.ranks is None or rank in self.ranks

    def filters(self) -> dict[str, Patterns]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Patterns)}


@dataclass(frozen=True)
class Options(RunOptions):
    """`Probe` documents each of these."""

    level: str = option("op", one_of(*LEVELS))
    statistics: bool = option(True, flag)
    checksums: bool = option(False, flag)
    tensors: bool | Patterns = option(False, flag_or_patterns)
    tokens: bool | Mapping[str, str] = option(True, input_names)
    scope: Patterns | None = option(None, patterns)
    include: Patterns | None = option(None, patterns)
    exclude: Patterns | None = option(None, patterns)
    phases: Sequence[str] = option(PHASES, some_of(*PHASES))
    roles: Sequence[str] = option(ROLES, some_of(*ROLES))
    overflow: int = option(0, count)
    stop_on_overflow: bool = option(False, flag)
    reference: Path | None = option(None, folder)
    differences: int = option(1, count)
    isolate: bool = option(False, flag)
    replace: Patterns | None = option(None, patterns)
    inside_compiled: bool = option(False, flag)
    # Not of `Probe`: keeps the tensors at "all" modules' boundaries, or at the "outermost" ones.
    boundaries: str | None = option(None, one_of("all", "outermost"))

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scope is not None and len(self.scope.texts) != 2:
            raise OptionError("scope takes two names: the first call to record, and the last.")
        if self.stop_on_overflow and not self.overflow:
            raise OptionError("stop_on_overflow needs overflow, the number of births to keep.")
        if self.replace is not None and not self.replace.texts:
            raise OptionError("replace is empty. It takes the paths of modules.")
        if self.is_experiment and self.reference is None:
            raise OptionError("isolate and replace need reference, a golden run with tensors.")
        if self.isolate and not ("forward" in self.phases and {"input", "output"} <= {*self.roles}):
            raise OptionError("isolate needs the forward phase, and the roles input and output.")

    @property
    def is_experiment(self) -> bool:
        return self.isolate or self.replace is not None

    @property
    def records_all_calls(self) -> bool:
        return not (self.scope or self.include or self.exclude) and "output" in self.roles
