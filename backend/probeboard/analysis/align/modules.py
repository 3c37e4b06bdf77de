"""Decides which module of the golden run each module of the target is.

The user's mappings decide first. Then modules pair by path, by the weights that they hold, and
last by their place among those that are paired already.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from difflib import SequenceMatcher

import numpy as np

from probeboard.analysis.align.fusions import find_fusions
from probeboard.analysis.align.matching import Matching, Side, indices, pair_in_order
from probeboard.analysis.align.overrides import Overrides
from probeboard.core.module_paths import common_paths, renumbered
from probeboard.core.operators import layer_type
from probeboard.trace import MEAN, NORM, CallKind, Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT, Floats, Ints, take

_NEIGHBOURS = np.arange(-8, 8)  # in order of the mean, so that thousands of experts stay cheap
_NEAR = 0.1
_NEAR_SKETCH = 0.5  # unrelated weights are 1.4 apart
_MAX_SKETCH_PAIRS = 1 << 16
_LEAD = 4.0  # the next best must be this much further away
_NAME_LEAD = 0.15
_WITHIN_REACH = 32  # calls
_DIGITS = re.compile(r"\d+")


@dataclass(eq=False, slots=True)
class Module:
    path: str
    class_name: str
    first: int  # its first forward call; failing that, its first record of any kind
    calls: int = 0  # how many forward calls
    weight: int = ABSENT  # the slot of its largest parameter
    outer: "Module | None" = None
    partner: "Module | None" = None

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def layer_type(self) -> str:
        return layer_type(self.class_name)

    def ancestors(self) -> Iterator["Module"]:
        module = self
        while module.outer is not None:
            module = module.outer
            yield module

    def join(self, other: "Module") -> None:
        if self.partner is None and other.partner is None:
            self.partner, other.partner = other, self


def modules_of(side: Side) -> dict[str, Module]:
    """By path, in the order in which their first calls ended."""
    calls = side.calls
    modules: dict[str, Module] = {}
    is_forward = (calls.kind == CallKind.MODULE) & (calls.phase != Phase.BACKWARD)
    for call in indices(is_forward & side.is_original):
        path = calls.module[call] or ""
        if path not in modules:
            modules[path] = Module(path, calls.operator[call], call)
        modules[path].calls += 1
    owned = np.isin(calls.kind, (CallKind.MODULE, CallKind.GRADIENTS, CallKind.UPDATE))
    for call in indices(owned & ~is_forward & side.is_original):
        path = calls.module[call] or ""
        if path not in modules:
            modules[path] = Module(path, calls.operator[call], call)
    return modules


def describe(side: Side, modules: dict[str, Module]) -> None:
    """Fill in each module's weight and outer module, which only pairing by content needs."""
    slots = side.slots
    is_weight = (slots.role == Role.PARAMETER) & (slots.kind == ValueKind.TENSOR)
    for path, module in modules.items():
        outer = path
        while outer and module.outer is None:
            outer = outer.rpartition(".")[0]
            module.outer = modules.get(outer)
        weights = [slot for slot in side.trace.slots_of(module.first) if is_weight[slot]]
        module.weight = max(weights, key=side.size, default=ABSENT)


def pair_modules(matching: Matching, overrides: Overrides) -> dict[str, str]:
    """Golden paths by target path. Mappings decide first, then names, weights and structure."""
    target, golden = modules_of(matching.target), modules_of(matching.golden)
    if not overrides.paths and target.keys() == golden.keys():
        return {path: path for path in target}

    target_paths = _mapped_paths(target, golden, overrides)
    golden_paths = {module: path for path, module in golden.items()}
    common_paths(target_paths, golden_paths)
    unreliable = renumbered(target_paths, golden_paths)
    trusted = {module: path for module, path in target_paths.items() if module not in unreliable}
    pair_by_path(matching, trusted, golden_paths)

    if not all(module.partner for module in (*target_paths, *golden_paths)):
        _pair_fusions(matching, target_paths, golden_paths)
    free = [[m for m in paths if m.partner is None] for paths in (target_paths, golden_paths)]
    if all(free):
        describe(matching.target, target)
        describe(matching.golden, golden)
        pair_by_weights(matching, *free)
        _StructurePairing(matching, list(target_paths), list(golden_paths), unreliable).pair()
    return {path: module.partner.path for path, module in target.items() if module.partner}


def _pair_fusions(matching: Matching, target: dict[Module, str], golden: dict[Module, str]) -> None:
    """Modules that can have no counterpart of their own are taken out of `target` and `golden`."""
    by_path = [{module.path: module for module in modules} for modules in (target, golden)]
    first_calls = [{path: module.first for path, module in own.items()} for own in by_path]
    paired = {module.path: module.partner.path for module in target if module.partner}
    matching.fusions = find_fusions(matching, first_calls, paired)
    for fusion in matching.fusions:
        whole, split = by_path[:: 1 if fusion.in_target else -1]
        side = matching.target if fusion.in_target else matching.golden
        fused, parts = whole[fusion.fused], [split[path] for path in fusion.parts]
        for module in (fused, *parts, *_gated_activations(side, fused, whole.values())):
            if module.partner:
                module.partner.partner = None
                module.partner = None
            if module not in (fused, split[fusion.lead]):
                (target if module in target else golden).pop(module, None)
        fused.join(split[fusion.lead])


def _gated_activations(side: Side, fused: Module, modules: Iterable[Module]) -> list[Module]:
    """Those that take a fused result whole. The other run's activation sees only the gate."""
    result, statistics = side.main_output[fused.first], side.slots.statistics
    if result == ABSENT:
        return []
    following = (one for one in modules if 0 < one.first - fused.first <= _WITHIN_REACH)
    inputs = ((module, side.main_input[module.first]) for module in following)
    return [
        module
        for module, taken in inputs
        if side.size(taken) == side.size(result) and (statistics[taken] == statistics[result]).all()
    ]


def _mapped_paths(
    target: dict[str, Module], golden: dict[str, Module], overrides: Overrides
) -> dict[Module, str]:
    """Pair the modules that mappings name, and give each one's path as the golden run has it."""
    for path, golden_path in reversed(overrides.paths.items()):
        if path in target and golden_path in golden:
            target[path].join(golden[golden_path])
    mapped = {module: overrides.golden_path(path) for path, module in target.items()}
    return {module: path for module, path in mapped.items() if path is not None}


def pair_by_path(matching: Matching, target: dict[Module, str], golden: dict[Module, str]) -> None:
    """Where a wrapper shares its path with what it holds, class or sizes tell them apart."""
    waiting: dict[str, list[Module]] = defaultdict(list)
    for module, path in golden.items():
        waiting[path].append(module)
    for mark in (_class_name, _io_sizes, lambda side, module: None):
        for module, path in target.items():  # what is wrapped ends first
            for other in () if module.partner else waiting.get(path, ()):
                if mark(matching.target, module) == mark(matching.golden, other):
                    module.join(other)


def _class_name(side: Side, module: Module) -> object:
    return module.class_name


def _io_sizes(side: Side, module: Module) -> object:
    return side.size(side.main_input[module.first]), side.size(side.main_output[module.first])


def pair_by_weights(matching: Matching, target: list[Module], golden: list[Module]) -> None:
    """A weight's fingerprint is its size and statistics, which no transposition changes."""
    groups: dict[float, tuple[list[Module], list[Module]]] = defaultdict(lambda: ([], []))
    for place, (side, modules) in enumerate(((matching.target, target), (matching.golden, golden))):
        for module in modules:
            if module.weight != ABSENT:
                groups[side.size(module.weight)][place].append(module)
    for left, right in groups.values():
        if left and right:
            found = _mutual(left, right, *_by_statistics(matching, left, right))
            taken = set(found.values())
            rest = [m for m in left if m not in found], [m for m in right if m not in taken]
            if 0 < len(rest[0]) * len(rest[1]) <= _MAX_SKETCH_PAIRS:
                found |= _mutual(*rest, *_by_sketches(matching, *rest))
            taken = set(found.values())
            in_order = [module for module in right if module in taken]
            _join_unless_swapped(matching, {m: found[m] for m in left if m in found}, in_order)


def _mutual(
    target: list[Module], golden: list[Module], forth: Ints, back: Ints
) -> dict[Module, Module]:
    choices = enumerate(forth.tolist())
    return {target[i]: golden[j] for i, j in choices if j != ABSENT and back[j] == i}


def _by_statistics(
    matching: Matching, target: list[Module], golden: list[Module]
) -> tuple[Ints, Ints]:
    left, right = _fingerprints(matching.target, target), _fingerprints(matching.golden, golden)
    return _nearest_fingerprints(left, right), _nearest_fingerprints(right, left)


@np.errstate(all="ignore")
def _by_sketches(
    matching: Matching, target: list[Module], golden: list[Module]
) -> tuple[Ints, Ints]:
    """Training moves a weight's statistics long before it makes it look like another weight."""
    left, right = (
        take(side.slots.sketches, side.slots.sketch[[module.weight for module in modules]], np.nan)
        for side, modules in ((matching.target, target), (matching.golden, golden))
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
def _nearest_fingerprints(target: Floats, golden: Floats) -> Ints:
    """For each target fingerprint, the only golden one that is near it, or ABSENT."""
    order = np.argsort(golden[:, MEAN])
    places = np.searchsorted(golden[order, MEAN], target[:, MEAN])[:, None] + _NEIGHBOURS
    candidates = order[np.clip(places, 0, len(order) - 1)]
    gaps = (
        np.abs(golden[candidates] - target[:, None]).max(axis=2)
        / np.abs(target).max(axis=1)[:, None]
    )
    gaps[(places < 0) | (places >= len(order))] = np.inf
    choice = _clearly_least(gaps, _NEAR)
    return np.where(choice == ABSENT, ABSENT, candidates[np.arange(len(target)), choice])


def _clearly_least(gaps: Floats, near: float) -> Ints:
    """For each row, the column that is near and far ahead of the next best, or ABSENT."""
    gaps = np.pad(np.where(np.isnan(gaps), np.inf, gaps), [(0, 0), (0, 1)], constant_values=np.inf)
    best, second = np.sort(gaps, axis=1)[:, :2].T
    return np.where((best < near) & (_LEAD * best < second), gaps.argmin(axis=1), ABSENT)


def _join_unless_swapped(
    matching: Matching, found: dict[Module, Module], in_order: list[Module]
) -> None:
    """Pairs that cross are layers called in another order, or weights loaded into the wrong one."""
    unreliable = set()
    for (module, holder), rival in zip(found.items(), in_order, strict=True):
        if rival is not holder and _stands_in_for(matching, module, rival, holder):
            unreliable |= {holder, rival}
    for module, holder in found.items():
        if holder not in unreliable:
            module.join(holder)


def _stands_in_for(matching: Matching, module: Module, rival: Module, holder: Module) -> bool:
    """Whether `module` does the work of `rival`, although it has the weight of `holder`."""
    near = matching.similarity.near
    to_rival, to_holder = (
        matching.input_distance(module.first, other.first) for other in (rival, holder)
    )
    if not to_rival <= near:
        return False
    if to_holder > near:
        return True
    # Both read the same input, as query and key do. Only the names and the outcome can tell.
    return (
        _resemblance(module, rival) > _resemblance(module, holder) + _NAME_LEAD
        and module.outer is not None
        and holder.outer is not None
        and matching.output_distance(module.outer.first, holder.outer.first) > near
    )


def _resemblance(target: Module, golden: Module) -> float:
    return SequenceMatcher(None, target.name.lower(), golden.name.lower()).ratio()


_Key = Callable[[Side, Module], Hashable]


class _StructurePairing:
    """`target` and `golden` hold every module that may be paired, in the order of their calls."""

    def __init__(
        self,
        matching: Matching,
        target: list[Module],
        golden: list[Module],
        renumbered: set[Module],
    ) -> None:
        self._matching, self._renumbered = matching, renumbered
        self._target, self._golden = target, golden

    def pair(self) -> None:
        weighted: list[_Key] = [_family_and_sizes, _sizes]
        self._pair_in_order(self._target, self._golden, [_anchor, *weighted])
        self._pair_containers()
        for left, right in self._scopes():
            # A layer that is called in another order stands in another gap between anchors.
            self._pair_in_order(_free(left), _free(right), weighted)
            self._pair_in_order(left, right, [_anchor, _weightless, _family])
            self._pair_in_order(left, right, [_anchor, _shapes], self._work_alike)
        self._pair_containers()
        self._pair_heads()

    def _pair_heads(self) -> None:
        """An engine makes its logits in a second outermost module, which shows no weight."""
        sides = (self._matching.target, self._target), (self._matching.golden, self._golden)
        heads, widths, are_outermost = [], set(), []
        for side, modules in sides:
            leaves = (
                one for one in reversed(modules) if one.calls and one.first not in side.holders
            )
            if (head := next(leaves, None)) is None or side.main_output[head.first] == ABSENT:
                return
            heads.append(head)
            widths.add(side.slots.shape[side.main_output[head.first]][-1:])
            are_outermost.append(side.calls.parent[head.first] == ABSENT and bool(side.holders))
        if len(widths) == 1 and are_outermost[0] != are_outermost[1]:
            heads[0].join(heads[1])

    def _pair_in_order(
        self,
        target: list[Module],
        golden: list[Module],
        keys: list[_Key],
        fit: Callable[[Module, Module], bool] | None = None,
    ) -> None:
        def keyed(key: _Key, side: Side, modules: list[Module]) -> Callable[[int], Hashable]:
            return lambda place: key(side, modules[place]) or modules[place]

        matching = self._matching
        pairs = [
            (keyed(key, matching.target, target), keyed(key, matching.golden, golden))
            for key in keys
        ]
        for left, right in list(pair_in_order(range(len(target)), range(len(golden)), pairs)):
            if target[left].partner is None and (fit is None or fit(target[left], golden[right])):
                self._join(target[left], golden[right])

    def _join(self, target: Module, golden: Module) -> None:
        """Expert 3 is not expert 5, though each ran on one side only."""
        is_sibling = _DIGITS.sub("", target.path) == _DIGITS.sub("", golden.path)
        is_namesake = (
            target.name == golden.name and target.outer and target.outer.partner is golden.outer
        )
        if (
            not is_sibling
            or is_namesake
            or target.path == golden.path
            or target in self._renumbered
        ):
            target.join(golden)

    def _work_alike(self, target: Module, golden: Module) -> bool:
        """Of other classes: they give the same, or each makes something of the same input."""
        matching, near = self._matching, self._matching.similarity.near
        return matching.output_distance(target.first, golden.first) <= near or (
            matching.input_distance(target.first, golden.first) <= near
            and matching.target.changes_values(target.first)
            and matching.golden.changes_values(golden.first)
            and target.first not in matching.target.holders
            and golden.first not in matching.golden.holders
        )

    def _scopes(self) -> list[tuple[list[Module], list[Module]]]:
        """The modules within each paired module. Those that are not paired are see-through."""
        scopes: dict[Hashable, tuple[list[Module], list[Module]]] = defaultdict(lambda: ([], []))
        for place, modules in enumerate((self._target, self._golden)):
            for module in modules:
                owner = next((outer for outer in module.ancestors() if outer.partner), None)
                scopes[owner and _pair_of(owner)][place].append(module)
        return [(left, right) for left, right in scopes.values() if _free(left) and _free(right)]

    def _pair_containers(self) -> None:
        """Those that hold the same paired modules. Of several, the nearest in output."""
        weighted = any(module.weight != ABSENT and module.partner for module in self._target)
        waiting: dict[Hashable, list[Module]] = defaultdict(list)
        for module, held in _contents(self._golden, weighted).items():
            waiting[frozenset(held)].append(module)
        candidates = [
            (self._misfit(module, other), module, other)
            for module, held in _contents(self._target, weighted).items()
            for other in waiting.get(frozenset(held), ())
            if _output_size(self._matching.target, module)
            == _output_size(self._matching.golden, other)
        ]
        for _, module, other in sorted(candidates, key=lambda candidate: candidate[0]):
            module.join(other)

    def _misfit(self, target: Module, golden: Module) -> tuple[bool, bool]:
        distance = self._matching.output_distance(target.first, golden.first)
        return distance > self._matching.similarity.near, target.layer_type != golden.layer_type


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


def _anchor(side: Side, module: Module) -> Hashable:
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
