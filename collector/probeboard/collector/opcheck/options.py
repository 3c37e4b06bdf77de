"""What to check, and how. `OpCheck` documents each of these."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Union

from probeboard.collector.errors import OptionError
from probeboard.collector.options import (
    PHASES,
    Patterns,
    RunOptions,
    count,
    count_from,
    mapping,
    one_of,
    option,
    patterns,
    some_of,
)
from probeboard.core.opcheck.records import PERTURBATIONS

Names = Union[str, Iterable[str]]


def _saved(name: str, value: object) -> object:
    return (one_of("none", "failing", "all") if isinstance(value, str) else patterns)(name, value)


def _references(name: str, value: object) -> dict[str, Callable[..., Any]]:
    functions = {str(op).replace("::", "."): one for op, one in mapping(name, value).items()}
    for operator, function in functions.items():
        if "." not in operator or not callable(function):
            raise OptionError(
                f"{name} holds {operator!r}. It maps names like 'mylib.fused_op' to functions."
            )
    return functions


@dataclass(frozen=True)
class Options(RunOptions):
    include: Patterns | None = option(None, patterns)
    exclude: Patterns | None = option(None, patterns)
    phases: tuple[str, ...] = option(PHASES, some_of(*PHASES))
    samples: int | None = option(None, count_from(1))
    workers: int = option(0, count)
    save: str | Patterns = option("failing", _saved)
    references: Mapping[str, Callable[..., Any]] | None = option(None, _references)
    perturb: str | None = option(None, one_of(None, *PERTURBATIONS))
    warmup: int = option(0, count)
    fix: Patterns | None = option(None, patterns)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fix and self.perturb not in (None, "precision", "cpu"):
            raise OptionError(
                "fix needs a result to trust: perturb must be None, 'precision' or 'cpu'."
            )

    def admits(self, name: str, module: str | None) -> bool:
        is_included = self.include is None or bool(self.include.matching(name, module))
        return not (self.exclude and self.exclude.matching(name, module)) and is_included
