"""Finds the values that may differ from the other run's for no reason but the layout."""

import numpy as np

from probeboard.analysis.parallel.hands import Hand
from probeboard.analysis.parallel.passes import POINT_TO_POINT
from probeboard.analysis.parallel.pile import MICRO
from probeboard.analysis.parallel.survey import EXPERT
from probeboard.analysis.parallel.team import Team
from probeboard.trace import MAX, MIN, CallKind, Phase, Role, Trace
from probeboard.trace.arrays import ABSENT, Bools, take


def layout_specific(hand: Hand) -> Bools:
    """By row."""
    calls, team = hand.trace.calls, hand.team
    is_operator, is_once = hand.kind == CallKind.OPERATOR, team.skeleton.is_once[hand.slots]
    specific: Bools = np.isin(hand.call, list(calls.communication))
    specific |= ~is_once & ~hand.is_state & (hand.extents[:, MICRO] < hand.pile.grid[MICRO])
    if len(team.chunks) > 1 or (calls.kind == CallKind.UPDATE).any():
        specific |= is_once & is_operator  # such as each stage's own norm of the gradients
    if team.surveyed.absent:
        is_result = (hand.kind == CallKind.MODULE) & ~hand.is_backward & ~hand.is_awaited
        specific |= ~(hand.is_state | is_result)
    tied = np.array([path in team.tied_modules for path in calls.module], bool)
    specific |= tied[hand.call] & hand.is_gradient
    specific |= plumbing(team)[hand.call] & ~hand.is_state
    return specific | _is_rounding(hand)


def plumbing(team: Team) -> Bools:
    """By call: those that move tokens between ranks, or work on them in the order they came."""
    calls = team.skeleton.trace.calls
    found = _on_others_tokens(team)
    found[list(calls.communication)] = True
    if team.expert_shifts:
        experts = np.array([bool(EXPERT.search(path or "")) for path in calls.module], bool)
        routers = calls.parent[experts & (calls.kind == CallKind.MODULE)]
        is_routing = np.isin(calls.parent, routers[~experts[routers]])
        found |= is_routing & (calls.kind == CallKind.OPERATOR)
    return found


def _on_others_tokens(team: Team) -> Bools:
    """What attention does under context parallelism. It ends at any module that has weights."""
    trace = team.skeleton.trace
    calls, found = trace.calls, np.zeros(len(trace.calls), bool)
    exchanges = [call for call in calls.communication if _exchanges_tokens(team, call)]
    if not exchanges:
        return found
    first = {  # a ring may work on its own block before it passes any on
        int(calls.parent[call]): ABSENT if _is_passed_on(trace, call) else call
        for call in sorted(exchanges, reverse=True)
    }
    owners = set(trace.slots.call[trace.slots.role == Role.PARAMETER].tolist())
    weighted = owners.union(*map(calls.ancestors, owners))
    for call in np.flatnonzero(calls.phase == Phase.FORWARD)[::-1].tolist():
        if (parent := int(calls.parent[call])) != ABSENT and call not in weighted:
            found[call] = found[parent] or call > first.get(parent, call)
    either: Bools = found | take(found, calls.twin, False)
    return either


def _exchanges_tokens(team: Team, call: int) -> bool:
    """Weights and buffers also travel between shares of the data, but flat."""
    trace, seats = team.skeleton.trace, team.mesh.seats
    if trace.calls.phase[call] != Phase.FORWARD or trace.calls.parent[call] == ABSENT:
        return False
    group = trace.calls.communication[call][0].group or seats
    if len({seats[rank].data for rank in group if rank in seats}) < 2:
        return False
    shapes = trace.slots.shape[trace.slots_of(call)]
    return _is_passed_on(trace, call) or any(len(shape) > 1 for shape in shapes)


def _is_passed_on(trace: Trace, call: int) -> bool:
    return trace.calls.communication[call][0].pattern in POINT_TO_POINT


def _is_rounding(hand: Hand) -> Bools:
    """Gradients that are zero in theory, as a key bias's is, when an optimizer takes them."""
    is_taken = hand.trace.slots.role[hand.slots] == Role.INPUT
    rows = np.flatnonzero((hand.kind == CallKind.UPDATE) & is_taken)
    first = hand.pile.first["statistics"][hand.slots[rows]]
    peak = np.fmax(np.abs(first[:, MAX]), np.abs(first[:, MIN]))
    paths = [str(hand.module(row)) for row in rows.tolist()]
    module = np.unique(np.array(paths, str), return_inverse=True)[1]
    largest = np.zeros(len(rows))
    np.fmax.at(largest, module, peak)
    faint = (peak > 0) & (peak < hand.team.tolerance * largest[module])
    return np.isin(np.arange(len(hand.slots)), rows[faint])
