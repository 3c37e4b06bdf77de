"""What people say about a call. It belongs to the run, so every comparison of that run shows it."""

import time
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal, TypeAlias

from sqlalchemy import Connection, delete, insert, select

from probeboard.store.chunks import find_call
from probeboard.store.errors import NotFoundError
from probeboard.store.paging import Page, Window, fetch_page
from probeboard.store.schema import notes
from probeboard.store.sheets import Book, Position

Mark: TypeAlias = Literal["confirmed", "expected", "ignore"]


@dataclass(frozen=True)
class Note:
    step: int
    rank: int
    call: str
    mark: Mark | None
    text: str
    updated_at: datetime


def page(connection: Connection, run: int, window: Window) -> Page[Note]:
    query = select(notes).filter_by(run_id=run)
    return fetch_page(connection, query, [notes.c.id], window, _view)


def put(
    connection: Connection, run: int, at: Position, call: str, mark: Mark | None, text: str
) -> None:
    """Replace the call's note. One with neither mark nor text is removed."""
    snapshot = Book.of_run(run).open(connection, at).record
    if find_call(connection, snapshot.structure_id, call) is None:
        raise NotFoundError(f"Run {run} has no call {call} at that step and rank.")
    key = {"run_id": run, "step": snapshot.step, "rank": snapshot.rank, "call": call}
    connection.execute(delete(notes).filter_by(**key))
    if mark or text:
        connection.execute(
            insert(notes).values(mark=mark, text=text, updated_at=time.time(), **key)
        )


def _view(row: Any) -> Note:
    updated_at = datetime.fromtimestamp(row.updated_at, timezone.utc)
    return Note(row.step, row.rank, row.call, row.mark, row.text, updated_at)
