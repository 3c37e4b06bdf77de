"""The modules of a trace, each once, however often it was called."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from probeboard.analysis.align.sides import Side, indices
from probeboard.core.operators import layer_type
from probeboard.trace import CallKind, Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT


@dataclass(eq=False, slots=True)
class Module:
    path: str
    class_name: str
    first: int  # its first forward call; failing that, its first record of any kind
    calls: int = 0  # how many forward calls
    weight: int = ABSENT  # the slot of its largest parameter
    outer: "Module | None" = None
    partner: "Module | None" = None

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def layer_type(self) -> str:
        return layer_type(self.class_name)

    def ancestors(self) -> Iterator["Module"]:
        module = self
        while module.outer is not None:
            module = module.outer
            yield module

    def join(self, other: "Module") -> None:
        if self.partner is None and other.partner is None:
            self.partner, other.partner = other, self


def modules_of(side: Side) -> dict[str, Module]:
    """By path, in the order in which their first calls ended."""
    calls = side.calls
    modules: dict[str, Module] = {}
    is_forward = (calls.kind == CallKind.MODULE) & (calls.phase != Phase.BACKWARD)
    for call in indices(is_forward & side.is_original):
        path = calls.module[call] or ""
        if path not in modules:
            modules[path] = Module(path, calls.operator[call], call)
        modules[path].calls += 1
    owned = np.isin(calls.kind, (CallKind.MODULE, CallKind.GRADIENTS, CallKind.UPDATE))
    for call in indices(owned & ~is_forward & side.is_original):
        path = calls.module[call] or ""
        if path not in modules:
            modules[path] = Module(path, calls.operator[call], call)
    return modules


def describe(side: Side, modules: dict[str, Module]) -> None:
    """Fill in each module's weight and outer module, which only pairing by content needs."""
    slots = side.slots
    is_weight = (slots.role == Role.PARAMETER) & (slots.kind == ValueKind.TENSOR)
    for path, module in modules.items():
        outer = path
        while outer and module.outer is None:
            outer = outer.rpartition(".")[0]
            module.outer = modules.get(outer)
        weights = [slot for slot in side.trace.slots_of(module.first) if is_weight[slot]]
        module.weight = max(weights, key=side.size, default=ABSENT)
