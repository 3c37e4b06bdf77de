"""Finds each module of a live model in the golden run.

As in a comparison, modules pair by path, by their weights, and then by structure. The run is not
over yet, so the last is decided as each module is first called.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from probeboard.core.module_paths import common_paths, renumbered
from probeboard.core.operators import layer_type
from probeboard.core.reference import GoldenCall, Weight

_SAME_WEIGHT = 2.0**-7  # a cast to bfloat16 moves an extreme by up to half of this
_LEAD = 4.0  # the next best must be this much further away
_MOST_TRIED = 8  # candidates whose inputs are read


@dataclass(eq=False)
class Module:
    """Of either run."""

    path: str
    class_name: str
    size: int  # of its largest weight, or 0
    weigh: Callable[[], Sequence[float]]  # that weight's statistics, which may take a pass over it
    calls: list[GoldenCall] = field(default_factory=list)
    partner: Module | None = None
    is_guess: bool = False  # neither its name nor its weight vouches for the pair

    @property
    def layer_type(self) -> str:
        return layer_type(self.class_name)

    def join(self, other: Module) -> None:
        if self.partner is None and other.partner is None:
            self.partner, other.partner = other, self


def golden_modules(calls: Iterable[GoldenCall]) -> dict[str, Module]:
    modules: dict[str, Module] = {}
    for call in calls:
        if call.path not in modules:
            size, statistics = call.weight or Weight(0, (0.0, 0.0, 0.0))
            modules[call.path] = Module(
                call.path, call.class_name, size, partial(tuple, statistics)
            )
        modules[call.path].calls.append(call)
    return modules


def shared_weights(target: Iterable[Module], golden: Iterable[Module]) -> tuple[int, int]:
    """How many layers have a weight whose size the other run has too, and how many could."""
    ours, theirs = (Counter(one.size for one in side if one.size) for side in (target, golden))
    return sum((ours & theirs).values()), min(sum(ours.values()), sum(theirs.values()))


class Pairing:
    """Both are by path. An aligned reference has the target's own paths."""

    def __init__(self, target: dict[str, Module], golden: dict[str, Module], is_aligned: bool):
        self.target, self.golden = target, golden
        self._contents: dict[Module, object] = {}
        if is_aligned:
            for path in target.keys() & golden.keys():
                target[path].join(golden[path])
            return
        self._pair_by_path()
        if _free(golden.values()):
            self._pair_by_weights()
            self._contents = {**_contents(target), **_contents(golden)}

    def partner_of(self, path: str, takes_the_same: Callable[[GoldenCall], bool]) -> Module | None:
        """For a module that is being called. The test is of what the call was given."""
        module = self.target[path]
        if module.partner is None and module in self._contents:
            candidates = self._candidates(module)[:_MOST_TRIED]
            alike = (one for one in candidates if takes_the_same(one.calls[0]))
            if found := next(alike, None) or next(iter(candidates), None):
                module.join(found)
                module.is_guess = True
            del self._contents[module]
        return module.partner

    def _pair_by_path(self) -> None:
        ours = {module: path for path, module in self.target.items()}
        theirs = {module: path for path, module in self.golden.items()}
        common_paths(ours, theirs)
        misleading = renumbered(ours, theirs)
        waiting = defaultdict(list)
        for module, path in theirs.items():
            waiting[path].append(module)
        # A wrapper shares its path with what it holds. Failing their classes, the outer one is it.
        for is_strict in (True, False):
            for module, path in ours.items():
                for other in () if module in misleading else waiting[path]:
                    if not is_strict or module.class_name == other.class_name:
                        module.join(other)

    def _pair_by_weights(self) -> None:
        groups: dict[int, tuple[list[Module], list[Module]]] = defaultdict(lambda: ([], []))
        for side, modules in enumerate((self.target, self.golden)):
            for module in _free(modules.values()):
                groups[module.size][side].append(module)
        for size, (ours, theirs) in groups.items():
            if not (size and ours and theirs):
                continue
            left, right = (np.array([one.weigh() for one in side]) for side in (ours, theirs))
            with np.errstate(all="ignore"):
                gaps = np.abs(left[:, None] - right) / np.maximum(np.abs(right), 1e-30)
            gaps = np.nan_to_num(gaps, nan=np.inf)
            distances = np.where(gaps.max(axis=2) < _SAME_WEIGHT, gaps.sum(axis=2), np.inf)
            for row, column in enumerate(distances.argmin(axis=1).tolist()):
                rivals = np.append(distances[row], distances[:, column])
                if (rivals <= _LEAD * distances[row, column]).sum() == 2:  # itself, twice
                    ours[row].join(theirs[column])

    def _candidates(self, module: Module) -> list[Module]:
        """The free modules that hold the same, within the partner of the nearest outer module."""
        outer = (self.target[path].partner for path in _outer_paths(module.path, self.target))
        scope = next((one.path for one in outer if one), "")
        return [
            other
            for other in _free(self.golden.values())
            if self._contents[other] == self._contents[module]
            and (not scope or other.path.startswith(f"{scope}."))
        ]


def _free(modules: Iterable[Module]) -> list[Module]:
    return [module for module in modules if module.partner is None]


def _outer_paths(path: str, modules: dict[str, Module]) -> Iterator[str]:
    """Innermost first."""
    while path:
        path = path.rpartition(".")[0]
        if path in modules:
            yield path


def _contents(modules: dict[str, Module]) -> dict[Module, object]:
    """Equal for two modules that hold the same paired layers; else weights of the same sizes."""
    layers: dict[str, list[Module]] = defaultdict(list)
    for module in modules.values():
        for path in (module.path, *_outer_paths(module.path, modules)) if module.size else ():
            layers[path].append(module)
    return {
        module: (
            frozenset(frozenset((one, one.partner)) for one in layers[path] if one.partner)
            or sorted(one.size for one in layers[path])
            or module.layer_type,
            bool(module.size),
        )
        for path, module in modules.items()
    }
