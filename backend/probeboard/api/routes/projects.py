"""Projects, disk use, runs that are set aside, and notes on calls."""

import shutil
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import BaseModel, Field, StringConstraints

from probeboard.api.dependencies import App, Id, IdField, Paged, Reader
from probeboard.api.routing import api_router
from probeboard.store import notes, projects, runs, set_aside
from probeboard.store.paging import Page
from probeboard.store.runs import Run
from probeboard.store.sheets import Position

router = api_router("", "runs")

_Prose = Annotated[str, StringConstraints(max_length=10_000, pattern=r"^[^\x00]*$")]
_NoteText = Annotated[_Prose, StringConstraints(strip_whitespace=True)]


@dataclass(frozen=True)
class Projects:
    items: list[projects.Project]
    free_bytes: int  # on the data folder's disk


class NoteRequest(BaseModel, extra="forbid"):
    step: IdField
    rank: IdField
    call: _Prose
    mark: notes.Mark | None = None
    text: _NoteText = ""


class SeenNote(BaseModel, extra="forbid"):
    """Each field is a list, since a client may not know whether its last save has landed."""

    mark: list[notes.Mark | None] = []
    text: list[_NoteText] = []


class NoteChange(NoteRequest):
    was: SeenNote = Field(SeenNote(), description="What may be overwritten. Else it gets 409.")


@router.get("/projects")
def list_projects(app: App, connection: Reader) -> Projects:
    """Each project with its pinned golden run and the disk space that its runs' files take."""
    return Projects(projects.listing(connection), shutil.disk_usage(app.store.files.root).free)


@router.get("/set-aside")
def list_set_aside(app: App) -> Page[set_aside.SetAside]:
    """Runs whose files the server holds, but which its database does not know."""
    return Page(set_aside.listing(app.store), None)


@router.post("/set-aside/{id}/import", status_code=202)
def import_set_aside(app: App, id: str) -> Run:
    """Import one as a new run."""
    run = set_aside.import_again(app.store, id)
    app.runner.wake()
    with app.store.database.reading() as connection:
        return runs.get(connection, run)


@router.delete("/set-aside/{id}", status_code=204)
def delete_set_aside(app: App, id: str) -> None:
    """Delete its files."""
    set_aside.delete(app.store, id)


@router.get("/runs/{id}/notes")
def list_notes(connection: Reader, id: Id, window: Paged) -> Page[notes.Note]:
    """The notes and marks on a run's calls."""
    runs.get(connection, id)
    return notes.page(connection, id, window)


@router.put("/runs/{id}/notes", status_code=204)
def put_note(app: App, id: Id, note: NoteRequest) -> None:
    """Set the note and the mark on one call. With neither, remove them."""
    _change_note(app, id, note, note.model_dump(include={"mark", "text"}), {})


@router.patch("/runs/{id}/notes", status_code=204)
def change_note(app: App, id: Id, note: NoteChange) -> None:
    """Set the note or the mark on one call, and leave the other as it is."""
    fields = note.model_dump(include={"mark", "text"}, exclude_unset=True)
    _change_note(app, id, note, fields, note.was.model_dump(exclude_defaults=True))


def _change_note(
    app: App, run: int, note: NoteRequest, fields: dict[str, Any], expected: dict[str, Any]
) -> None:
    with app.store.database.writing(alone=True) as connection:
        notes.change(connection, run, Position(note.step, note.rank), note.call, fields, expected)
