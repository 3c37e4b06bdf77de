"""Adds the pages and their assets to the API."""

from importlib.util import find_spec
from pathlib import Path

from fastapi import FastAPI
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.middleware.gzip import GZipMiddleware

from probeboard.api.app import create_api
from probeboard.api.settings import Settings
from probeboard.store import Store
from probeboard.web import pages


def create_app(settings: Settings, store: Store) -> FastAPI:
    app = create_api(settings, store)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.include_router(pages.router, include_in_schema=False)
    app.add_api_route("/static/vendor/plotly.min.js", _plotly, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
    return app


def _plotly() -> FileResponse:
    """The plotly package's own bundle, found without the second that importing it takes."""
    package = find_spec("plotly")
    assert package and package.origin
    bundle = Path(package.origin).parent / "package_data" / "plotly.min.js"
    return FileResponse(bundle, headers={"Cache-Control": "max-age=86400"})
