"""Searches text in any letter case. Neither database folds letters beyond ASCII by itself."""

from collections.abc import Callable
from typing import Any

from sqlalchemy import ColumnElement, and_, true


def has_every_word(
    search: str | None, has_word: Callable[[str], ColumnElement[bool]]
) -> ColumnElement[bool]:
    return and_(true(), *map(has_word, (search or "").split()))


def contains(column: ColumnElement[Any], text: str) -> ColumnElement[bool]:
    return column.regexp_match(_pattern(text))


def contains_path(column: ColumnElement[Any], path: str) -> ColumnElement[bool]:
    """By whole parts, so `layers.1` is in `model.layers.1.mlp` and not in `layers.10`."""
    return column.regexp_match(f"(^|[.\n]){_pattern(path)}($|[.\n])")


def _pattern(text: str) -> str:
    return "".join(map(_any_case, text))


def _any_case(letter: str) -> str:
    if letter.isascii() and not letter.isalnum():
        return f"\\{letter}"
    cases = {letter, letter.lower(), letter.upper(), letter.casefold()}
    return f"[{''.join(sorted(one for one in cases if len(one) == 1))}]"
