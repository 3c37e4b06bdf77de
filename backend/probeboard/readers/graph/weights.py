"""Ties a graph's weights to their cells and to their first use, which the dump does not do.

Weights are dumped after the kernels. In training that shows them updated, and only the kernels
that took them show them as they were.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from probeboard.readers.graph.kernel import Kernel
from probeboard.readers.graph.runs import Run
from probeboard.readers.graph.scopes import Scope, flatten
from probeboard.readers.tensors.catalogue import Summary
from probeboard.trace import Phase, Role

_RUNNING_STATISTIC = re.compile(r"(moving|running)_(mean|var)")  # forward kernels update these


class Weight(NamedTuple):
    name: str
    module: str
    key: str
    role: Role  # an input is the graph's own; an output is a weight after its update
    value: Summary


def place_weights(run: Run) -> dict[int, list[Weight]]:
    """By the place of the kernel that they go before; the rest go after the last."""
    owners, end = _Owners(run), len(run.kernels)
    trains = any(scope.phase is Phase.OPTIMIZER for _, scope in run.kernels)
    placed: dict[int, list[Weight]] = defaultdict(list)
    taken: dict[str, object] = {}
    first_use: dict[object, int] = {}
    for place, name, value in _forward_inputs(run):
        first_use.setdefault(value.fingerprint, place)
        if name and name not in taken and not _RUNNING_STATISTIC.search(name):
            taken[name] = value.fingerprint
            placed[place].append(owners.describe(name, value))
    for parameter in run.parameters:
        name, value = parameter.name, parameter.value
        weight, place = owners.describe(name, value), first_use.get(value.fingerprint, end)
        is_updated = name in taken or _RUNNING_STATISTIC.search(name) or (trains and place == end)
        if not is_updated:
            placed[place].append(weight)
        elif trains or taken.get(name) != value.fingerprint:
            placed[end].append(weight._replace(role=Role.OUTPUT))
    return placed


def overwritten_inputs(run: Run, kernel: Kernel, scope: Scope) -> set[int]:
    """Inputs are dumped after their kernel, so those that an update wrote are its results."""
    if scope.phase is not Phase.OPTIMIZER:
        return set()
    weights = run.graph.weight_inputs.get(kernel.name, ())
    return {slot for slot, summary in kernel.inputs.items() if slot in weights and summary.shape}


def _forward_inputs(run: Run) -> Iterator[tuple[int, str | None, Summary]]:
    """Each with its kernel's place, and its name if the compiled graph says that it is a weight."""
    for place, (kernel, scope) in enumerate(run.kernels):
        if scope.phase is Phase.FORWARD:
            names = run.graph.weight_inputs.get(kernel.name, {})
            yield from (
                (place, names.get(slot), one) for slot, one in sorted(kernel.inputs.items())
            )


class _Owners:
    def __init__(self, run: Run) -> None:
        self._names = run.graph.weights
        # A weight's name may lack the cells that were wrapped around its network later.
        paths = sorted({cell.path for _, scope in run.kernels for cell in scope.cells}, key=len)
        self._modules = {
            flatten(path.split(".", depth)[-1]): path
            for path in reversed(paths)
            for depth in range(path.count(".") + 1)
        } | {flatten(path): path for path in paths}

    def describe(self, name: str, value: Summary) -> Weight:
        if name in self._names:
            path, _, key = self._names[name].rpartition(".")
            return Weight(name, self._modules.get(flatten(path), path), key, Role.PARAMETER, value)
        prefix = name  # `blocks_0_fc_weight` does not say which underscores were dots
        while prefix := prefix.rpartition("_")[0]:
            if prefix in self._modules:
                key = name[len(prefix) + 1 :]
                return Weight(name, self._modules[prefix], key, Role.PARAMETER, value)
        return Weight(name, "", name, Role.INPUT, value)
