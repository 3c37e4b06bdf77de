"""What people say about a call. It belongs to the run, so every comparison of that run shows it."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal, TypeAlias

from sqlalchemy import Connection, delete, insert, select

from probeboard.store.chunks import find_call
from probeboard.store.errors import ConflictError, NotFoundError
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


def change(
    connection: Connection,
    run: int,
    at: Position,
    call: str,
    fields: Mapping[str, str | None],
    expected: Mapping[str, Sequence[str | None]],
) -> None:
    """Set a note's `mark`, its `text` or both. One that is left with neither is removed.

    Raises ConflictError if that would overwrite a value other than those `expected` of its field.
    """
    snapshot = Book.of_run(run).open(connection, at).record
    if find_call(connection, snapshot.structure_id, call) is None:
        raise NotFoundError(f"Run {run} has no call {call} at that step and rank.")
    key = {"run_id": run, "step": snapshot.step, "rank": snapshot.rank, "call": call}
    row = connection.execute(select(notes.c.mark, notes.c.text).filter_by(**key)).first()
    held = {"mark": row.mark, "text": row.text} if row else {"mark": None, "text": ""}
    for name in fields.keys() & expected.keys():
        if held[name] not in (*expected[name], fields[name]):
            raise ConflictError(f"Someone has meanwhile changed the note's {name}.")
    changed = held | dict(fields)
    connection.execute(delete(notes).filter_by(**key))
    if any(changed.values()):
        connection.execute(insert(notes).values(updated_at=time.time(), **changed, **key))


def _view(row: Any) -> Note:
    updated_at = datetime.fromtimestamp(row.updated_at, timezone.utc)
    return Note(row.step, row.rank, row.call, row.mark, row.text, updated_at)
