"""Pairs renamed modules by what they hold and where they stand among those already paired."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable

from probeboard.analysis.align.modules import Module
from probeboard.analysis.align.sequences import pair_in_order
from probeboard.analysis.align.sides import Side, Sides
from probeboard.trace.arrays import ABSENT

_Key = Callable[[Side, Module], Hashable]
_DIGITS = re.compile(r"\d+")


class Structure:
    """`ours` and `theirs` hold every module that may be paired, in the order of their calls."""

    def __init__(
        self, sides: Sides, ours: list[Module], theirs: list[Module], renumbered: set[Module]
    ) -> None:
        self._sides, self._renumbered = sides, renumbered
        self._ours, self._theirs = ours, theirs

    def pair(self) -> None:
        weighted: list[_Key] = [_family_and_sizes, _sizes]
        self._pair_in_order(self._ours, self._theirs, [_landmark, *weighted])
        self._pair_containers()
        for left, right in self._scopes():
            # A layer that is called in another order stands in another gap between landmarks.
            self._pair_in_order(_free(left), _free(right), weighted)
            self._pair_in_order(left, right, [_landmark, _weightless, _family])
            self._pair_in_order(left, right, [_landmark, _shapes], self._work_alike)
        self._pair_containers()

    def _pair_in_order(
        self,
        ours: list[Module],
        theirs: list[Module],
        keys: list[_Key],
        fit: Callable[[Module, Module], bool] | None = None,
    ) -> None:
        def keyed(key: _Key, side: Side, modules: list[Module]) -> Callable[[int], Hashable]:
            return lambda place: key(side, modules[place]) or modules[place]

        sides = self._sides
        pairs = [(keyed(key, sides.ours, ours), keyed(key, sides.theirs, theirs)) for key in keys]
        for left, right in list(pair_in_order(range(len(ours)), range(len(theirs)), pairs)):
            if ours[left].partner is None and (fit is None or fit(ours[left], theirs[right])):
                self._join(ours[left], theirs[right])

    def _join(self, ours: Module, theirs: Module) -> None:
        """Expert 3 is not expert 5, though each ran on one side only."""
        is_sibling = _DIGITS.sub("", ours.path) == _DIGITS.sub("", theirs.path)
        is_namesake = ours.name == theirs.name and ours.outer and ours.outer.partner is theirs.outer
        if not is_sibling or is_namesake or ours.path == theirs.path or ours in self._renumbered:
            ours.join(theirs)

    def _work_alike(self, ours: Module, theirs: Module) -> bool:
        """Of other classes: they give the same, or each makes something of the same input."""
        sides, tolerance = self._sides, self._sides.likeness.tolerance()
        return sides.output_distance(ours.first, theirs.first) <= tolerance or (
            sides.input_distance(ours.first, theirs.first) <= tolerance
            and sides.ours.changes_values(ours.first)
            and sides.theirs.changes_values(theirs.first)
            and ours.first not in sides.ours.holders
            and theirs.first not in sides.theirs.holders
        )

    def _scopes(self) -> list[tuple[list[Module], list[Module]]]:
        """The modules within each paired module. Those that are not paired are see-through."""
        scopes: dict[Hashable, tuple[list[Module], list[Module]]] = defaultdict(lambda: ([], []))
        for place, modules in enumerate((self._ours, self._theirs)):
            for module in modules:
                owner = next((outer for outer in module.ancestors() if outer.partner), None)
                scopes[owner and _pair_of(owner)][place].append(module)
        return [(left, right) for left, right in scopes.values() if _free(left) and _free(right)]

    def _pair_containers(self) -> None:
        """Those that hold the same paired modules. Of several, the nearest in output."""
        weighted = any(module.weight != ABSENT and module.partner for module in self._ours)
        waiting: dict[Hashable, list[Module]] = defaultdict(list)
        for module, held in _contents(self._theirs, weighted).items():
            waiting[frozenset(held)].append(module)
        candidates = [
            (self._misfit(module, other), module, other)
            for module, held in _contents(self._ours, weighted).items()
            for other in waiting.get(frozenset(held), ())
            if _output_size(self._sides.ours, module) == _output_size(self._sides.theirs, other)
        ]
        for _, module, other in sorted(candidates, key=lambda candidate: candidate[0]):
            module.join(other)

    def _misfit(self, ours: Module, theirs: Module) -> tuple[bool, bool]:
        distance = self._sides.output_distance(ours.first, theirs.first)
        return distance > self._sides.likeness.tolerance(), ours.layer_type != theirs.layer_type


def _free(modules: list[Module]) -> list[Module]:
    return [module for module in modules if module.partner is None]


def _pair_of(module: Module) -> Hashable:
    return frozenset((module, module.partner))


def _contents(modules: list[Module], weighted: bool) -> dict[Module, list[Hashable]]:
    """The pairs within each free module. A dropout on one side does not make it another one."""
    contents: dict[Module, list[Hashable]] = {module: [] for module in _free(modules)}
    for module in modules:
        if module.partner and (module.weight != ABSENT or not weighted):
            for outer in module.ancestors():
                if outer in contents:
                    contents[outer].append(_pair_of(module))
    return {module: held for module, held in contents.items() if held}


def _output_size(side: Side, module: Module) -> float:
    return side.size(side.main_output[module.first])


# A key of None is equal to no other.


def _landmark(side: Side, module: Module) -> Hashable:
    return module.partner and _pair_of(module)


def _sizes(side: Side, module: Module) -> Hashable:
    if module.partner or module.weight == ABSENT:
        return None
    return side.size(module.weight), _output_size(side, module)


def _family_and_sizes(side: Side, module: Module) -> Hashable:
    sizes = _sizes(side, module)
    return sizes and (module.layer_type, sizes)


def _family(side: Side, module: Module) -> Hashable:
    """Fused and separate projections are of one family, so those with weights are left out."""
    if module.partner or module.weight != ABSENT:
        return None
    return module.layer_type, module.calls, _output_size(side, module)


def _shapes(side: Side, module: Module) -> Hashable:
    if module.partner or module.weight != ABSENT:
        return None
    return module.calls, side.size(side.main_input[module.first]), _output_size(side, module)


def _weightless(side: Side, module: Module) -> Hashable:
    family = _family(side, module)
    return family and (family, module.name)
