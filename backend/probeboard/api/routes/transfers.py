import tarfile
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from fastapi.responses import StreamingResponse
from pydantic import BaseModel

from probeboard.api.dependencies import App, Id
from probeboard.api.routing import api_router
from probeboard.client.files import means_folder, root_above
from probeboard.core.paths import files_below
from probeboard.store import jobs, runs
from probeboard.store.errors import ConflictError, GoneError, NotFoundError

router = api_router("/runs", "runs")

_TAR = "application/x-tar"
_CHUNK_BYTES = 1 << 20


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
                jobs.grow(connection, job, live=False)  # a last round, which ends the run
    except NotFoundError:
        raise GoneError(f"Run {id} was deleted on the server.") from None


@router.get(
    "/{id}/export.tar", response_class=StreamingResponse, responses={200: {"content": {_TAR: {}}}}
)
def export_run(app: App, id: Id) -> StreamingResponse:
    """The run's files, as an archive that any Probeboard imports."""
    with app.store.database.reading() as connection:
        name, origin = runs.get(connection, id).name, runs.origin(connection, id)
    path = origin.path or app.store.files.dump_path(id, origin.label)
    with app.store.files.lock_run(id):
        members = _members(path, is_in_place=origin.path is not None)
    if not members:
        raise ConflictError(f"The files of run {id} are missing.")
    disposition = f"attachment; filename*=utf-8''{quote(name, safe='')}.tar"
    return StreamingResponse(_tar(members), 200, {"Content-Disposition": disposition}, _TAR)


def _members(path: Path, *, is_in_place: bool) -> dict[Path, tarfile.TarInfo]:
    """Sizes are taken now, so a run that grows meanwhile is exported as it was."""
    folder = path if path.is_dir() else path.parent
    lone = [path] if path.resolve().parent == folder.resolve() else []
    files = files_below(folder, confined=True) if means_folder(path) else lone
    root = root_above(folder) if is_in_place and means_folder(path) else folder
    members = {}
    for file in filter(Path.is_file, files):
        member = members[file] = tarfile.TarInfo(file.relative_to(root).as_posix())
        member.size, member.mtime = file.stat().st_size, int(file.stat().st_mtime)
    return members


def _tar(members: dict[Path, tarfile.TarInfo]) -> Iterator[bytes]:
    """`tarfile` writes to a file, where a response has to be handed its chunks."""
    for path, member in members.items():
        yield member.tobuf()
        with path.open("rb") as file:
            for offset in range(0, member.size, _CHUNK_BYTES):
                yield file.read(min(_CHUNK_BYTES, member.size - offset))
        yield bytes(-member.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)
