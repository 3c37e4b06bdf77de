"""Gives every kernel a phase and cells, where its name does not tell them.

The compiler makes kernels with no scope, and under `jit` an optimizer has none of its own.
"""

import re

from probeboard.readers.graph.kernel import Kernel
from probeboard.readers.graph.scopes import Scope, parse_scope
from probeboard.readers.graph.side_files import Graph
from probeboard.trace import Phase

_UPDATES = re.compile(r"(Fused|Sparse)*(Apply(?!Rotary)\w+|Adam\w*|Lamb\w*|SGD)")
_OPTIMIZERS = "mindspore/nn/optim/"


def place_kernels(kernels: list[Kernel], graph: Graph) -> list[Scope]:
    """A kernel with no scope takes that of a kernel that uses its result, the earliest in phase."""
    users: dict[object, Scope] = {}
    scopes, scope = [], Scope(Phase.FORWARD, ())
    for kernel in reversed(kernels):
        results = (summary.fingerprint for summary in kernel.outputs.values())
        of_user = min((users[one] for one in results if one in users), default=scope)
        scope = parse_scope(kernel.scoped_name) or of_user
        if _is_optimizers(kernel, graph):
            scope = scope._replace(phase=Phase.OPTIMIZER)
        scopes.append(scope)
        for summary in kernel.inputs.values():
            if scope.phase <= users.get(summary.fingerprint, scope).phase:
                users[summary.fingerprint] = scope
    return scopes[::-1]


def _is_optimizers(kernel: Kernel, graph: Graph) -> bool:
    stack = graph.stacks.get(kernel.name, ())
    return bool(_UPDATES.fullmatch(kernel.operator)) or any(_OPTIMIZERS in f.file for f in stack)
