"""What a user may say about a comparison, beyond which runs to compare."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from probeboard.analysis.align.mappings import NO_MAPPINGS, Mappings, parse_mapping
from probeboard.analysis.parallel.hints import LayoutHints, parse_layout
from probeboard.analysis.rules import Rules, parse_rules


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

    @classmethod
    def parse(
        cls,
        mappings: Iterable[OptionFile] = (),
        rules: OptionFile | None = None,
        layout: OptionFile | None = None,
    ) -> "CompareOptions":
        """Raises InputError for a file that cannot be used."""
        files = tuple(mappings)
        parsed = Mappings.of(rule for label, text in files for rule in parse_mapping(text, label))
        return cls(
            files,
            rules,
            layout,
            parsed,
            parse_rules(rules.text, rules.label) if rules else Rules(),
            parse_layout(layout.text, layout.label) if layout else LayoutHints(),
        )

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "CompareOptions":
        rules, layout = stored.get("rules"), stored.get("layout")
        return cls.parse(
            (OptionFile(**file) for file in stored.get("mappings", ())),
            OptionFile(**rules) if rules else None,
            OptionFile(**layout) if layout else None,
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "mappings": [file._asdict() for file in self.mapping_files],
            "rules": self.rules_file._asdict() if self.rules_file else None,
            "layout": self.layout_file._asdict() if self.layout_file else None,
        }


NO_OPTIONS = CompareOptions()
