import zlib
from typing import Annotated, Literal

from fastapi import Header, Path, Request
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from probeboard.api.dependencies import App, IdField, Name, Services
from probeboard.api.routing import api_router
from probeboard.core import packs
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
def commit_upload(app: App, id: UploadId, live: bool = False) -> Run:
    """Queue the import of a finished upload. `live` says that more will follow under its key."""
    run = app.store.intake.commit(id, live=live)
    app.runner.wake()
    with app.store.database.reading() as connection:
        return runs.get(connection, run)
