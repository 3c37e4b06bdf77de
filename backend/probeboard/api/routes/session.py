from dataclasses import dataclass

from fastapi import Request, Response
from pydantic import BaseModel

from probeboard.api.access import COOKIE, token_of, unauthorised
from probeboard.api.dependencies import App
from probeboard.api.routing import api_router
from probeboard.store import tokens
from probeboard.store.tokens import Scope

router = api_router("/session", "server")


class SignIn(BaseModel):
    token: str


@dataclass(frozen=True)
class Session:
    required: bool  # whether this server asks for tokens
    name: str | None
    scope: Scope


@router.get("")
def get_session(app: App, request: Request) -> Session:
    """Whose token the request carries, and what it may do."""
    if not app.settings.needs_tokens:
        return Session(False, None, Scope.ADMIN)
    token = token_of(request, app.store.database)
    if token is None:
        raise unauthorised()
    return Session(True, token.name, token.scope)


@router.post("")
def sign_in(app: App, request: Request, response: Response, given: SignIn) -> Session:
    """Trade a token for a cookie."""
    with app.store.database.reading() as connection:
        token = tokens.of_secret(connection, given.token.strip())
    if token is None:
        raise unauthorised()
    with app.store.database.writing() as connection:
        secret = tokens.open_session(connection, token)
    # Behind a proxy, only the browser knows that it speaks HTTPS.
    is_encrypted = request.headers.get("origin", request.url.scheme).startswith("https")
    response.set_cookie(
        COOKIE,
        secret,
        max_age=tokens.SESSION_SECONDS,
        path=app.settings.root_path or "/",
        secure=is_encrypted,
        httponly=True,
        samesite="lax",
    )
    return Session(app.settings.needs_tokens, token.name, token.scope)


@router.delete("", status_code=204)
def sign_out(app: App, request: Request, response: Response) -> None:
    """End the cookie's session."""
    if secret := request.cookies.get(COOKIE):
        with app.store.database.writing() as connection:
            tokens.close_session(connection, secret)
    response.delete_cookie(COOKIE, app.settings.root_path or "/")
