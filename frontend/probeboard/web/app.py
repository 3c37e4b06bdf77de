"""Adds the pages and their assets to the API."""

from typing import Annotated, Any

from fastapi import FastAPI, Header, Response
from fastapi.staticfiles import StaticFiles
from starlette.middleware.gzip import GZipMiddleware

from probeboard.api import problems
from probeboard.api.app import create_api
from probeboard.api.settings import Settings
from probeboard.store import Store
from probeboard.web import pages, plotly_bundle, report_route
from probeboard.web.rendering import STATIC


def create_app(settings: Settings, store: Store) -> FastAPI:
    app = create_api(settings, store)
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.include_router(pages.router, include_in_schema=False)
    app.include_router(report_route.router, prefix="/api/v1", responses=problems.DOCUMENTED)
    app.add_api_route("/static/plotly.min.js", _plotly, include_in_schema=False)
    app.mount("/static", _Assets(directory=STATIC))
    return app


def _plotly(accept_encoding: Annotated[str, Header()] = "") -> Response:
    is_gzipped = "gzip" in accept_encoding
    content = plotly_bundle.compressed() if is_gzipped else plotly_bundle.script()
    headers = {"Cache-Control": "max-age=86400", "Vary": "Accept-Encoding"}
    headers |= {"Content-Encoding": "gzip"} if is_gzipped else {}
    return Response(content, headers=headers, media_type="text/javascript")


class _Assets(StaticFiles):
    def file_response(self, *arguments: Any, **keywords: Any) -> Response:
        """Browsers must ask each time, or after an upgrade they would mix old scripts with new."""
        response = super().file_response(*arguments, **keywords)
        response.headers["Cache-Control"] = "no-cache"
        return response
