"""Pairs modules whose paths are the same, wrappers aside."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from probeboard.analysis.align.modules import Module
from probeboard.analysis.align.sides import Side, Sides

# What DDP, Megatron, torch.compile, FSDP, checkpointing, Opacus and PEFT put into paths.
_WRAPPERS = frozenset(
    {"module", "_orig_mod", "_fsdp_wrapped_module", "_fpw_module", "_checkpoint_wrapped_module",
     "_module", "base_layer"}
)  # fmt: skip
_NUMBERED = re.compile(r"(.*?)(\d+)")


def unwrapped(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)


def common_paths(ours: dict[Module, str], theirs: dict[Module, str]) -> None:
    """Rewrite these paths without wrappers, and without a prefix that only one side has."""
    for paths in (ours, theirs):
        paths.update({module: unwrapped(path) for module, path in paths.items()})
    options = [
        (left, right) for left in _without_prefixes(ours) for right in _without_prefixes(theirs)
    ]
    left, right = max(options, key=lambda pair: len({*pair[0].values()} & {*pair[1].values()}))
    ours.update(left)
    theirs.update(right)


def _without_prefixes(paths: dict[Module, str]) -> list[dict[Module, str]]:
    """The paths as they are, then less each leading name that most of them share."""
    options = [paths]
    while paths:
        [(first, count)] = Counter(path.partition(".")[0] for path in paths.values()).most_common(1)
        if not first or 2 * count <= len(paths):
            break
        paths = {m: f"{path}.".removeprefix(f"{first}.")[:-1] for m, path in paths.items()}
        options.append(paths)
    return options


def pair_by_path(sides: Sides, ours: dict[Module, str], theirs: dict[Module, str]) -> None:
    """Where a wrapper shares its path with what it holds, class or sizes tell them apart."""
    waiting: dict[str, list[Module]] = defaultdict(list)
    for module, path in theirs.items():
        waiting[path].append(module)
    for mark in (_class_name, _sizes, lambda side, module: None):
        for module, path in ours.items():  # what is wrapped ends first
            for other in () if module.partner else waiting.get(path, ()):
                if mark(sides.ours, module) == mark(sides.theirs, other):
                    module.join(other)


def _class_name(side: Side, module: Module) -> object:
    return module.class_name


def _sizes(side: Side, module: Module) -> object:
    return side.size(side.main_input[module.first]), side.size(side.main_output[module.first])


def renumbered(ours: dict[Module, str], theirs: dict[Module, str]) -> set[Module]:
    """Modules whose numbers mislead: one side counts from 1, or has a layer in between."""
    left, right = _series(ours.items()), _series(theirs.items())
    stems = {stem for stem in left.keys() & right.keys() if _is_shifted(left[stem], right[stem])}
    if not stems:
        return set()
    misleading = re.compile(f"(?:{'|'.join(map(re.escape, stems))})\\d")
    return {m for paths in (ours, theirs) for m, path in paths.items() if misleading.match(path)}


def _series(paths: Iterable[tuple[Module, str]]) -> dict[str, dict[int, str]]:
    """For each stem such as `layers.` or `fc`, the family of the module at each number."""
    series: dict[str, dict[int, str]] = defaultdict(dict)
    for module, path in paths:
        if numbered := _NUMBERED.fullmatch(path):
            series[numbered[1]].setdefault(int(numbered[2]), module.layer_type)
    return series


def _is_shifted(ours: dict[int, str], theirs: dict[int, str]) -> bool:
    if ours.keys() == theirs.keys():
        return False
    counts_on = {n + 1 for n in ours} == theirs.keys() or {n - 1 for n in ours} == theirs.keys()
    return counts_on or any(ours[n] != theirs[n] for n in ours.keys() & theirs.keys())
