"""An optimizer may step flat buffers that no module owns. Only their total norm then joins."""

import numpy as np

from probeboard.analysis.parallel.pile import MODEL
from probeboard.analysis.parallel.team import Team
from probeboard.trace import NORM, CallKind, Role, ValueKind
from probeboard.trace.arrays import Ints


def flat_updates(team: Team) -> list[int]:
    calls = team.skeleton.trace.calls
    updates = np.flatnonzero(calls.kind == CallKind.UPDATE).tolist()
    return [call for call in updates if calls.module[call] is None]


def gradient_norm(team: Team) -> float:
    """Of all that the optimizers took. NaN if buffers may hold a weight more than once."""
    is_repeated = team.tied_modules or (flat_updates(team) and team.pile.grid[MODEL] > 1)
    if is_repeated or team.surveyed.absent:
        return np.nan
    slots = _gradients(team)
    parts = np.array([*map(team.pile.distinct, slots.tolist())], int)
    return float(np.linalg.norm(team.pile.laid_out(slots, parts)["statistics"][:, NORM]))


def _gradients(team: Team) -> Ints:
    calls, slots = team.skeleton.trace.calls, team.skeleton.trace.slots
    is_gradient = slots.by_form(lambda form: form.key.endswith(".grad"), bool)
    is_gradient &= (slots.kind == ValueKind.TENSOR) & (slots.role == Role.INPUT)
    return np.flatnonzero(is_gradient & (calls.kind[slots.call] == CallKind.UPDATE))
