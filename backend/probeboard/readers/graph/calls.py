"""Turns the runs of graphs into calls: kernels, the cells that hold them, and weights."""

from collections import defaultdict

import numpy as np

from probeboard.readers.graph.kernel import PARAMETER, Kernel
from probeboard.readers.graph.runs import Run
from probeboard.readers.graph.scopes import Cell, Scope
from probeboard.readers.graph.weights import Weight, overwritten_inputs, place_weights
from probeboard.readers.tensors.catalogue import Summary
from probeboard.trace import Call, CallKind, Phase, Role, Stack, dtypes
from probeboard.trace.arrays import ABSENT
from probeboard.trace.builder import TraceBuilder

_SCALAR_TYPES: dict[str, type[int | float]] = {
    "bool": bool,
    "int32": int,
    "int64": int,
    "float32": float,
    "float64": float,
}


class CallWriter:
    def __init__(self) -> None:
        self.builder = TraceBuilder()
        self.stacks: dict[Stack, int] = {}
        self._latest_forward: dict[str, int] = {}  # by module
        self._cell_calls: dict[tuple[Phase, str], int] = defaultdict(int)
        self._children: dict[tuple[Phase, str], list[int]] = defaultdict(list)
        self._computed: set[object] = set()

    def add_run(self, run: Run) -> None:
        weights = place_weights(run)
        last_in_cell = {
            (scope.phase, cell.path): place
            for place, (_, scope) in enumerate(run.kernels)
            for cell in scope.cells
        }
        for place, (kernel, scope) in enumerate(run.kernels):
            frames = run.graph.stacks.get(kernel.name)
            stack = self.stacks.setdefault(frames, len(self.stacks)) if frames else ABSENT
            for weight in weights[place]:
                self._add_weight(weight, stack)
            self._add_kernel(kernel, scope, stack, overwritten_inputs(run, kernel, scope))
            for cell in reversed(scope.cells):
                if last_in_cell[scope.phase, cell.path] == place:
                    self._add_cell(cell, scope.phase)
        for weight in weights[len(run.kernels)]:
            self._add_weight(weight, ABSENT)
        self._children.clear()

    def _add(self, call: Call, holder: str) -> int:
        number = self.builder.add_call(call)
        self._children[call.phase, holder].append(number)
        return number

    def _add_kernel(self, kernel: Kernel, scope: Scope, stack: int, overwritten: set[int]) -> None:
        name, operator = f"{kernel.operator}.{kernel.name}", f"Primitive.{kernel.operator}"
        call = Call(name, CallKind.OPERATOR, operator, scope.phase, scope.module, stack=stack)
        self._add(call, scope.module)
        for slot, summary in sorted(kernel.inputs.items()):
            if slot in overwritten:
                continue
            number = self._as_argument(summary) if slot else None
            if number is None:
                summary.add_to(self.builder, Role.INPUT, str(slot), f".input.{slot}")
            else:
                summary.add_as_number(self.builder, Role.INPUT, str(slot), f".input.{slot}", number)
        for slot, summary in sorted(kernel.outputs.items()):
            summary.add_to(self.builder, Role.OUTPUT, str(slot), f".output.{slot}")
            self._computed.add(summary.fingerprint)
        for slot in sorted(overwritten):
            kernel.inputs[slot].add_to(self.builder, Role.OUTPUT, f"input.{slot}", f".input.{slot}")

    def _as_argument(self, summary: Summary) -> int | float | None:
        """Axes, flags and epsilons are dumped as tensors of no dimensions."""
        dtype, value = dtypes.normalise(summary.spelling), summary.statistics[0]
        if summary.shape or value is None or dtype not in _SCALAR_TYPES or not np.isfinite(value):
            return None
        if dtype.startswith("float") and summary.fingerprint in self._computed:
            return None
        return float(str(np.float32(value))) if dtype == "float32" else _SCALAR_TYPES[dtype](value)

    def _add_cell(self, cell: Cell, phase: Phase) -> None:
        count = self._cell_calls[phase, cell.path]
        self._cell_calls[phase, cell.path] += 1
        name = f"Cell.{cell.path}.{cell.class_name}.{phase.name.lower()}.{count}"
        call = Call(name, CallKind.MODULE, cell.class_name, phase, cell.path)
        number = self._add(call, cell.path.rpartition(".")[0])
        for child in self._children.pop((phase, cell.path), ()):
            self.builder.calls[child].parent = number
        if phase is Phase.BACKWARD:
            call.twin = self._latest_forward.get(cell.path, ABSENT)
        elif phase is Phase.FORWARD:
            self._latest_forward[cell.path] = number

    def _add_weight(self, weight: Weight, stack: int) -> None:
        phase = Phase.OPTIMIZER if weight.role is Role.OUTPUT else Phase.FORWARD
        name = f"{PARAMETER}.{weight.name}"
        call = Call(name, CallKind.OPERATOR, PARAMETER, phase, weight.module, stack=stack)
        self._add(call, weight.module)
        weight.value.add_to(self.builder, weight.role, weight.key, ".output.0")
