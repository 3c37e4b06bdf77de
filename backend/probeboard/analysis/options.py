"""What a user may say about a comparison, beyond which runs to compare."""

import math
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from probeboard.analysis.align.mappings import NO_MAPPINGS, Mappings, parse_mapping
from probeboard.analysis.layout.hints import LayoutHints, parse_layout
from probeboard.analysis.rules import Rules, parse_rules
from probeboard.core.errors import OptionError

Numbers: TypeAlias = int | str | Iterable[int]  # text is like "0,4-7"

_SPAN = re.compile(r"\s*(\d{1,9})\s*(?:-\s*(\d{1,9})\s*)?")


@dataclass(frozen=True)
class Selection:
    """Of steps or ranks. With no spans it holds them all."""

    spans: tuple[tuple[int, int], ...] = ()  # both ends are included

    @classmethod
    def parse(cls, option: str, given: Numbers | None) -> "Selection":
        if given is None:
            return cls()
        try:
            if not isinstance(given, str):
                numbers = given if isinstance(given, Iterable) else [given]
                given = ",".join(map(str, sorted(set(map(operator.index, numbers)))))
            spans = tuple(map(_span, given.replace("，", ",").split(",")))
        except (TypeError, ValueError):
            cause = f"give numbers and rising ranges, such as 0,4-7, and not {given!r}"
            raise OptionError(option, cause) from None
        return cls(spans)

    @property
    def named(self) -> set[int]:
        """A range names only its ends, since a capture may skip the steps between."""
        return {end for span in self.spans for end in span}

    def __contains__(self, number: int) -> bool:
        return not self.spans or any(first <= number <= last for first, last in self.spans)

    def __str__(self) -> str:
        return ",".join(f"{a}-{b}" if a < b else str(a) for a, b in self.spans)


def _span(text: str) -> tuple[int, int]:
    found = _SPAN.fullmatch(text)
    if not found or int(found[2] or found[1]) < int(found[1]):
        raise ValueError(text)
    return int(found[1]), int(found[2] or found[1])


class OptionFile(NamedTuple):
    label: str  # how messages name it
    text: str


@dataclass(frozen=True)
class CompareOptions:
    """Made by `parse`. It pickles, and its JSON form is the files as the user wrote them."""

    mapping_files: tuple[OptionFile, ...] = ()
    rules_file: OptionFile | None = None
    layout_file: OptionFile | None = None
    mappings: Mappings = NO_MAPPINGS
    rules: Rules = field(default_factory=Rules)
    layout: LayoutHints = field(default_factory=LayoutHints)
    steps: Selection = field(default_factory=Selection)
    ranks: Selection = field(default_factory=Selection)
    atol: float | None = None  # this and the next are for two tensor files
    rtol: float | None = None

    @classmethod
    def parse(
        cls,
        mappings: Iterable[OptionFile] = (),
        rules: OptionFile | None = None,
        layout: OptionFile | None = None,
        *,
        steps: Numbers | None = None,
        ranks: Numbers | None = None,
        atol: float | None = None,
        rtol: float | None = None,
    ) -> "CompareOptions":
        """Raises InputError for a file or a value that cannot be used."""
        for name, tolerance in (("atol", atol), ("rtol", rtol)):
            if tolerance is not None and not 0 <= tolerance < math.inf:
                raise OptionError(name, "it must be a finite number, 0 or more")
        files = tuple(mappings)
        parsed = Mappings.of(rule for label, text in files for rule in parse_mapping(text, label))
        return cls(
            files,
            rules,
            layout,
            parsed,
            parse_rules(rules.text, rules.label) if rules else Rules(),
            parse_layout(layout.text, layout.label) if layout else LayoutHints(),
            Selection.parse("steps", steps),
            Selection.parse("ranks", ranks),
            atol,
            rtol,
        )

    @property
    def given(self) -> list[str]:
        """The options that were set, as keywords of `probeboard.compare`."""
        values = {
            "mapping": self.mapping_files or None,
            "rules": self.rules_file,
            "layout": self.layout_file,
            "steps": self.steps.spans or None,
            "ranks": self.ranks.spans or None,
            "atol": self.atol,
            "rtol": self.rtol,
        }
        return [name for name, value in values.items() if value is not None]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CompareOptions":
        rules, layout = stored.get("rules"), stored.get("layout")
        return cls.parse(
            (OptionFile(**file) for file in stored.get("mappings", ())),
            OptionFile(**rules) if rules else None,
            OptionFile(**layout) if layout else None,
            steps=stored.get("steps"),
            ranks=stored.get("ranks"),
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "mappings": [file._asdict() for file in self.mapping_files],
            "rules": self.rules_file._asdict() if self.rules_file else None,
            "layout": self.layout_file._asdict() if self.layout_file else None,
            "steps": str(self.steps) or None,
            "ranks": str(self.ranks) or None,
        }


NO_OPTIONS = CompareOptions()
