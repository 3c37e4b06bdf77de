"""Makes two models' module paths comparable, for a comparison and for an experiment alike."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Protocol, TypeVar

# What DDP, Megatron, torch.compile, FSDP, checkpointing, Opacus and PEFT put into paths.
_WRAPPERS = frozenset(
    {"module", "_orig_mod", "_fsdp_wrapped_module", "_fpw_module", "_checkpoint_wrapped_module",
     "_module", "base_layer"}
)  # fmt: skip
_NUMBERED = re.compile(r"(.*?)(\d+)")


class _Layer(Protocol):
    @property
    def layer_type(self) -> str: ...


_Module = TypeVar("_Module", bound=_Layer)


def unwrapped(path: str) -> str:
    return ".".join(part for part in path.split(".") if part not in _WRAPPERS)


def common_paths(target: dict[_Module, str], golden: dict[_Module, str]) -> None:
    """Rewrite these paths without wrappers, and without a prefix that only one side has."""
    for paths in (target, golden):
        paths.update({module: unwrapped(path) for module, path in paths.items()})
    options = [
        (left, right) for left in _without_prefixes(target) for right in _without_prefixes(golden)
    ]
    left, right = max(options, key=lambda pair: len({*pair[0].values()} & {*pair[1].values()}))
    target.update(left)
    golden.update(right)


def _without_prefixes(paths: dict[_Module, str]) -> list[dict[_Module, str]]:
    """The paths as they are, then less each leading name that most of them share."""
    options = [paths]
    while paths:
        [(first, count)] = Counter(path.partition(".")[0] for path in paths.values()).most_common(1)
        if not first or 2 * count <= len(paths):
            break
        inside = {m: path for m, path in paths.items() if path.partition(".")[0] == first}
        inside = {m: path.partition(".")[2] for m, path in inside.items()}
        taken = set(inside.values()) - {""}  # the head `1` is not the block `0.1`
        paths = {m: inside.get(m, "^" * (path in taken) + path) for m, path in paths.items()}
        options.append(paths)
    return options


def renumbered(target: dict[_Module, str], golden: dict[_Module, str]) -> set[_Module]:
    """Modules whose numbers mislead: one side counts from 1, or has a layer in between."""
    left, right = _series(target.items()), _series(golden.items())
    stems = {stem for stem in left.keys() & right.keys() if _is_shifted(left[stem], right[stem])}
    if not stems:
        return set()
    misleading = re.compile(f"(?:{'|'.join(map(re.escape, stems))})\\d")
    return {m for paths in (target, golden) for m, path in paths.items() if misleading.match(path)}


def _series(paths: Iterable[tuple[_Module, str]]) -> dict[str, dict[int, str]]:
    """For each stem such as `layers.` or `fc`, the family of the module at each number."""
    series: dict[str, dict[int, str]] = defaultdict(dict)
    for module, path in paths:
        if numbered := _NUMBERED.fullmatch(path):
            series[numbered[1]].setdefault(int(numbered[2]), module.layer_type)
    return series


def _is_shifted(target: dict[int, str], golden: dict[int, str]) -> bool:
    if target.keys() == golden.keys():
        return False
    counts_on = {n + 1 for n in target} == golden.keys() or {n - 1 for n in target} == golden.keys()
    return counts_on or any(target[n] != golden[n] for n in target.keys() & golden.keys())
