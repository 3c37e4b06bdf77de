"""Joins the values that are not tensors. Sizes and indices follow the layout, and are left out."""

import math

import numpy as np

from probeboard.analysis.parallel.team import Team
from probeboard.trace import CallKind, ValueKind
from probeboard.trace.arrays import ABSENT, Ints


def choose_pieces(target: Team, golden: Team, ours: Ints, theirs: Ints) -> Ints:
    """For each pair of slots, the piece of the target to compare, or ABSENT if none will do."""
    pile, trace = target.pile, target.skeleton.trace
    pieces: Ints = pile.first_piece[ours].copy()
    first, other = pile.first["value"][ours], pile.furthest["value"][ours]
    wanted = golden.pile.first["value"][theirs]
    ways = math.prod(pile.grid) * math.prod(golden.pile.grid)
    is_wide = (trace.slots.kind == ValueKind.TENSOR) & (trace.slots.size > 1)
    takes_data = np.isin(trace.slots.call[ours], trace.slots.call[is_wide])
    takes_data |= trace.calls.kind[trace.slots.call[ours]] != CallKind.OPERATOR
    is_plumbing = np.isin(trace.slots.call[ours], list(trace.calls.communication))
    for row in np.flatnonzero((first != wanted) | (other != wanted)).tolist():
        is_setting = trace.slots.form_of(ours[row]).key.startswith("self.")
        if is_plumbing[row] or not takes_data[row]:  # such as a loss over the micro steps
            pieces[row] = ABSENT
        elif first[row] == other[row]:
            if _follows_layout(first[row], wanted[row], ways, is_setting):
                pieces[row] = ABSENT
        elif _is_index(first[row]) or wanted[row] not in (first[row], other[row]):
            pieces[row] = ABSENT
        elif first[row] == wanted[row]:
            pieces[row] = pile.furthest_piece[ours[row]]
    return pieces


def _is_index(value: object) -> bool:
    """An integer, or the text of a shape, a slice or a group."""
    return type(value) is int or (isinstance(value, str) and any(map(str.isdigit, value)))


def _follows_layout(ours: object, theirs: object, ways: int, is_setting: bool) -> bool:
    if type(ours) is not int or type(theirs) is not int:
        return _is_index(ours) and _is_index(theirs)
    least, most = sorted((ours, theirs))
    return is_setting or (least > 0 and ways % (most // math.gcd(least, most)) == 0)
