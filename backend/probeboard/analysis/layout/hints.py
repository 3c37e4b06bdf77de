"""What a layout file says: the little about a parallel run that its dump cannot show."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from probeboard.analysis.yaml_files import check_keys, load_text
from probeboard.core.errors import InputError

_SIDES = ("target", "golden")


@dataclass(frozen=True)
class Hints:
    """About one run."""

    first_layers: tuple[tuple[int, ...], ...] = ()  # by stage, then by virtual stage
    fused: tuple[tuple[str, tuple[int, ...]], ...] = ()  # a pattern of paths, and its sections
    vocabulary: int | None = None  # without its padding

    def sections_of(self, path: str | None) -> tuple[int, ...] | None:
        found = (parts for pattern, parts in self.fused if fnmatchcase(path or "", pattern))
        return next(found, None)


@dataclass(frozen=True)
class LayoutHints:
    label: str = ""  # how messages name the file
    target: Hints = Hints()
    golden: Hints = Hints()


def parse_layout(text: str, label: str) -> LayoutHints:
    """Raises InputError, naming `label` and the entry at fault."""
    try:
        document = load_text(text) or {}
        check_keys(document, _SIDES, "the file")
        if not document:
            raise ValueError("it says nothing. Begin with `target:` or `golden:`")
        return LayoutHints(label, *(_hints(document.get(side) or {}, side) for side in _SIDES))
    except ValueError as error:
        raise InputError(label, str(error)) from None


def _hints(entries: Any, side: str) -> Hints:
    check_keys(entries, ("first_layers", "fused", "vocabulary"), f"`{side}`")
    stages, fused = entries.get("first_layers") or [], entries.get("fused") or {}
    if not isinstance(stages, list):
        raise ValueError(f"`first_layers` of `{side}` must be a list, with an item for each stage")
    if not isinstance(fused, dict):
        raise ValueError(f"`fused` of `{side}` must map module paths to their sections")
    first_layers = tuple(_numbers(stage, 0, f"`first_layers` of `{side}`") for stage in stages)
    if len(set().union(*first_layers)) < sum(map(len, first_layers)):
        raise ValueError(f"`first_layers` of `{side}` must count layers through the whole model")
    vocabulary = entries.get("vocabulary")
    return Hints(
        first_layers,
        tuple((pattern, _sections(parts, pattern)) for pattern, parts in fused.items()),
        _numbers([vocabulary], 1, f"`vocabulary` of `{side}`")[0] if vocabulary else None,
    )


def _sections(parts: Any, pattern: str) -> tuple[int, ...]:
    if not isinstance(parts, list) or len(parts) < 2:
        raise ValueError(f"`{pattern}` must list the sizes of its sections, such as [4, 1, 1]")
    return _numbers(parts, 1, f"`{pattern}`")


def _numbers(value: Any, least: int, place: str) -> tuple[int, ...]:
    items = value if isinstance(value, list) and value else [value]
    for item in items:
        if not (isinstance(item, str) and item.isdecimal() and least <= int(item) < 1 << 31):
            raise ValueError(f"{place} takes whole numbers from {least} up, not {item!r}")
    return tuple(map(int, items))
