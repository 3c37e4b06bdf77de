"""What lies beside a rank's values: execution order, compiled graphs and settings.

A dump can do without any of them.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from probeboard.core.masking import mask_source
from probeboard.core.warnings import Warn
from probeboard.readers.graph.scopes import flatten, unnumbered
from probeboard.readers.places import Place
from probeboard.readers.tables import read_rows
from probeboard.readers.text import printable, read_text
from probeboard.trace import Frame, Stack

_PARAMETER = re.compile(r"(%para\d+_([^\s:]+)): .*IsWeight: true")
_NODE = re.compile(r"\s+(%\d+)\(.*?\) = (\w+)\((.*)")
_FULL_NAME = re.compile(r"\s+# Fullname with scope: \((.*)\)")
FRAME = re.compile(r"\s+# In file (.*):(\d{1,9})(~\d+)?(?:, \d+~\d+)?/(.*?)/(?:<~~.*)?$")
_FUNCTION = re.compile(r"def (\w+)")
_BRACKETED = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_DEBUG_MODE = re.compile(r'"op_debug_mode"\s*:\s*([1-4])')


@dataclass(frozen=True)
class Graph:
    """Kernels and weights are keyed by their names as file names spell them."""

    execution_order: list[str] = field(default_factory=list)  # with slashes, and unnumbered
    stacks: dict[str, Stack] = field(default_factory=dict)  # in the order of the code
    weight_inputs: dict[str, dict[int, str]] = field(default_factory=dict)  # by kernel and slot
    weights: dict[str, str] = field(default_factory=dict)  # their names, with dots


def read_graph(rank: Place | None, number: str) -> Graph:
    graph = Graph()
    if rank is None:
        return graph
    order = rank / "execution_order" / f"ms_execution_order_graph_{number}.csv"
    if order.is_readable_file():
        graph.execution_order.extend(unnumbered(printable(name)) for [name] in read_rows(order, 1))
    code = rank / "graphs" / f"ms_output_trace_code_graph_{number}.ir"
    if code.is_readable_file():
        with code.reading() as path, path.open(encoding="utf-8", errors="replace") as lines:
            _read_code(lines, graph)
    return graph


def selection_gap(rank: Place | None) -> str | None:
    """Overflow and exception dumps look like any other, so only their settings tell."""
    settings = rank and rank / ".dump_metadata" / "data_dump.json"
    mode = settings and settings.is_readable_file() and _DEBUG_MODE.search(read_text(settings))
    if not mode:
        return None
    return (Warn.EXCEPTION_DUMP if mode[1] == "4" else Warn.OVERFLOW_DUMP).about(rank)


def _read_code(lines: Iterable[str], graph: Graph) -> None:
    weights: dict[str, str] = {}  # by the variables that hold them
    inputs: dict[int, str] = {}
    kernel = function = ""
    seen = Counter[str]()
    for line in lines:
        if found := FRAME.match(line):
            file, number, is_definition, code = found.groups()
            if is_definition and (named := _FUNCTION.search(code)):
                function = named[1]
            elif kernel in graph.stacks:
                code = mask_source(code.strip())
                frame = Frame(printable(file), int(number), function, printable(code))
                graph.stacks[kernel] = (frame, *graph.stacks[kernel])
        elif found := _NODE.match(line):
            variable, operator, rest = found.groups()
            arguments = enumerate(_arguments(rest))
            inputs = {slot: weights[name] for slot, name in arguments if name in weights}
            weights.pop(variable, None)  # each subgraph numbers its own
            if operator == "Load" and 0 in inputs:
                weights[variable] = inputs[0]
        elif found := _FULL_NAME.match(line):
            # After writing this file, MindSpore numbers namesakes afresh, in this order.
            name = unnumbered(flatten(found[1]))
            kernel = f"{name}-op{seen[name]}"
            seen[name] += 1
            graph.stacks[kernel], graph.weight_inputs[kernel] = (), inputs
        elif found := _PARAMETER.match(line):
            weights[found[1]] = flatten(found[2])
            graph.weights[flatten(found[2])] = printable(found[2])


def _arguments(text: str) -> list[str]:
    """Of `%1, I64(0), (2, 3)) and more`."""
    count = 1
    while count:
        text, count = _BRACKETED.subn("", text)
    return text.partition(")")[0].split(", ")
