"""A sentence is a code with parameters, so that it can be shown in any language."""

from __future__ import annotations

import string
from collections.abc import Mapping
from enum import Enum
from typing import Any, Literal, Union

Language = Literal["en", "zh"]
Parameter = Union[int, float, str]


class Sentence(Enum):
    """A member's name in lower case is its code. Its value is (English, Simplified Chinese).

    A field is `{name}`, `{name:,}`, `{name:percent}` or `{name:number}`.
    """

    @property
    def code(self) -> str:
        return self.name.lower()

    def template(self, language: Language = "en") -> str:
        english, chinese = self.value
        return str(chinese if language == "zh" else english)


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, str) or not format_spec:
            return str(value)
        if format_spec == ",":
            return f"{value:,}"
        if format_spec == "percent":
            return f"{value * 100:,.0f}%" if 1 <= value < 1e4 else f"{value * 100:.3g}%"
        return f"{value:.5g}"


def render(template: str, parameters: Mapping[str, Parameter]) -> str:
    return _Formatter().vformat(template, (), parameters)
