"""What to monitor, checked once at the start."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from numbers import Real
from typing import Any

from probeboard.collector.errors import OptionError
from probeboard.collector.options import (
    Patterns,
    RunOptions,
    count,
    count_from,
    flag,
    flag_or_patterns,
    option,
    patterns,
    some_of,
)


def _bounds(name: str, value: Any) -> Any:
    if not isinstance(value, str) and hasattr(value, "__len__"):
        is_finite = all(isinstance(bound, Real) and math.isfinite(bound) for bound in value)
        if is_finite and list(value) == sorted(set(value)):
            return value
    raise OptionError(f"{name} is {value!r}. It takes rising numbers.")


@dataclass(frozen=True)
class MonitorOptions(RunOptions):
    """`Monitor` documents each of these."""

    every: int = option(1, count_from(1))
    modules: Patterns | None = option(None, patterns)
    statistics: bool = option(False, flag)
    histogram: Sequence[float] = option((), _bounds)
    checksums: bool = option(False, flag)
    signs: bool | Patterns = option(False, flag_or_patterns)
    export: Sequence[str] = option((), some_of("csv", "tensorboard", least=0))
    capture: int = option(0, count)

    def __post_init__(self) -> None:
        super().__post_init__()
        if "tensorboard" in self.export and find_spec("tensorboard") is None:
            raise OptionError("Exporting to TensorBoard needs it: pip install tensorboard")

    def has_step(self, step: int) -> bool:
        return step % self.every == 0 and super().has_step(step)

    def keeps_signs_of(self, name: str) -> bool:
        return self.signs if isinstance(self.signs, bool) else bool(self.signs.matching(name, name))

    @property
    def probes_gradients(self) -> bool:
        """Whether whole gradients are needed on the host."""
        return bool(len(self.histogram) or self.checksums or self.signs)
