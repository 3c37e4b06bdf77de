"""A result in another language."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from probeboard.analysis.reasons import Language
from probeboard.analysis.results import Statement, Suspect
from probeboard.core.messages import Message

_T = TypeVar("_T")


def translated(subject: _T, language: Language) -> _T:
    """A copy with every suspect, statement and warning in it said again. All are in English."""
    copy: _T = subject if language == "en" else _translated(subject, language)
    return copy


def _translated(subject: Any, language: Language) -> Any:
    if isinstance(subject, Suspect | Statement | Message):
        return subject.translated(language)
    if isinstance(subject, list):
        return [_translated(item, language) for item in subject]
    if not is_dataclass(subject) or isinstance(subject, type):
        return subject
    parts = {one.name: _translated(getattr(subject, one.name), language) for one in fields(subject)}
    return replace(subject, **parts)
