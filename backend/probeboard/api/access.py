"""Decides whether a request may go on. It sees every request, so a new route is closed too."""

import re
from urllib.parse import quote, urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Send
from starlette.types import Scope as Connection

from probeboard.api import problems
from probeboard.api.settings import Settings, is_loopback
from probeboard.store import runs, tokens
from probeboard.store.database import Database
from probeboard.store.errors import UnavailableError
from probeboard.store.tokens import Scope, Token

COOKIE = "probeboard_session"
SIGN_IN_PAGE = "/sign-in"

_READS = ("GET", "HEAD")
_OPEN = re.compile(f"/healthz|{SIGN_IN_PAGE}|/api/v1/session|/static/.*")
_A_RUN = re.compile("/api/v1/(runs|set-aside)/[^/]*/?")
_A_RUN_BY_ID = re.compile("/api/v1/runs/([0-9]{1,9})")


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, database: Database) -> None:
        self._app, self._settings, self._database = app, settings, database
        self._hosts = {_host_of(host) for host in settings.allow_host} - {""}

    async def __call__(self, scope: Connection, receive: Receive, send: Send) -> None:
        refusal = await self._refusal(Request(scope)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send)

    async def _refusal(self, request: Request) -> Response | None:
        root = self._settings.root_path
        path = request.scope["path"].removeprefix(root)
        try:
            self._check_host(request)
            if request.method not in _READS:
                self._check_site(request)
            if self._settings.needs_tokens and not _OPEN.fullmatch(path):
                token = await run_in_threadpool(token_of, request, self._database)
                if token is None and is_opening_a_page(request):
                    query = request.scope["query_string"].decode("latin-1")
                    back = quote(f"{root}{path}?{query}".rstrip("?"))
                    return RedirectResponse(f"{root}{SIGN_IN_PAGE}?next={back}", 303)
                _check_scope(token, await self._scope_for(request.method, path))
                request.state.token = token
        except (HTTPException, UnavailableError) as error:
            return problems.respond(request, error)
        return None

    async def _scope_for(self, method: str, path: str) -> Scope:
        if method != "DELETE" or not _A_RUN.fullmatch(path):
            return Scope.READ if method in _READS else Scope.WRITE
        if (run := _A_RUN_BY_ID.fullmatch(path)) is None:
            return Scope.ADMIN
        is_empty = await run_in_threadpool(self._holds_no_data, int(run[1]))
        return Scope.WRITE if is_empty else Scope.ADMIN

    def _holds_no_data(self, run: int) -> bool:
        with self._database.reading() as connection:
            return runs.holds_no_data(connection, run)

    def _check_host(self, request: Request) -> None:
        """A web page can point a name of its own at this machine, and would then be same-site."""
        host = _host_of(request.headers.get("host", ""))
        takes_any = not self._hosts and not is_loopback(self._settings.host)  # tokens guard it
        if not (takes_any or is_loopback(host) or host in self._hosts):
            raise HTTPException(
                403, f"The host {host!r} is not allowed. `serve --allow-host` names others."
            )

    def _check_site(self, request: Request) -> None:
        """Browsers say where a request comes from. Other clients say nothing, and may write."""
        site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
        if site:
            is_ours = site in ("same-origin", "none")
        elif origin:  # a browser on plain HTTP sends only this
            address, host = origin.partition("://")[2], request.headers.get("host", "")
            is_proxied = _host_of(address) in self._hosts and _host_of(address) != _host_of(host)
            is_ours = address == host or is_proxied
        else:
            is_ours = True
        if not is_ours:
            raise HTTPException(403, "A page of another site may not change anything here.")


def token_of(request: Request, database: Database) -> Token | None:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    with database.reading() as connection:
        if scheme.lower() == "bearer":
            return tokens.of_secret(connection, secret.strip())
        return tokens.of_session(connection, request.cookies.get(COOKIE, ""))


def unauthorised() -> HTTPException:
    return HTTPException(
        401,
        "This server needs a valid token. Its operator makes one with `probeboard token create`, "
        "and clients take it from PROBEBOARD_TOKEN.",
        {"WWW-Authenticate": "Bearer"},
    )


def _check_scope(token: Token | None, needed: Scope) -> None:
    if token is None:
        raise unauthorised()
    if not token.scope.covers(needed):
        raise HTTPException(
            403, f"This needs a token of {needed.value} scope, and yours has {token.scope.value}."
        )


def is_opening_a_page(request: Request) -> bool:
    return request.method == "GET" and "text/html" in request.headers.get("accept", "")


def _host_of(address: str) -> str:
    try:
        return urlsplit(address if "://" in address else f"//{address}").hostname or ""
    except ValueError:
        return ""
