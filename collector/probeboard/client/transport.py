"""HTTP, with retries for the requests that can safely be sent twice."""

from __future__ import annotations

import json
import os
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

from probeboard.core.errors import InputError, ProbeboardError

_PASSING_TROUBLE = (502, 503, 504)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_MAX_PAUSE_SECONDS = 8.0


class ServerError(ProbeboardError):
    """The server refused a request, or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Transport:
    def __init__(self, server: str, token: str | None, timeout: float, retries: int) -> None:
        self.server = (server if "://" in server else f"http://{server}").rstrip("/")
        self.server = self.server.removesuffix("/api/v1")
        try:
            address = urlsplit(self.server)
            is_usable = (
                address.scheme in ("http", "https") and address.hostname and address.port != 0
            )
        except ValueError:
            is_usable = False
        if not is_usable:
            raise ServerError(f"{server}: it is not an http or https address")
        self.answered_at = 0.0  # by the monotonic clock
        token = (token or os.environ.get("PROBEBOARD_TOKEN", "")).strip()
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._timeout, self._retries = timeout, retries
        # Clusters often set a proxy for everything, which cannot reach this machine's own ports.
        proxies: dict[str, str] | None = {} if address.hostname in _LOOPBACK else None
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxies))

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, object] | None = None,
        headers: Mapping[str, str] | None = None,
        repeatable: bool | None = None,
        extra_seconds: float = 0.0,
    ) -> Any:
        """Send bytes as they are and anything else as JSON. Return the answer's JSON, if any."""
        given = {name: value for name, value in (query or {}).items() if value is not None}
        url = f"{self.server}/api/v1{path}" + (f"?{urlencode(given, doseq=True)}" if given else "")
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        kind = "application/octet-stream" if isinstance(body, bytes) else "application/json"
        all_headers = {"Content-Type": kind, **self._headers, **(headers or {})}
        request = urllib.request.Request(url, data, all_headers, method=method)
        may_repeat = method in ("GET", "PUT") if repeatable is None else repeatable
        for attempt in range(self._retries if may_repeat else 0):
            try:
                return self._send(request, extra_seconds)
            except ServerError as error:
                if error.status is not None and error.status not in _PASSING_TROUBLE:
                    raise
            time.sleep(min(0.25 * 2**attempt, _MAX_PAUSE_SECONDS))
        return self._send(request, extra_seconds)

    def download(self, path: str, destination: Path) -> None:
        """The file appears only once it is whole."""
        request = urllib.request.Request(f"{self.server}/api/v1{path}", headers=self._headers)
        partial = destination.with_name(f"{destination.name}.partial")
        try:
            with partial.open("wb") as file:
                for chunk in self._chunks(request):
                    file.write(chunk)
            partial.replace(destination)
        except OSError as error:
            raise InputError(destination, f"it cannot be written ({error.strerror})") from None
        finally:
            partial.unlink(missing_ok=True)

    def _chunks(self, request: urllib.request.Request) -> Iterator[bytes]:
        with self._open(request) as response:
            try:
                while chunk := response.read(1 << 20):
                    yield chunk
            except IncompleteRead:
                cause = "the download was cut off. The run may have been deleted meanwhile"
                raise ServerError(f"{self.server}: {cause}") from None

    @contextmanager
    def _open(self, request: urllib.request.Request, extra_seconds: float = 0.0) -> Iterator[Any]:
        try:
            with self._opener.open(request, timeout=self._timeout + extra_seconds) as response:
                yield response
        except urllib.error.HTTPError as error:
            with error:
                raise ServerError(self._detail(error), error.code) from None
        except (OSError, HTTPException) as error:
            cause = getattr(error, "reason", error)
            raise ServerError(f"{self.server}: the server cannot be reached ({cause})") from None
        self.answered_at = time.monotonic()

    def _send(self, request: urllib.request.Request, extra_seconds: float) -> Any:
        with self._open(request, extra_seconds) as response:
            content, status = response.read(), response.status
        try:
            return json.loads(content) if content else None
        except ValueError:
            raise ServerError(
                f"{self.server}: it does not answer as Probeboard does", status
            ) from None

    def _detail(self, error: urllib.error.HTTPError) -> str:
        try:
            return str(json.load(error)["detail"])
        except (OSError, ValueError, LookupError, TypeError):
            return f"{self.server}: the server answered {error.code} {error.reason}"
