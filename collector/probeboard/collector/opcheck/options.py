"""What to check, and how. `OpCheck` documents each of these."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Union

from probeboard.collector.errors import OptionError
from probeboard.collector.options import PHASES, Numbers, Patterns, check_choice, check_count
from probeboard.core.opcheck.records import PERTURBATIONS

Names = Union[str, Iterable[str]]

_SAVED = ("none", "failing", "all")


@dataclass(frozen=True)
class Options:
    include: Patterns | None = None
    exclude: Patterns | None = None
    phases: tuple[str, ...] = PHASES
    steps: Numbers | None = None
    ranks: Numbers | None = None
    samples: int | None = None
    workers: int = 0
    save: str | Patterns = "failing"
    references: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    perturb: str | None = None
    warmup: int = 0
    fix: Patterns | None = None

    def __post_init__(self) -> None:
        for phase in self.phases or [""]:
            check_choice("phases", phase, PHASES)
        check_choice("perturb", self.perturb, (None, *PERTURBATIONS))
        check_count("workers", self.workers)
        check_count("warmup", self.warmup)
        if self.samples is not None and (not isinstance(self.samples, int) or self.samples < 1):
            raise OptionError(f"samples is {self.samples!r}. It takes None, or a number from 1 up.")
        if isinstance(self.save, str):
            check_choice("save", self.save, _SAVED)
        if self.fix and self.perturb not in (None, "precision", "cpu"):
            raise OptionError(
                "fix needs a result to trust: perturb must be None, 'precision' or 'cpu'."
            )
        for name, function in self.references.items():
            if "." not in name or not callable(function):
                raise OptionError(
                    f"references holds {name!r}. It maps names like 'mylib.fused_op' to functions."
                )

    def admits(self, name: str, module: str | None) -> bool:
        is_included = self.include is None or bool(self.include.matching(name, module))
        return not (self.exclude and self.exclude.matching(name, module)) and is_included

    def patterns(self) -> dict[str, Patterns]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Patterns)}


def patterns(option: str, given: Names | None) -> Patterns | None:
    return None if given is None else Patterns(option, given)
