import zlib
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import Header, Path, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from probeboard.api.dependencies import App, IdField, Name, Services
from probeboard.api.routing import api_router
from probeboard.core import folder_names, packs
from probeboard.core.dump_files import select
from probeboard.core.errors import ProbeboardError
from probeboard.readers import archives
from probeboard.readers.limits import MAX_FILES
from probeboard.store import runs
from probeboard.store.errors import TooLargeError
from probeboard.store.manifests import Manifest, ManifestFile
from probeboard.store.runs import Run
from probeboard.store.uploads import Gap

router = api_router("/uploads", "uploads")

_HEX = "^[0-9a-f]{32}$"
UploadId = Annotated[str, Path(pattern=_HEX)]
_BINARY_BODY = {
    "requestBody": {
        "required": True,
        "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}},
    }
}


class UploadRequest(BaseModel):
    name: Name | None = Field(None, description="The run's name; by default from `label`.")
    label: Name = Field(description="The name of the folder or archive, for messages.")
    files: list[ManifestFile] = Field(min_length=1, max_length=MAX_FILES)
    project: Name | None = None
    key: str | None = Field(None, pattern=_HEX, description="Uploads with one key grow one run.")
    run: IdField | None = Field(None, description="That run, once known, to learn of its deletion.")


class UploadState(BaseModel):
    id: str
    missing: list[Gap]


class Folder(BaseModel):
    name: str
    paths: list[str] = Field(max_length=MAX_FILES, description="Of its files, relative to it.")


class Selection(BaseModel):
    paths: list[str] = Field(description="Those to upload.")
    is_numbered: bool = Field(description="Whether its name must stay before each path.")
    lacks_step: bool = Field(description="Whether it is a rank's, and nothing says of which step.")


@dataclass(frozen=True, kw_only=True)
class UploadedRun(Run):
    duplicate: bool  # it already had these files
    mended: list[str]  # its damaged files, which this upload replaced


@router.post("/selection")
def select_files(folder: Folder) -> Selection:
    """Which of a folder's files belong to its dump. A browser cannot see above the folder."""
    name, paths = folder.name, select(folder.paths)
    outermost = [path for path in paths if "/" not in path]
    is_a_rank = name.startswith(("rank", "proc")) and folder_names.tells_position(name)
    records_its_step = any(path.endswith((".probe", ".csv")) for path in outermost)
    return Selection(
        paths=paths,
        is_numbered=name.isdecimal() or folder_names.tells_position(name),
        lacks_step=is_a_rank and bool(outermost) and not records_its_step,
    )


@router.post("")
def begin_upload(app: App, request: UploadRequest) -> UploadState:
    """Begin or resume an upload. The answer lists what the server still lacks."""
    name = request.name or archives.stem(request.label)
    manifest = Manifest(name, request.label, request.files, request.project, request.key)
    if manifest.size > (limit := app.settings.max_upload_bytes):
        raise TooLargeError(f"{manifest.label}: it is larger than the limit of {limit:,} bytes.")
    upload, missing = app.store.intake.begin(manifest, request.run)
    return UploadState(id=upload, missing=missing)


@router.put("/{id}/packs", status_code=204, openapi_extra=_BINARY_BODY)
async def put_pack(
    app: App,
    id: UploadId,
    request: Request,
    checksum: Annotated[str, Header(alias=packs.CHECKSUM_HEADER)],
    content_encoding: Annotated[Literal["gzip", "identity"], Header()] = "identity",
) -> None:
    """Send pieces of the files. Sending a pack twice does no harm."""
    body = await request.body()
    await run_in_threadpool(_store_pack, app, id, body, checksum, content_encoding == "gzip")


def _store_pack(app: Services, upload: str, pack: bytes, checksum: str, is_gzipped: bool) -> None:
    if is_gzipped:
        try:
            pack = zlib.decompressobj(wbits=31).decompress(pack, packs.MAX_PACK_BYTES + 1)
        except zlib.error as error:
            raise ProbeboardError(f"The pack is not gzip data ({error}).") from None
    if len(pack) > packs.MAX_PACK_BYTES:
        raise TooLargeError(f"The pack is larger than the limit of {packs.MAX_PACK_BYTES:,} bytes.")
    if packs.checksum(pack) != checksum.lower():
        raise ProbeboardError("The pack does not match its checksum. Send it again.")
    app.store.intake.uploads.write_pack(upload, pack)


@router.post("/{id}/commit", status_code=202)
def commit_upload(app: App, id: UploadId, live: bool = False) -> UploadedRun:
    """Queue the import of a finished upload. `live` says that more will follow under its key.

    The files are on disk before it answers.
    """
    receipt = app.store.commit_upload(id, live=live)
    app.runner.wake()
    with app.store.database.reading() as connection:
        run = runs.get(connection, receipt.run)
    return UploadedRun(**vars(run), duplicate=receipt.duplicate, mended=receipt.mended)


@router.post("/{id}/pause", status_code=204)
def pause_upload(app: App, id: UploadId) -> None:
    """Keep what has arrived, but only until another upload needs its share of the quota."""
    app.store.intake.uploads.pause(id)


@router.delete("/{id}", status_code=204)
def cancel_upload(app: App, id: UploadId) -> None:
    """Drop what has arrived, and free its share of the quota."""
    app.store.intake.cancel(id)
