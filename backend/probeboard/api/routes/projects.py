"""Projects, disk use, and notes on calls."""

import shutil
from dataclasses import dataclass
from typing import Annotated

from pydantic import BaseModel, StringConstraints

from probeboard.api.dependencies import App, Id, IdField, Paged, Reader
from probeboard.api.routing import api_router
from probeboard.store import notes, projects, runs
from probeboard.store.paging import Page
from probeboard.store.sheets import Position

router = api_router("", "runs")

_Prose = Annotated[str, StringConstraints(max_length=10_000, pattern=r"^[^\x00]*$")]


@dataclass(frozen=True)
class Projects:
    items: list[projects.Project]
    free_bytes: int  # on the data folder's disk


class NoteRequest(BaseModel, extra="forbid"):
    step: IdField
    rank: IdField
    call: _Prose
    mark: notes.Mark | None = None
    text: _Prose = ""


@router.get("/projects")
def list_projects(app: App, connection: Reader) -> Projects:
    """Each project with its pinned golden run and the disk space that its runs' files take."""
    return Projects(projects.listing(connection), shutil.disk_usage(app.store.files.root).free)


@router.get("/runs/{id}/notes")
def list_notes(connection: Reader, id: Id, window: Paged) -> Page[notes.Note]:
    """The notes and marks on a run's calls."""
    runs.get(connection, id)
    return notes.page(connection, id, window)


@router.put("/runs/{id}/notes", status_code=204)
def put_note(app: App, id: Id, note: NoteRequest) -> None:
    """Set the note and the mark on one call. With neither, remove them."""
    with app.store.database.writing(alone=True) as connection:
        at = Position(note.step, note.rank)
        notes.put(connection, id, at, note.call, note.mark, note.text.strip())
