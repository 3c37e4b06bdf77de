"""Pairs renamed modules that hold the same weights."""

from collections import defaultdict
from difflib import SequenceMatcher

import numpy as np

from probeboard.analysis.align.modules import Module
from probeboard.analysis.align.sides import Side, Sides
from probeboard.trace import MEAN, NORM
from probeboard.trace.arrays import ABSENT, Floats, Ints

_NEIGHBOURS = np.arange(-8, 8)  # in order of the mean, so that thousands of experts stay cheap
_NEAR = 0.1
_LEAD = 4.0  # the next best must be this much further away
_NAME_LEAD = 0.15


def pair_by_weights(sides: Sides, ours: list[Module], theirs: list[Module]) -> None:
    """A weight's fingerprint is its size and statistics, which no transposition changes."""
    groups: dict[float, tuple[list[Module], list[Module]]] = defaultdict(lambda: ([], []))
    for place, (side, modules) in enumerate(((sides.ours, ours), (sides.theirs, theirs))):
        for module in modules:
            if module.weight != ABSENT:
                groups[side.size(module.weight)][place].append(module)
    for left, right in groups.values():
        if left and right:
            prints = _fingerprints(sides.ours, left), _fingerprints(sides.theirs, right)
            forth, back = _clearly_nearest(*prints), _clearly_nearest(*reversed(prints))
            mutual = [(i, j) for i, j in enumerate(forth.tolist()) if j != ABSENT and back[j] == i]
            in_order = [right[j] for j in sorted(j for _, j in mutual)]
            _join_unless_swapped(sides, {left[i]: right[j] for i, j in mutual}, in_order)


@np.errstate(all="ignore")
def _fingerprints(side: Side, modules: list[Module]) -> Floats:
    """Scaled so that chance moves each statistic of a random weight about equally."""
    slots = [module.weight for module in modules]
    statistics = np.nan_to_num(side.slots.statistics[slots], posinf=0, neginf=0)
    root = np.sqrt(np.maximum(side.slots.size[slots], 1))
    statistics[:, NORM] /= root
    typical_mean = np.abs(statistics[:, NORM]) / root + np.abs(statistics[:, MEAN])
    statistics[:, MEAN] *= np.nan_to_num(np.abs(statistics[:, NORM]) / typical_mean)
    return statistics


@np.errstate(all="ignore")
def _clearly_nearest(ours: Floats, theirs: Floats) -> Ints:
    """For each of our fingerprints, the only one of theirs that is near it, or ABSENT."""
    order = np.argsort(theirs[:, MEAN])
    places = np.searchsorted(theirs[order, MEAN], ours[:, MEAN])[:, None] + _NEIGHBOURS
    candidates = order[np.clip(places, 0, len(order) - 1)]
    gaps = (
        np.abs(theirs[candidates] - ours[:, None]).max(axis=2) / np.abs(ours).max(axis=1)[:, None]
    )
    gaps[(places < 0) | (places >= len(order)) | np.isnan(gaps)] = np.inf
    best, second = np.sort(gaps, axis=1)[:, :2].T
    nearest = candidates[np.arange(len(ours)), gaps.argmin(axis=1)]
    return np.where((best < _NEAR) & (_LEAD * best < second), nearest, ABSENT)


def _join_unless_swapped(sides: Sides, found: dict[Module, Module], in_order: list[Module]) -> None:
    """Pairs that cross are layers called in another order, or weights loaded into the wrong one."""
    doubted = set()
    for (module, holder), rival in zip(found.items(), in_order, strict=True):
        if rival is not holder and _stands_in_for(sides, module, rival, holder):
            doubted |= {holder, rival}
    for module, holder in found.items():
        if holder not in doubted:
            module.join(holder)


def _stands_in_for(sides: Sides, module: Module, rival: Module, holder: Module) -> bool:
    """Whether `module` does the work of `rival`, although it has the weight of `holder`."""
    tolerance = sides.likeness.tolerance()
    to_rival, to_holder = (
        sides.input_distance(module.first, other.first) for other in (rival, holder)
    )
    if not to_rival <= tolerance:
        return False
    if to_holder > tolerance:
        return True
    # Both read the same input, as query and key do. Only the names and the outcome can tell.
    return (
        _resemblance(module, rival) > _resemblance(module, holder) + _NAME_LEAD
        and module.outer is not None
        and holder.outer is not None
        and sides.output_distance(module.outer.first, holder.outer.first) > tolerance
    )


def _resemblance(ours: Module, theirs: Module) -> float:
    return SequenceMatcher(None, ours.name.lower(), theirs.name.lower()).ratio()
