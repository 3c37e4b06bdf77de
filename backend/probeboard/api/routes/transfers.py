import logging
import tarfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from urllib.parse import quote

from fastapi.responses import StreamingResponse
from pydantic import BaseModel
from starlette.types import Send

from probeboard.api.dependencies import App, Id
from probeboard.api.routing import api_router
from probeboard.client.files import means_folder, root_above
from probeboard.core.dump_files import list_dump
from probeboard.core.errors import InputError
from probeboard.core.folder_names import step_of
from probeboard.core.packs import read_span
from probeboard.readers.masked_copies import write_masked_copy
from probeboard.store import jobs, runs
from probeboard.store.errors import ConflictError, GoneError, NotFoundError

router = api_router("/runs", "runs")

_TAR = "application/x-tar"
_COPY_IN_MEMORY_BYTES = 64 << 20
_log = logging.getLogger(__name__)


class Liveness(BaseModel):
    live: bool


@router.put("/{id}/live", status_code=204)
def set_live(app: App, id: Id, request: Liveness) -> None:
    """Say that a growing run has a collector, which holds for 100 seconds, or that it has none."""
    try:
        with app.store.database.writing() as connection:
            job = runs.job_of(connection, id)
            if request.live:
                jobs.set_live(connection, job, True)
            elif jobs.is_growing(connection, job):
                jobs.grow(connection, job, live=False, has_grown=False)  # a last round ends it
    except NotFoundError:
        raise GoneError(f"Run {id} was deleted on the server.") from None


@router.get(
    "/{id}/export.tar", response_class=StreamingResponse, responses={200: {"content": {_TAR: {}}}}
)
def export_run(app: App, id: Id, step: int | None = None) -> StreamingResponse:
    """The files of the run's dump, masked, as an archive that any Probeboard imports.

    With `step`, the folders of all other steps are left out.
    """
    with app.store.database.reading() as connection:
        name, origin = runs.get(connection, id).name, runs.origin(connection, id)
    try:
        path = origin.path or app.store.files.dump_path(id, origin.label, app.store.intake.room)
        with app.store.files.lock_run(id):
            members = _members(path, is_in_place=origin.path is not None)
    except (FileNotFoundError, InputError):  # it is being deleted
        members = {}
    if not members:
        raise ConflictError(f"The files of run {id} are missing or unreadable.")
    if step is not None:
        members = {
            file: member
            for file, member in members.items()
            if {step_of(folder) for folder in member.name.split("/")} <= {None, step}
        }
    disposition = f"attachment; filename*=utf-8''{quote(name, safe='')}.tar"
    return _Export(
        _tar(members, app.store.files.root), 200, {"Content-Disposition": disposition}, _TAR
    )


class _Export(StreamingResponse):
    async def stream_response(self, send: Send) -> None:
        """Once the status is sent, only an unfinished response can tell the client of a failure."""
        try:
            await super().stream_response(send)
        except OSError as error:
            _log.warning("An export is cut off, as its run was deleted or changed: %s", error)


def _members(path: Path, *, is_in_place: bool) -> dict[Path, tarfile.TarInfo]:
    """Sizes are taken now, so a run that grows meanwhile is exported as it was."""
    folder = root = path if path.is_dir() else path.parent
    empty: set[Path] = set()
    if means_folder(path):
        listing = list_dump(folder, confined=True)
        names = listing.files and listing.files + listing.empty_folders
        empty = {folder / name for name in listing.empty_folders}
        root = root_above(folder) if is_in_place else folder
    else:
        names = [path.name] if path.resolve().parent == folder.resolve() else []
    members = {}
    for file in (folder / name for name in names):
        member = members[file] = tarfile.TarInfo(file.relative_to(root).as_posix())
        if file in empty:
            member.type, member.mode = tarfile.DIRTYPE, 0o755
        else:
            member.size, member.mtime = file.stat().st_size, int(file.stat().st_mtime)
    return members


def _tar(members: dict[Path, tarfile.TarInfo], spool: Path) -> Iterator[bytes]:
    """`tarfile` writes to a file, where a response has to be handed its chunks."""
    for path, member in members.items():
        with SpooledTemporaryFile(_COPY_IN_MEMORY_BYTES, dir=str(spool)) as copy:
            chunks: Iterable[bytes] = read_span(path, 0, member.size) if member.size else ()
            if member.size and write_masked_copy(path, copy):
                member.size, chunks = copy.tell(), iter(partial(copy.read, 1 << 20), b"")
                copy.seek(0)
            yield member.tobuf()
            sent = 0
            for chunk in chunks:
                sent += len(chunk)
                yield chunk
        if sent != member.size:
            raise OSError(f"{member.name} has shrunk")
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
