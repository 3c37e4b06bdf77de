"""Refuses a request body that is too large, before it has been read whole."""

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from probeboard.api import problems
from probeboard.core.packs import MAX_PACK_BYTES

MAX_JSON_BYTES = 1 << 20
MAX_MANIFEST_BYTES = 512 << 20


class BodyLimits:
    def __init__(self, app: ASGIApp, max_upload_bytes: int) -> None:
        self._app = app
        self._limits = {
            "/runs": max_upload_bytes,
            "/uploads": MAX_MANIFEST_BYTES,
            "/packs": MAX_PACK_BYTES,
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        limit = self._limits.get("/" + scope["path"].rpartition("/")[2], MAX_JSON_BYTES)
        refusal = HTTPException(413, f"The request is larger than the limit of {limit:,} bytes.")
        declared = Headers(scope=scope).get("content-length", "")
        if declared.isdecimal() and int(declared) > limit:
            await problems.respond(Request(scope), refusal)(scope, receive, send)
            return
        received = 0

        async def counted() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise refusal
            return message

        await self._app(scope, counted, send)
