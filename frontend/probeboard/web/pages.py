"""The routes that people open."""

from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.templating import Jinja2Templates

from probeboard.api.dependencies import Id, Reader
from probeboard.reports.terminal import HEADLINES
from probeboard.store import analyses
from probeboard.store.errors import NotFoundError

router = APIRouter()

_TEMPLATES = Jinja2Templates(Path(__file__).parent / "templates")
_HEADLINES = {verdict.value: sentence for verdict, sentence in HEADLINES.items()}
_POLICY = "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'"


@router.get("/")
def runs_page(request: Request) -> Response:
    return _render(request, "runs.html")


@router.get("/comparisons/{id}")
def comparison_page(request: Request, connection: Reader, id: Id) -> Response:
    return _page_of(request, "comparison.html", lambda: analyses.get_comparison(connection, id))


@router.get("/overflow-analyses/{id}")
def overflow_page(request: Request, connection: Reader, id: Id) -> Response:
    return _page_of(request, "overflow.html", lambda: analyses.get_overflow(connection, id))


@router.get("/docs")
def api_page(request: Request) -> Response:
    by_tag: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for path, methods in request.app.openapi()["paths"].items():
        for method, operation in methods.items():
            by_tag[operation["tags"][0]].append({**operation, "path": path, "method": method})
    return _render(request, "api.html", by_tag=by_tag)


def _page_of(request: Request, template: str, find: Callable[[], object]) -> Response:
    try:
        return _render(request, template, subject=find())
    except NotFoundError as error:
        return _render(request, "missing.html", 404, message=str(error))


def _render(request: Request, template: str, status: int = 200, **context: object) -> Response:
    context |= {"root": request.scope.get("root_path", ""), "headlines": _HEADLINES}
    headers = {"Content-Security-Policy": _POLICY, "X-Content-Type-Options": "nosniff"}
    return _TEMPLATES.TemplateResponse(request, template, context, status, headers)
