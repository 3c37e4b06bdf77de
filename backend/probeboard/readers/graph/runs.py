"""Groups values into kernels, and kernels into the runs of their graph."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from probeboard.readers.graph.kernel import PARAMETER, Kernel
from probeboard.readers.graph.placement import place_kernels
from probeboard.readers.graph.scopes import Scope, flatten, unnumbered
from probeboard.readers.graph.side_files import Graph
from probeboard.readers.graph.values import Value

# By operator, whether it is an output, and slot. On a CPU they hold whatever was in memory.
_SCRATCH = {("BatchNorm", True, 1), ("BatchNorm", True, 2), ("BatchNormGrad", False, 5)}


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
    return [_run(list(found.values()), graph) for found in passes]


def _kernels(values: Iterable[Value], graph: Graph) -> Iterable[Kernel]:
    """In order of time. A slot that comes again belongs to the kernel's next call."""
    seen = Counter[tuple[object, ...]]()
    with_slashes = {flatten(name): name for name in graph.execution_order}
    kernels: dict[tuple[object, ...], Kernel] = {}
    for value in sorted(values, key=lambda value: value.time):
        identity = value.operator, value.kernel, value.task
        seen[identity, value.is_output, value.slot] += 1
        call = identity, seen[identity, value.is_output, value.slot]
        if call not in kernels:
            name = flatten(value.kernel)
            scoped_name = with_slashes.get(unnumbered(name), value.kernel)
            kernels[call] = Kernel(value.operator, name, scoped_name, value.time)
        if (value.operator, value.is_output, value.slot) not in _SCRATCH:
            side = kernels[call].outputs if value.is_output else kernels[call].inputs
            side[value.slot] = value.summary
    return kernels.values()


def _run(found: list[Kernel], graph: Graph) -> Run:
    kernels = _in_order([kernel for kernel in found if kernel.operator != PARAMETER], graph)
    parameters = [kernel for kernel in found if kernel.operator == PARAMETER and kernel.outputs]
    placed = list(zip(kernels, place_kernels(kernels, graph), strict=True))
    return Run(graph, found[0].time, placed, sorted(parameters, key=lambda one: one.name))


def _in_order(kernels: list[Kernel], graph: Graph) -> list[Kernel]:
    """The code's order is best, since a small change to a model hardly moves it.

    The scheduler's order mixes the phases anew for each graph, and times vary from run to run.
    """
    if all(kernel.name in graph.stacks for kernel in kernels):
        by_name = {kernel.name: kernel for kernel in kernels}
        return [by_name[name] for name in graph.stacks if name in by_name]
    waiting: dict[str, list[Kernel]] = defaultdict(list)
    for kernel in reversed(kernels):
        waiting[unnumbered(kernel.name)].append(kernel)
    turns = (waiting[flatten(name)] for name in graph.execution_order)
    scheduled = [namesakes.pop() for namesakes in turns if namesakes]
    return scheduled if len(scheduled) == len(kernels) else kernels
