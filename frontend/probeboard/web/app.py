"""Adds the pages and their assets to the API."""

from typing import Annotated

from fastapi import FastAPI, Header, Request, Response
from starlette.middleware.gzip import GZipMiddleware
from starlette.routing import Route

from probeboard.api.app import create_api
from probeboard.api.routing import add_routes
from probeboard.api.settings import Settings
from probeboard.jobs.workers import Workers
from probeboard.store import Store
from probeboard.store.errors import NotFoundError
from probeboard.web import assets, pages, report_route


def create_app(settings: Settings, store: Store, workers: Workers | None = None) -> FastAPI:
    app = create_api(settings, store, workers)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_api_route("/static/{name}", get_asset, include_in_schema=False)
    app.router.routes.insert(0, Route("/static/js/{version}/{name:path}", get_module))
    add_routes(app, report_route.router, pages.router)
    for absence in (404, NotFoundError):
        app.add_exception_handler(absence, pages.missing_page)
    return app


def get_asset(name: str, v: str = "", accept_encoding: Annotated[str, Header()] = "") -> Response:
    try:
        asset = assets.asset(name)
    except KeyError:
        raise NotFoundError(f"There is no file {name}.") from None
    return _respond(asset, v == asset.version, accept_encoding)


async def get_module(request: Request) -> Response:
    """A page needs dozens, so this is the first route, takes no thread and validates nothing."""
    version, name = request.path_params["version"], request.path_params["name"]
    if name not in assets.modules():
        raise NotFoundError(f"There is no file {name}.")
    is_current = version == assets.modules_version()
    return _respond(assets.modules()[name], is_current, request.headers.get("accept-encoding", ""))


def _respond(asset: assets.Asset, is_current: bool, accept_encoding: str) -> Response:
    keeping = "max-age=31536000, immutable" if is_current else "no-cache"
    headers = {"Cache-Control": keeping, "Vary": "Accept-Encoding"}
    if "gzip" not in accept_encoding:
        return Response(asset.content, 200, headers, asset.media_type)
    return Response(asset.compressed, 200, headers | {"Content-Encoding": "gzip"}, asset.media_type)
