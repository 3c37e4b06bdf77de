"""Every error leaves the server as an RFC 9457 problem document."""

import errno
from http import HTTPStatus
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from probeboard.core.errors import ProbeboardError
from probeboard.readers.text import printable
from probeboard.store.errors import (
    ConflictError,
    GoneError,
    NoRoomError,
    NotFoundError,
    TooLargeError,
    UnavailableError,
)

MEDIA_TYPE = "application/problem+json"

_STATUSES = {
    NotFoundError: 404,
    ConflictError: 409,
    GoneError: 410,
    TooLargeError: 413,
    UnavailableError: 503,
    NoRoomError: 507,
}


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str


DOCUMENTED: dict[int | str, dict[str, Any]] = {
    "4XX": {
        "description": "The request was refused. `detail` says why.",
        "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}},
    }
}


def install(app: FastAPI) -> None:
    for kind in (ProbeboardError, HTTPException, RequestValidationError, OSError, Exception):
        app.add_exception_handler(kind, respond)


def describe(error: Exception) -> Problem:
    status, detail = 500, "The server failed. Its log has the cause."
    if isinstance(error, ProbeboardError):
        status, detail = _STATUSES.get(type(error), 422), str(error)
    elif isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        faults = (f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors()[:10])
        status, detail = 422, "; ".join(faults)
    elif isinstance(error, OSError):
        status = 507 if error.errno in (errno.ENOSPC, errno.EDQUOT) else 500
        detail = f"The server could not use its data folder: {error.strerror}."
    return Problem(title=HTTPStatus(status).phrase, status=status, detail=printable(detail))


def respond(_: Request, error: Exception) -> JSONResponse:
    problem = describe(error)
    headers = error.headers if isinstance(error, HTTPException) else None
    return JSONResponse(problem.model_dump(), problem.status, headers, MEDIA_TYPE)
