"""Reports the lines of a mapping that match nothing."""

from collections.abc import Collection, Iterable, Mapping

from probeboard.analysis.align.names import nearest_hint
from probeboard.core.warnings import Warn

_SUGGESTIONS = 50  # each takes a search of every name, and no more warnings are shown


class Misses:
    def __init__(self) -> None:
        self.warnings: dict[str, str] = {}  # by line

    def add(self, file: str, line: str, name: str, run: str, names: Collection[str]) -> None:
        """`line` is idle, since `name` is not among the `names` of the target or golden `run`."""
        hint = nearest_hint(name, names) if len(self.warnings) < _SUGGESTIONS else ""
        warning = Warn.MAPPING_UNUSED.about(file, line=line, run=run, name=name, hint=hint)
        self.warnings[f"{file}: {line}"] = warning


def common_misses(misses: Iterable[Mapping[str, str]]) -> list[str]:
    """The warnings for lines that every snapshot missed. A pipeline stage has only some layers."""
    first, *others = list(misses) or [{}]
    return [warning for line, warning in first.items() if all(line in other for other in others)]
