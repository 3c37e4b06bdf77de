"""Ties a graph's weights to their cells, which the dump does not do."""

import re
from collections import defaultdict

from probeboard.readers.graph.kernels import Kernel, Run
from probeboard.readers.graph.scopes import flatten
from probeboard.readers.tensors.catalogue import Summary
from probeboard.trace import Phase
from probeboard.trace.arrays import ABSENT

_RUNNING_STATISTIC = re.compile(r"(moving|running)_(mean|var)")


class Weights:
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
                    first_use.setdefault(summary.fingerprint, place)
        for parameter in run.parameters:
            place = first_use.get(parameter.value.fingerprint, ABSENT)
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
