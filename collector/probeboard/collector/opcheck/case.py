"""One call of an operator, copied to the host, and what checking it found."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch

from probeboard.collector.opcheck.operators import Arguments, Operator, tensors_in
from probeboard.core.opcheck.records import Excuse, Figures, Measure, Status, worst_status

Results = dict[str, torch.Tensor]

_DROPOUT_ARGUMENTS = ("dropout_p", "dropout")


class UncheckableError(Exception):
    def __init__(self, excuse: Excuse, detail: str = "") -> None:
        super().__init__(detail)
        self.excuse = excuse
        self.detail = detail


class Layout(NamedTuple):
    """Where and how an input lay. A copy keeps neither its device nor gaps between its rows."""

    device: torch.device
    strides: tuple[int, ...] | None  # None if it is contiguous

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Layout:
        return cls(tensor.device, None if tensor.is_contiguous() else tensor.stride())

    def place(self, values: torch.Tensor) -> torch.Tensor:
        if self.strides is None or not values.numel():
            return values.to(self.device, copy=True, memory_format=torch.contiguous_format)
        placed = torch.empty_strided(
            values.shape, self.strides, dtype=values.dtype, device=self.device
        )
        distinct = tuple(slice(None if stride else 1) for stride in self.strides)
        placed[distinct].copy_(values[distinct])  # an expanded axis cannot be written whole
        return placed


@dataclass
class Case:
    operator: Operator
    arguments: Arguments  # as they were before the call
    results: Results
    device: str  # its type
    layouts: dict[str, Layout] = field(default_factory=dict)

    def setting(self, name: str, default: Any = None) -> Any:
        return self.arguments.get(name, self.operator.defaults.get(name, default))

    @cached_property
    def tensors(self) -> Results:
        return dict(tensors_in(self.arguments))

    @cached_property
    def inputs(self) -> Results:
        unread = self.operator.unread
        return {key: x for key, x in self.tensors.items() if key.partition(".")[0] not in unread}

    @property
    def is_random(self) -> bool:
        """Attention and recurrent kernels are tagged as random even with no dropout."""
        rates = [self.setting(name) for name in _DROPOUT_ARGUMENTS]
        return self.operator.is_seeded and 0 not in rates and self.setting("keep_prob") != 1

    @property
    def bytes(self) -> int:
        tensors = (*self.inputs.values(), *self.results.values())
        return sum(tensor.numel() * tensor.element_size() for tensor in tensors)


class Judged(NamedTuple):
    actual: torch.Tensor
    expected: torch.Tensor | None
    measure: Measure
    figures: Figures | None = None


@dataclass
class Outcome:
    case: Case  # under a perturbation, the perturbed one if that is what failed
    results: dict[str, Judged] = field(default_factory=dict)
    excuse: Excuse | None = None
    detail: str = ""
    substitutes: Results = field(default_factory=dict)  # for fix mode

    @property
    def status(self) -> Status:
        return worst_status(result.measure.status for result in self.results.values())
