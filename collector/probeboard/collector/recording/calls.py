"""A call while it is being recorded, and how calls are named."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from probeboard.core.capture import NONE

MODULE, OPERATOR, GRADIENTS, SAVED, UPDATE = "module", "operator", "gradients", "saved", "update"
FORWARD, BACKWARD, OPTIMIZER = "forward", "backward", "optimizer"
INPUT, PARAMETER, OUTPUT = "input", "parameter", "output"


@dataclass(eq=False)
class Call:
    """An adapter fills in the first group of fields, and `Recorder.begin` the second."""

    kind: str
    operator: str  # with its prefix; a module's or an optimizer's class; a saved value's name
    phase: str = FORWARD
    module: str | None = None
    parent: Call | None = None
    twin: Call | None = None  # the forward call that this one differentiates
    stack: int = NONE
    micro_step: int = 0
    recomputed: bool = False
    communication: dict[str, Any] | None = None
    subject: str = ""  # the parameter that an update is of
    function: Any = None  # a module's own, whose signature names its positional arguments

    index: int = NONE
    name: str = ""
    is_placed: bool = False
    is_included: bool = False
    is_excluded: bool = False
    is_wanted: bool = False  # otherwise it has no slots, and only holds the tree together
    keeps_tensors: bool = False
    keeps_boundary: bool = False  # its arguments and results, but not its weights
    slots: dict[tuple[str, str], int] = field(default_factory=dict)  # in an experiment

    def keeps(self, role: str) -> bool:
        return self.keeps_tensors or (self.keeps_boundary and role != PARAMETER)

    def row(self) -> list[Any]:
        return [
            self.name,
            self.kind,
            self.operator,
            self.phase,
            self.module,
            NONE if self.parent is None else self.parent.index,
            NONE if self.twin is None else self.twin.index,
            self.stack,
            self.micro_step,
            self.recomputed,
            self.is_wanted,
            self.communication,
        ]


class Names:
    """Names calls as msprobe does, so that its users' filters and mapping files carry over."""

    def __init__(self, framework: str) -> None:
        self._noun = "Cell" if framework == "mindspore" else "Module"
        self._counts: Counter[str] = Counter()

    def give(self, call: Call) -> str:
        if call.twin is not None:
            head, _, tail = call.twin.name.rpartition(".forward")
            return f"{head}.backward{tail}"
        if call.kind == OPERATOR:
            return f"{self._numbered(call.operator)}.forward"
        if call.kind == SAVED:
            return f"{self._numbered(call.operator)}.debug"
        if call.kind == UPDATE:
            return self._numbered(f"Optimizer.{call.subject}.{call.operator}.step")
        stem = f"{self._noun}.{call.module}" if call.module else self._noun
        marker = "parameters_grad" if call.kind == GRADIENTS else "forward"
        return self._numbered(f"{stem}.{call.operator}.{marker}")

    def _numbered(self, stem: str) -> str:
        number = self._counts[stem]
        self._counts[stem] = number + 1
        return f"{stem}.{number}"
