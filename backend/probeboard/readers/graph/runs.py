"""Groups values into kernels, and kernels into the runs of their graph."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from probeboard.readers.graph.kernel import PARAMETER, Kernel
from probeboard.readers.graph.placement import place_kernels
from probeboard.readers.graph.scopes import Scope, flatten
from probeboard.readers.graph.side_files import Graph
from probeboard.readers.graph.values import Value


@dataclass(frozen=True)
class Run:
    """One pass through a graph. A step may have several."""

    graph: Graph
    time: int
    kernels: list[tuple[Kernel, Scope]]  # in causal order
    parameters: list[Kernel]  # dumped after the kernels, so after any update


def read_runs(values: Iterable[Value], graph: Graph) -> list[Run]:
    passes: list[dict[tuple[str, str], Kernel]] = []
    for kernel in _kernels(values, graph):
        if not passes or (kernel.operator, kernel.name) in passes[-1]:
            passes.append({})
        passes[-1][kernel.operator, kernel.name] = kernel
    order = {name: place for place, name in enumerate(graph.full_names)}
    return [_run(list(found.values()), graph, order) for found in passes]


def _kernels(values: Iterable[Value], graph: Graph) -> Iterable[Kernel]:
    """In order of time. A slot that comes again belongs to the kernel's next call."""
    seen = Counter[tuple[object, ...]]()
    kernels: dict[tuple[object, ...], Kernel] = {}
    for value in sorted(values, key=lambda value: value.time):
        identity = value.operator, value.kernel, value.task
        seen[identity, value.is_output, value.slot] += 1
        call = identity, seen[identity, value.is_output, value.slot]
        if call not in kernels:
            name = flatten(value.kernel)
            full_name = graph.full_names.get(name, value.kernel)
            kernels[call] = Kernel(value.operator, name, full_name, value.time)
        side = kernels[call].outputs if value.is_output else kernels[call].inputs
        side[value.slot] = value.summary
    return kernels.values()


def _run(found: list[Kernel], graph: Graph, order: dict[str, int]) -> Run:
    kernels = [kernel for kernel in found if kernel.operator != PARAMETER]
    parameters = [kernel for kernel in found if kernel.operator == PARAMETER and kernel.outputs]
    if all(kernel.name in order for kernel in kernels):  # independent kernels race for times
        kernels.sort(key=lambda kernel: order[kernel.name])
    # The scheduler mixes the phases, and differently for each graph.
    placed = sorted(zip(kernels, place_kernels(kernels), strict=True), key=lambda one: one[1].phase)
    return Run(graph, found[0].time, placed, sorted(parameters, key=lambda one: one.name))
