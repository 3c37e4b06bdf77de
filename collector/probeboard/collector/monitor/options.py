"""What to monitor, checked once at the start."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Real
from typing import Any

from probeboard.collector.errors import OptionError
from probeboard.collector.options import Numbers, Patterns, check_choice, check_count

EXPORTS = ("csv", "tensorboard")


@dataclass(frozen=True)
class MonitorOptions:
    """`Monitor` documents each of these."""

    every: int = 1
    first_step: int = 0
    steps: Numbers | None = None
    ranks: Numbers | None = None
    modules: Patterns | None = None
    statistics: bool = False
    histogram: Sequence[float] = ()
    checksums: bool = False
    signs: bool | Patterns = False
    export: Sequence[str] = ()
    capture: int = 0
    config: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if type(self.every) is not int or self.every < 1:
            raise OptionError(f"every is {self.every!r}. It takes a number from 1 up.")
        for option in ("first_step", "capture"):
            check_count(option, getattr(self, option))
        for option in ("statistics", "checksums"):
            check_choice(option, getattr(self, option), (True, False))
        if not _are_bounds(self.histogram):
            raise OptionError(f"histogram is {self.histogram!r}. It takes rising numbers.")
        for chosen in self.export:
            check_choice("export", chosen, EXPORTS)
        if "tensorboard" in self.export and find_spec("tensorboard") is None:
            raise OptionError("Exporting to TensorBoard needs it: pip install tensorboard")
        if self.config is not None and not isinstance(self.config, Mapping):
            given = type(self.config).__name__
            raise OptionError(f"config is of type {given}. It must be a mapping.")

    def records(self, step: int) -> bool:
        return step % self.every == 0 and (self.steps is None or step in self.steps)

    def keeps_signs_of(self, name: str) -> bool:
        return self.signs if isinstance(self.signs, bool) else bool(self.signs.matching(name, name))

    @property
    def probes_gradients(self) -> bool:
        """Whether whole gradients are needed on the host."""
        return bool(len(self.histogram) or self.checksums or self.signs)


def _are_bounds(bounds: Any) -> bool:
    if isinstance(bounds, str) or not hasattr(bounds, "__len__"):
        return False
    is_finite = all(isinstance(bound, Real) and math.isfinite(bound) for bound in bounds)
    return is_finite and list(bounds) == sorted(set(bounds))
