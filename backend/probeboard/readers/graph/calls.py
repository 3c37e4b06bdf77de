"""Turns the runs of graphs into calls: kernels, the cells that hold them, and weights."""

import re
from collections import defaultdict

import numpy as np

from probeboard.readers.graph.kernels import PARAMETER, Kernel, Run
from probeboard.readers.graph.scopes import Cell, Scope, flatten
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
_RUNNING_STATISTIC = re.compile(r"(moving|running)_(mean|var)")


class CallWriter:
    def __init__(self) -> None:
        self.builder = TraceBuilder()
        self.stacks: dict[Stack, int] = {}
        self._latest_forward: dict[str, int] = {}  # by module
        self._cell_calls: dict[tuple[Phase, str], int] = defaultdict(int)
        self._children: dict[tuple[Phase, str], list[int]] = defaultdict(list)
        self._computed: set[object] = set()

    def add_run(self, run: Run) -> None:
        weights = _Weights(run)
        last_in_cell = {
            (scope.phase, cell.path): place
            for place, scope in enumerate(run.scopes)
            for cell in scope.cells
        }
        for place, (kernel, scope) in enumerate(zip(run.kernels, run.scopes, strict=True)):
            for parameter in weights.first_used_by[place]:
                self._add_parameter(parameter, weights, Phase.FORWARD)
            self._add_kernel(kernel, scope, run.graph.stacks.get(kernel.name))
            for cell in reversed(scope.cells):
                if last_in_cell[scope.phase, cell.path] == place:
                    self._add_cell(cell, scope.phase, weights)
        for parameter in weights.first_used_by[ABSENT]:
            phase = Phase.OPTIMIZER if weights.is_updated(parameter) else Phase.FORWARD
            self._add_parameter(parameter, weights, phase)
        self._children.clear()

    def _add(self, call: Call, holder: str) -> int:
        number = self.builder.add_call(call)
        self._children[call.phase, holder].append(number)
        return number

    def _add_kernel(self, kernel: Kernel, scope: Scope, stack: Stack | None) -> None:
        name, operator = f"{kernel.operator}.{kernel.name}", f"Primitive.{kernel.operator}"
        call = Call(name, CallKind.OPERATOR, operator, scope.phase, scope.module)
        call.stack = self.stacks.setdefault(stack, len(self.stacks)) if stack else ABSENT
        self._add(call, scope.module)
        for slot, summary in sorted(kernel.inputs.items()):
            number = self._as_argument(summary) if slot else None
            if number is None:
                summary.add_to(self.builder, Role.INPUT, str(slot), f".input.{slot}")
            else:
                summary.add_as_number(self.builder, Role.INPUT, str(slot), f".input.{slot}", number)
        for slot, summary in sorted(kernel.outputs.items()):
            summary.add_to(self.builder, Role.OUTPUT, str(slot), f".output.{slot}")
            self._computed.add(_fingerprint(summary))

    def _as_argument(self, summary: Summary) -> int | float | None:
        """Axes, flags and epsilons are dumped as tensors of no dimensions."""
        dtype, value = dtypes.normalise(summary.spelling), summary.statistics[0]
        if summary.shape or value is None or dtype not in _SCALAR_TYPES or not np.isfinite(value):
            return None
        if dtype.startswith("float") and _fingerprint(summary) in self._computed:
            return None
        return float(str(np.float32(value))) if dtype == "float32" else _SCALAR_TYPES[dtype](value)

    def _add_cell(self, cell: Cell, phase: Phase, weights: "_Weights") -> None:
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
            for key, summary in weights.of_module[cell.path].items():
                summary.add_to(self.builder, Role.PARAMETER, key, f".parameters.{key}")

    def _add_parameter(self, parameter: Kernel, weights: "_Weights", phase: Phase) -> None:
        module, key = weights.owner(parameter.name)
        name = f"{PARAMETER}.{parameter.name}"
        self._add(Call(name, CallKind.OPERATOR, PARAMETER, phase, module), module)
        role = Role.PARAMETER if module or weights.is_listed(parameter) else Role.INPUT
        role = Role.OUTPUT if phase is Phase.OPTIMIZER else role
        _value_of(parameter).add_to(self.builder, role, key, ".output.0")


class _Weights:
    """Whose each weight of a run is, and where it was used."""

    def __init__(self, run: Run) -> None:
        self._graph = run.graph
        self._trains = any(scope.phase is Phase.OPTIMIZER for scope in run.scopes)
        # A weight's name may lack the cells that were wrapped around its network later.
        paths = sorted({cell.path for scope in run.scopes for cell in scope.cells}, key=len)
        self._modules = {
            flatten(path.split(".", depth)[-1]): path
            for path in reversed(paths)
            for depth in range(path.count(".") + 1)
        } | {flatten(path): path for path in paths}
        self.of_module: dict[str, dict[str, Summary]] = defaultdict(dict)
        self.first_used_by: dict[int, list[Kernel]] = defaultdict(list)  # or ABSENT
        first_use: dict[object, int] = {}
        for place, (kernel, scope) in enumerate(zip(run.kernels, run.scopes, strict=True)):
            if scope.phase is Phase.FORWARD:
                self._note_weight_inputs(kernel)
                for summary in kernel.inputs.values():
                    first_use.setdefault(_fingerprint(summary), place)
        for parameter in run.parameters:
            place = first_use.get(_fingerprint(_value_of(parameter)), ABSENT)
            is_state = _RUNNING_STATISTIC.search(parameter.name)
            self.first_used_by[ABSENT if is_state else place].append(parameter)

    def owner(self, name: str) -> tuple[str, str]:
        """`blocks_0_fc_weight` gives `blocks.0.fc` and `weight`."""
        prefix = name
        while prefix := prefix.rpartition("_")[0]:
            if prefix in self._modules:
                return self._modules[prefix], name[len(prefix) + 1 :]
        return "", name

    def is_listed(self, parameter: Kernel) -> bool:
        return parameter.name in self._graph.is_updated

    def is_updated(self, parameter: Kernel) -> bool:
        is_state = _RUNNING_STATISTIC.search(parameter.name) is not None
        return self._trains or is_state or self._graph.is_updated.get(parameter.name, False)

    def _note_weight_inputs(self, kernel: Kernel) -> None:
        """In training, only the kernels that took a weight show it as it was before the update."""
        for slot, name in self._graph.weight_inputs.get(kernel.name, {}).items():
            if slot in kernel.inputs and not _RUNNING_STATISTIC.search(name):
                module, key = self.owner(flatten(name))
                self.of_module[module].setdefault(key, kernel.inputs[slot])


def _value_of(parameter: Kernel) -> Summary:
    return parameter.outputs[min(parameter.outputs)]


def _fingerprint(summary: Summary) -> object:
    return summary.shape, str(summary.statistics)  # as text, NaN equals NaN
