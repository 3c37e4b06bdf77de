"""Gives every kernel a phase and cells, where its name does not tell them.

The compiler makes kernels with no scope, and under `jit` an optimizer has none of its own.
"""

import re

from probeboard.readers.graph.kernel import Kernel
from probeboard.readers.graph.scopes import Scope, parse_scope
from probeboard.readers.tensors.catalogue import Summary
from probeboard.trace import MAX, MIN, Phase

_UPDATES = re.compile(r"(Fused|Sparse)*(Apply\w+|Adam\w*|Lamb\w*|SGD)")


def place_kernels(kernels: list[Kernel]) -> list[Scope]:
    scopes = [parse_scope(kernel.full_name) for kernel in kernels]
    return _follow_gradients(kernels, scopes, _scopes_of_users(kernels, scopes))


def _scopes_of_users(kernels: list[Kernel], scopes: list[Scope | None]) -> list[Scope]:
    """A kernel with no scope takes that of the earliest-phase kernel that uses its result."""
    users: dict[object, Scope] = {}
    filled, following = [], Scope(Phase.FORWARD, ())
    for kernel, scope in zip(reversed(kernels), reversed(scopes), strict=True):
        results = (summary.fingerprint for summary in kernel.outputs.values())
        following = scope or min((users[one] for one in results if one in users), default=following)
        filled.append(following)
        for summary in kernel.inputs.values():
            if following.phase <= users.get(summary.fingerprint, following).phase:
                users[summary.fingerprint] = following
    return filled[::-1]


def _follow_gradients(
    kernels: list[Kernel], named: list[Scope | None], scopes: list[Scope]
) -> list[Scope]:
    """No kernel comes in an earlier phase than what it takes."""
    made_in: dict[object, Phase] = {}
    placed = []
    for kernel, name, scope in zip(kernels, named, scopes, strict=True):
        taken = (made_in.get(summary.fingerprint) for summary in kernel.inputs.values())
        phase = max(scope.phase, max(filter(None, taken), default=Phase.FORWARD))
        uses_gradients = name is not None and name.phase is Phase.FORWARD and phase > name.phase
        if uses_gradients or _UPDATES.fullmatch(kernel.operator):
            phase = Phase.OPTIMIZER
        placed.append(scope._replace(phase=phase))
        for summary in filter(_is_distinctive, kernel.outputs.values()):
            made_in.setdefault(summary.fingerprint, phase)
    return placed


def _is_distinctive(summary: Summary) -> bool:
    """Unrelated tensors are often all zeros, all ones or all NaN."""
    return (summary.statistics[MAX] or 0) > (summary.statistics[MIN] or 0)
