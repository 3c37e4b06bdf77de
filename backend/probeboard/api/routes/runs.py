import json
import time
from pathlib import Path

from fastapi import HTTPException, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from probeboard.analysis.reasons import Language
from probeboard.analysis.results import Verdict
from probeboard.analysis.views.languages import translated
from probeboard.api.dependencies import App, At, Id, Name, Paged, Reader, Services, Text
from probeboard.api.forms import ARCHIVE_BODY, receive_archive
from probeboard.api.routing import api_router
from probeboard.core.errors import ProbeboardError
from probeboard.readers import archives
from probeboard.store import automatic, jobs, projects, runs, sheets, slots
from probeboard.store.errors import ConflictError
from probeboard.store.paging import Page
from probeboard.store.runs import Run, RunFilter
from probeboard.store.sheets import Book, SnapshotView

IMPORT_WAIT_SECONDS = 20.0
MAX_TAGS = 50

_POLL_SECONDS = 0.25  # another server may take the job

router = api_router("/runs", "runs")


class RunFields(BaseModel, extra="forbid"):
    name: Name | None = None
    project: Name | None = None
    tags: list[Name] | None = Field(None, max_length=MAX_TAGS)
    pinned: bool | None = Field(None, description="Whether it is its project's golden run.")


class RunChange(RunFields):
    """What is left out stays as it is."""

    was: RunFields | None = Field(None, description="If any of these differs by now, it gets 409.")


class Registration(BaseModel):
    path: str
    name: Name | None = None
    project: Name | None = None


@router.get("")
def list_runs(
    connection: Reader,
    window: Paged,
    search: Text = None,
    project: Text = None,
    tag: Text = None,
    verdict: Verdict | None = None,
    module: Text = None,
    language: Language = "en",
) -> Page[Run]:
    """Runs, newest first. `search` looks in names, projects, tags, verdicts and suspects."""
    wanted = RunFilter(search, project, tag, verdict, module)
    return translated(runs.page(connection, window, wanted), language)


@router.post("", status_code=201, responses={202: {"model": Run}}, openapi_extra=ARCHIVE_BODY)
async def import_archive(app: App, request: Request, response: Response) -> Run:
    """Import a zip or tar archive of a dump in one request.

    A dump that cannot be read is refused, and leaves no run. An import that takes more than 20
    seconds goes on in the background, and the answer is then 202.
    """
    with app.store.files.scratch() as folder:
        form = await receive_archive(request, folder)
        label = form.archive or "archive"
        name = form.name or archives.stem(label)
        run = await run_in_threadpool(app.store.add_files, name, label, folder, form.project)
    request.state.reservation.release()
    return await run_in_threadpool(_await_import, app, run, response)


@router.post("/in-place", status_code=201, responses={202: {"model": Run}})
def register_run(app: App, response: Response, request: Registration) -> Run:
    """Import a dump that lies on the server, without copying it. It answers as an archive does.

    The path must be inside a folder that was given to `serve --allow-folder`.
    """
    is_usable = request.path.isprintable() and Path(request.path).is_absolute()
    path = Path(request.path).resolve() if is_usable else None
    if not path or not any(
        path.is_relative_to(root.resolve()) for root in app.settings.allow_folder
    ):
        raise HTTPException(
            403, f"{request.path}: it is not inside a folder given to --allow-folder."
        )
    run = app.store.add_in_place(request.name or path.name, path, request.project)
    return _await_import(app, run, response)


def _await_import(app: Services, run: int, response: Response) -> Run:
    app.runner.wake()
    deadline = time.monotonic() + IMPORT_WAIT_SECONDS
    while (state := _current(app, run)).status in jobs.ACTIVE and time.monotonic() < deadline:
        app.runner.pause(_POLL_SECONDS)
    if state.status is jobs.JobStatus.FAILED:
        app.store.delete_run(run)
        raise ProbeboardError(state.error)
    if state.status in jobs.ACTIVE:
        response.status_code = 202
    return state


def _current(app: Services, run: int) -> Run:
    with app.store.database.reading() as connection:
        return runs.get(connection, run)


@router.get("/{id}")
def get_run(connection: Reader, id: Id, language: Language = "en") -> Run:
    """One run, with the state of its import."""
    return translated(runs.get(connection, id), language)


@router.patch("/{id}")
def change_run(app: App, id: Id, change: RunChange) -> Run:
    """Rename, tag, move or pin a run.

    A run that arrives in a project is compared with the golden run pinned there.
    """
    with app.store.database.writing(alone=True) as connection:
        run = runs.get(connection, id)
        if change.was:
            _require_unchanged(run, change.was)
        if change.name is not None:
            runs.rename(connection, id, change.name)
        if change.tags is not None:
            runs.set_tags(connection, id, change.tags)
        if change.project is not None:
            projects.move(connection, id, change.project)
        if change.pinned is not None:
            projects.pin(connection, id, pinned=change.pinned)
    app.runner.wake()
    return _current(app, id)


def _require_unchanged(run: Run, was: RunFields) -> None:
    for field, seen in was.model_dump(exclude_none=True).items():
        now = getattr(run, field)
        if now != (sorted(set(seen)) if field == "tags" else seen):
            shown = json.dumps(now, ensure_ascii=False)
            raise ConflictError(f"Someone has meanwhile set its {field} to {shown}.")


@router.delete("/{id}", status_code=204)
def delete_run(app: App, id: Id) -> None:
    """Delete a run, its uploaded files and every analysis of it."""
    app.store.delete_run(id)


@router.get("/{id}/dependents")
def get_dependents(connection: Reader, id: Id) -> runs.Dependents:
    """What deleting it would delete too."""
    return runs.dependents(connection, id)


@router.post("/{id}/checks", status_code=202)
def check_run(app: App, id: Id) -> Run:
    """Queue those that it lacks of the analyses which a new run gets by itself."""
    with app.store.database.writing(alone=True) as connection:
        automatic.compare_with_pinned(connection, id)
        automatic.check(connection, id)
    app.runner.wake()
    return _current(app, id)


@router.post("/{id}/cancel")
def cancel_import(app: App, connection: Reader, id: Id) -> Run:
    """Stop an import, and drop what it had stored. That of a growing run is refused."""
    cancel(app, runs.job_of(connection, id))
    return _current(app, id)


def cancel(app: Services, job: int) -> None:
    if not app.store.end_job(job, jobs.JobStatus.CANCELLED):
        raise ConflictError("It has already ended.")


@router.get("/{id}/snapshots")
def list_snapshots(connection: Reader, id: Id, window: Paged) -> Page[SnapshotView]:
    """The steps and ranks that a run holds."""
    runs.get(connection, id)
    return sheets.snapshot_page(connection, id, window)


@router.get("/{id}/slots")
def list_slots(
    connection: Reader, id: Id, at: At, window: Paged, nonfinite: bool = False
) -> Page[slots.SlotView]:
    """The values of one step and rank, with their statistics."""
    snapshot = Book.of_run(id).open(connection, at).record
    return slots.slot_page(connection, snapshot, window, nonfinite=nonfinite)
