"""Pages by key, so that a late page costs no more than the first."""

import base64
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from sqlalchemy import ColumnElement, Connection, Select, literal, tuple_

from probeboard.core.errors import ProbeboardError

_T = TypeVar("_T")

_FOREIGN_CURSOR = "The cursor is not one that this listing gave."


@dataclass(frozen=True)
class Page(Generic[_T]):
    items: list[_T]
    next_cursor: str | None  # None on the last page


@dataclass(frozen=True)
class Window:
    limit: int = 100
    cursor: str | None = None

    @property
    def start(self) -> int:
        """Where a listing is an array, its cursor is simply an offset."""
        cursor = self.cursor or "0"
        if not (cursor.isdecimal() and len(cursor) <= 10):
            raise ProbeboardError(_FOREIGN_CURSOR)
        return int(cursor)


def fetch_page(
    connection: Connection,
    query: Select[Any],
    keys: Sequence[ColumnElement[Any]],
    window: Window,
    convert: Callable[[Any], _T],
    *,
    descending: bool = False,
) -> Page[_T]:
    """Order by `keys`, which must never be NULL and together must be unique."""
    if window.cursor:
        last = tuple_(*map(literal, _decode(window.cursor, keys)))
        query = query.where(tuple_(*keys) < last if descending else tuple_(*keys) > last)
    query = query.add_columns(*(key.label(f"page_key_{n}") for n, key in enumerate(keys)))
    query = query.order_by(*(key.desc() if descending else key for key in keys))
    rows = connection.execute(query.limit(window.limit + 1)).all()
    shown = rows[: window.limit]
    cursor = _encode(shown[-1][-len(keys) :]) if len(rows) > window.limit else None
    return Page([convert(row) for row in shown], cursor)


def _encode(values: Sequence[object]) -> str:
    return base64.urlsafe_b64encode(json.dumps(list(values)).encode()).decode()


def _decode(cursor: str, keys: Sequence[ColumnElement[Any]]) -> list[object]:
    try:
        values = json.loads(base64.urlsafe_b64decode(cursor))
        if all(_fits(value, key) for value, key in zip(values, keys, strict=True)):
            return list(values)
    except (ValueError, TypeError, RecursionError):
        pass
    raise ProbeboardError(_FOREIGN_CURSOR)


def _fits(value: object, key: ColumnElement[Any]) -> bool:
    if key.type.python_type is str:
        return isinstance(value, str) and value.isprintable()
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 1 << 62)
