"""What routes are handed, and the parameters that many of them share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, Path, Query, Request
from pydantic import Field, StringConstraints
from sqlalchemy import Connection

from probeboard.api.settings import Settings
from probeboard.jobs.runner import Runner
from probeboard.store import Store
from probeboard.store.paging import Window
from probeboard.store.sheets import Position

MAX_PAGE = 2000

_MAX_INDEX = 2**31 - 1
_PRINTABLE = r"^[^\x00-\x1f]*$"


@dataclass(frozen=True)
class Services:
    settings: Settings
    store: Store
    runner: Runner


# FastAPI gives a plain function to a thread, which costs more than these three do.
async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


App = Annotated[Services, Depends(_services)]


def _reader(app: App) -> Iterator[Connection]:
    with app.store.database.reading() as connection:
        yield connection


Reader = Annotated[Connection, Depends(_reader)]
Id = Annotated[int, Path(ge=0, le=_MAX_INDEX)]
IdField = Annotated[int, Field(ge=0, le=_MAX_INDEX)]
Index = Annotated[int | None, Query(ge=-1, le=_MAX_INDEX)]
Count = Annotated[int, Query(ge=0, le=_MAX_INDEX)]
Text = Annotated[str | None, Query(max_length=5000, pattern=_PRINTABLE)]
Name = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1, max_length=255, pattern=_PRINTABLE)
]


def attachment(name: str) -> dict[str, str]:
    encoded = quote(name, safe="")
    given = f'filename="{name}"' if encoded == name else f"filename*=utf-8''{encoded}"
    return {"Content-Disposition": f"attachment; {given}"}


async def _window(
    limit: Annotated[int, Query(ge=1, le=MAX_PAGE)] = 100, cursor: Text = None
) -> Window:
    return Window(limit, cursor)


async def _position(step: Index = None, rank: Index = None) -> Position:
    return Position(step, rank)


Paged = Annotated[Window, Depends(_window)]
At = Annotated[Position, Depends(_position)]
