"""Receives the form of `POST /runs` straight into the data folder.

FastAPI would spool its file through the system's temporary folder, which no quota covers.
"""

import os
from pathlib import Path, PurePosixPath
from typing import Any

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from python_multipart import create_form_parser
from python_multipart.exceptions import FormParserError
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from probeboard.api.dependencies import Name
from probeboard.core.errors import ProbeboardError
from probeboard.readers import name_to_keep
from probeboard.readers.text import printable

_LIMITS = {"MAX_FIELDS": 100, "MAX_FIELD_SIZE": 1 << 16, "MAX_MEMORY_FILE_SIZE": 0}
_BINARY = {"type": "string", "format": "binary"}


class ArchiveForm(BaseModel):
    archive: str  # the name of the file
    name: Name | None = None
    project: Name | None = None


def _described() -> dict[str, Any]:
    schema = ArchiveForm.model_json_schema()
    schema["properties"]["archive"] = _BINARY
    content = {"multipart/form-data": {"schema": schema}}
    return {"requestBody": {"required": True, "content": content}}


ARCHIVE_BODY = _described()


async def receive_archive(request: Request, folder: Path) -> ArchiveForm:
    """Leaves the archive as the only file of an empty folder."""
    fields: dict[str, str] = {}
    files: list[Any] = []

    def on_field(field: Any) -> None:
        if field.value and field.field_name in (b"name", b"project"):
            fields[field.field_name.decode()] = field.value.decode(errors="replace")

    headers: Any = {"Content-Type": request.headers.get("content-type", "multipart/form-data")}
    config = {**_LIMITS, "UPLOAD_DIR": os.fsencode(folder), "UPLOAD_DELETE_TMP": False}
    try:
        parser = create_form_parser(headers, on_field, files.append, config)
        async for chunk in request.stream():
            await run_in_threadpool(parser.write, chunk)
        parser.finalize()
    except (FormParserError, ClientDisconnect) as error:
        raise ProbeboardError(f"The form cannot be read: {error!s}") from None
    kept = None
    for file in files:
        if file.in_memory:  # it is empty
            file.flush_to_disk()
        file.close()
        if file.field_name == b"archive":
            path = (file.file_name or b"").decode(errors="replace").replace("\\", "/")
            fields["archive"] = printable(PurePosixPath(path).name)[:200]
            kept = folder / name_to_keep(fields["archive"])
            (folder / os.fsdecode(file.actual_file_name)).replace(kept)
    for other in set(folder.iterdir()) - {kept}:
        other.unlink()
    try:
        return ArchiveForm.model_validate(fields)
    except ValidationError as error:
        faults = [{**one, "loc": ("body", *one["loc"])} for one in error.errors()]
        raise RequestValidationError(faults) from None
