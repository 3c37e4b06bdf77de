"""Access tokens, and the browser sessions that are opened with them."""

import hashlib
import secrets
import time
from dataclasses import dataclass
from datetime import datetime, timezone
from enum import Enum
from typing import Any

from sqlalchemy import Connection, Select, delete, insert, select

from probeboard.store.errors import ConflictError, NotFoundError
from probeboard.store.schema import sessions, tokens

SESSION_SECONDS = 30 * 86400


class Scope(str, Enum):
    """Each includes those before it."""

    READ = "read"
    WRITE = "write"
    ADMIN = "admin"

    def covers(self, needed: "Scope") -> bool:
        return list(Scope).index(self) >= list(Scope).index(needed)


@dataclass(frozen=True)
class Token:
    id: int
    name: str
    scope: Scope
    created_at: datetime


def create(connection: Connection, name: str, scope: Scope) -> str:
    """Returns the secret, which cannot be had again."""
    if _first(connection, select(tokens).filter_by(name=name)):
        raise ConflictError(f"There is already a token named {name}.")
    secret = f"pb_{secrets.token_urlsafe(32)}"
    fields = {"name": name, "scope": scope.value, "created_at": time.time()}
    connection.execute(insert(tokens).values(**fields, digest=_digest(secret)))
    return secret


def revoke(connection: Connection, name: str) -> None:
    """Its sessions end with it."""
    if not connection.execute(delete(tokens).filter_by(name=name)).rowcount:
        raise NotFoundError(f"There is no token named {name}.")


def every(connection: Connection) -> list[Token]:
    return [_view(row) for row in connection.execute(select(tokens).order_by(tokens.c.id))]


def of_secret(connection: Connection, secret: str) -> Token | None:
    return _first(connection, select(tokens).filter_by(digest=_digest(secret)))


def of_session(connection: Connection, secret: str) -> Token | None:
    is_open = (sessions.c.digest == _digest(secret)) & (sessions.c.expires_at > time.time())
    return _first(connection, select(tokens).join(sessions).where(is_open))


def open_session(connection: Connection, token: Token) -> str:
    """A cookie holds this secret instead of the token, so that signing out can end it."""
    connection.execute(delete(sessions).where(sessions.c.expires_at < time.time()))
    secret = secrets.token_urlsafe(32)
    fields = {"token_id": token.id, "expires_at": time.time() + SESSION_SECONDS}
    connection.execute(insert(sessions).values(**fields, digest=_digest(secret)))
    return secret


def close_session(connection: Connection, secret: str) -> None:
    connection.execute(delete(sessions).filter_by(digest=_digest(secret)))


def _digest(secret: str) -> str:
    """A secret of 256 random bits cannot be guessed, so it needs no salt and no slow hash."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _first(connection: Connection, query: Select[Any]) -> Token | None:
    row = connection.execute(query).first()
    return None if row is None else _view(row)


def _view(row: Any) -> Token:
    created_at = datetime.fromtimestamp(row.created_at, timezone.utc)
    return Token(row.id, row.name, Scope(row.scope), created_at)
