"""Refuses a request body that is too large, or over the quota, before it has been read whole."""

import uuid

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from probeboard.api import problems
from probeboard.core.packs import MAX_PACK_BYTES
from probeboard.store.intake import Intake

MAX_JSON_BYTES = 1 << 20
MAX_MANIFEST_BYTES = 512 << 20

_RENEWAL_BYTES = 1 << 20


class Reservation:
    """Quota for an archive that arrives in one request. It is renewed, so as not to look idle."""

    def __init__(self, intake: Intake) -> None:
        self._intake, self._id = intake, uuid.uuid4().hex
        self._renew_at = 0

    async def cover(self, received: int, declared: int) -> None:
        if received >= self._renew_at or not declared:
            self._renew_at = received + _RENEWAL_BYTES
            await run_in_threadpool(self._intake.reserve, self._id, max(received, declared))

    def release(self) -> None:
        self._intake.uploads.remove(self._id)


class BodyLimits:
    def __init__(self, app: ASGIApp, max_upload_bytes: int, intake: Intake) -> None:
        self._app, self._intake = app, intake
        self._limits = {
            "runs": max_upload_bytes,
            "uploads": MAX_MANIFEST_BYTES,
            "selection": MAX_MANIFEST_BYTES,
            "packs": MAX_PACK_BYTES,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        route = scope["path"].rpartition("/")[2]
        limit = self._limits.get(route, MAX_JSON_BYTES)
        refusal = HTTPException(413, f"The request is larger than the limit of {limit:,} bytes.")
        length = Headers(scope=scope).get("content-length", "")
        declared = int(length) if length.isdecimal() else 0
        if declared > limit:
            await problems.respond(Request(scope), refusal)(scope, receive, send)
            return
        is_archive = (scope["method"], route) == ("POST", "runs")
        reservation = Request(scope).state.reservation = (
            Reservation(self._intake) if is_archive else None
        )
        received = 0

        async def counted() -> Message:
            nonlocal received
            if reservation and declared and not received:  # before the client is told to continue
                await reservation.cover(0, declared)
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise refusal
            if reservation:
                await reservation.cover(received, declared)
            return message

        try:
            await self._app(scope, counted, send)
        finally:
            if reservation:
                reservation.release()
