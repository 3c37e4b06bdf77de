"""Reports the lines of a mapping that match nothing."""

from collections.abc import Iterable, Mapping


def common_misses(misses: Iterable[Mapping[str, str]]) -> list[str]:
    """The warnings for lines that every snapshot missed. A pipeline stage has only some layers."""
    first, *others = misses
    return [warning for line, warning in first.items() if all(line in other for other in others)]
