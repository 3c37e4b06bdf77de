"""Pairs renamed modules that hold the same weights."""

from collections import defaultdict
from difflib import SequenceMatcher

import numpy as np

from probeboard.analysis.align.modules import Module
from probeboard.analysis.align.sides import Side, Sides
from probeboard.trace import MEAN, NORM
from probeboard.trace.arrays import ABSENT, Floats, Ints, take

_NEIGHBOURS = np.arange(-8, 8)  # in order of the mean, so that thousands of experts stay cheap
_NEAR = 0.1
_NEAR_SKETCH = 0.5  # unrelated weights are 1.4 apart
_MAX_SKETCH_PAIRS = 1 << 16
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
            found = _mutual(left, right, *_by_statistics(sides, left, right))
            taken = set(found.values())
            rest = [m for m in left if m not in found], [m for m in right if m not in taken]
            if 0 < len(rest[0]) * len(rest[1]) <= _MAX_SKETCH_PAIRS:
                found |= _mutual(*rest, *_by_sketches(sides, *rest))
            taken = set(found.values())
            in_order = [module for module in right if module in taken]
            _join_unless_swapped(sides, {m: found[m] for m in left if m in found}, in_order)


def _mutual(
    ours: list[Module], theirs: list[Module], forth: Ints, back: Ints
) -> dict[Module, Module]:
    choices = enumerate(forth.tolist())
    return {ours[i]: theirs[j] for i, j in choices if j != ABSENT and back[j] == i}


def _by_statistics(sides: Sides, ours: list[Module], theirs: list[Module]) -> tuple[Ints, Ints]:
    left, right = _fingerprints(sides.ours, ours), _fingerprints(sides.theirs, theirs)
    return _nearest_fingerprints(left, right), _nearest_fingerprints(right, left)


@np.errstate(all="ignore")
def _by_sketches(sides: Sides, ours: list[Module], theirs: list[Module]) -> tuple[Ints, Ints]:
    """Training moves a weight's statistics long before it makes it look like another weight."""
    left, right = (
        take(side.slots.sketches, side.slots.sketch[[module.weight for module in modules]], np.nan)
        for side, modules in ((sides.ours, ours), (sides.theirs, theirs))
    )
    gaps = np.linalg.norm(left[:, None] - right, axis=2) / np.linalg.norm(right, axis=1)
    return _clearly_least(gaps, _NEAR_SKETCH), _clearly_least(gaps.T, _NEAR_SKETCH)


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
def _nearest_fingerprints(ours: Floats, theirs: Floats) -> Ints:
    """For each of our fingerprints, the only one of theirs that is near it, or ABSENT."""
    order = np.argsort(theirs[:, MEAN])
    places = np.searchsorted(theirs[order, MEAN], ours[:, MEAN])[:, None] + _NEIGHBOURS
    candidates = order[np.clip(places, 0, len(order) - 1)]
    gaps = (
        np.abs(theirs[candidates] - ours[:, None]).max(axis=2) / np.abs(ours).max(axis=1)[:, None]
    )
    gaps[(places < 0) | (places >= len(order))] = np.inf
    choice = _clearly_least(gaps, _NEAR)
    return np.where(choice == ABSENT, ABSENT, candidates[np.arange(len(ours)), choice])


def _clearly_least(gaps: Floats, near: float) -> Ints:
    """For each row, the column that is near and far ahead of the next best, or ABSENT."""
    gaps = np.pad(np.where(np.isnan(gaps), np.inf, gaps), [(0, 0), (0, 1)], constant_values=np.inf)
    best, second = np.sort(gaps, axis=1)[:, :2].T
    return np.where((best < near) & (_LEAD * best < second), gaps.argmin(axis=1), ABSENT)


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
