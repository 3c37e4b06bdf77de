"""Routers that are complete as they are defined.

FastAPI's `include_router` builds each route a second time, a fifth of the server's start-up.
"""

from typing import Any, get_type_hints

from fastapi import APIRouter, FastAPI
from pydantic import BaseModel, create_model

from probeboard.api.problems import DOCUMENTED


def api_router(prefix: str, tag: str, *, root: str = "/api/v1") -> APIRouter:
    return APIRouter(
        prefix=root + prefix,
        tags=[tag],
        responses=DOCUMENTED,
        generate_unique_id_function=lambda route: route.name,
    )


def add_routes(app: FastAPI, *routers: APIRouter) -> None:
    for router in routers:
        app.router.routes += router.routes


def response_model(name: str, view: type, **types: object) -> type[BaseModel]:
    """For a large dataclass that several routes give, each of which would build its schema anew."""
    fields: dict[str, Any] = {
        key: (one, ...) for key, one in (get_type_hints(view) | types).items()
    }
    return create_model(name, **fields)
