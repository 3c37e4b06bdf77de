"""The routes that people open. A page is a frame around a script in `static/js/pages`."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from probeboard.analysis.reasons import Language
from probeboard.analysis.run_analyses import RUN_ANALYSES
from probeboard.api.dependencies import Id, Reader
from probeboard.store import analyses, runs
from probeboard.store.errors import NotFoundError
from probeboard.web.plotly_bundle import STYLE_HASH, map_style_ids
from probeboard.web.rendering import STATIC, messages, render, translate


class AnalysisPage(NamedTuple):
    """In English. Its script, and any style sheet of its own, are named after its kind."""

    title: str
    action: str  # of the button that starts it


ANALYSIS_PAGES = {
    "overflow": AnalysisPage("NaN and Inf", "Find NaN and Inf"),
    "ranks": AnalysisPage("Rank check", "Check the ranks"),
    "health": AnalysisPage("Health", "Check health"),
    "opcheck": AnalysisPage("Operator check", "Judge the operators"),
}

_STYLESHEETS = ("tokens.css", "base.css", "controls.css", "explorer.css")
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' '{STYLE_HASH}'; "
        "img-src 'self' data: blob:; connect-src 'self'; "
        "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Vary": "Accept-Language, Cookie",
}

router = APIRouter()


@router.get("/")
def runs_page(request: Request) -> HTMLResponse:
    return _page(request, translate(_language(request), "Runs"), script="runs")


@router.get("/sign-in")
def sign_in_page(request: Request) -> HTMLResponse:
    return _page(request, translate(_language(request), "Sign in"), script="sign-in")


@router.get("/runs/{id}")
def run_page(request: Request, connection: Reader, id: Id) -> HTMLResponse:
    return _page_of(request, "run", f"/runs/{id}", lambda: runs.get(connection, id).name)


@router.get("/comparisons/{id}")
def comparison_page(request: Request, connection: Reader, id: Id) -> HTMLResponse:
    def title() -> str:
        comparison = analyses.get(connection, analyses.COMPARISON, id)
        return f"{comparison.target_name} ↔ {comparison.golden_name}"

    return _page_of(request, "comparison", f"/comparisons/{id}", title)


@router.get("/docs")
def api_page(request: Request) -> HTMLResponse:
    by_tag: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for path, methods in request.app.openapi()["paths"].items():
        for method, operation in methods.items():
            by_tag[operation["tags"][0]].append({**operation, "path": path, "method": method})
    return _page(request, "API", "api.html", by_tag=by_tag)


def _add_analysis_page(kind: str) -> None:
    collection = RUN_ANALYSES[kind].collection

    @router.get(f"/{collection}/{{id}}", name=f"{kind}_page")
    def analysis_page(request: Request, connection: Reader, id: Id) -> HTMLResponse:
        path = f"/{collection}/{id}"
        return _page_of(request, kind, path, lambda: analyses.get(connection, kind, id).run_name)


for _kind in RUN_ANALYSES:
    _add_analysis_page(_kind)


def _page_of(request: Request, script: str, path: str, title: Callable[[], str]) -> HTMLResponse:
    try:
        return _page(request, title(), script=script, path=path)
    except NotFoundError as error:
        heading = translate(_language(request), "Not found")
        return _page(request, heading, "missing.html", status=404, message=str(error))


def _page(
    request: Request, title: str, template: str = "base.html", status: int = 200, **values: Any
) -> HTMLResponse:
    language, root = _language(request), request.scope.get("root_path", "")
    kinds = {
        kind: {
            "collection": RUN_ANALYSES[kind].collection,
            **{part: translate(language, text) for part, text in page._asdict().items()},
        }
        for kind, page in ANALYSIS_PAGES.items()
    }
    context = {
        "root": root,
        "language": language,
        "messages": messages(language),
        "analyses": kinds,
        "kind": values.get("script"),
        "path": values.get("path"),  # of the page's subject, below /api/v1
    }
    own_style = f"{values.get('script', template.removesuffix('.html'))}.css"
    has_own_style = own_style not in _STYLESHEETS and (STATIC / "css" / own_style).is_file()
    theme = request.cookies.get("probeboard-theme")
    frame = {
        "title": title,
        "root": root,
        "stylesheets": (*_STYLESHEETS, own_style) if has_own_style else _STYLESHEETS,
        "theme": theme if theme in ("light", "dark") else None,
        "signed_in": hasattr(request.state, "token"),
        "unwanted_styles": map_style_ids(),
        "context": context,
    }
    return HTMLResponse(render(template, language, **frame, **values), status, _HEADERS)


def _language(request: Request) -> Language:
    """The user's choice, or else the first of ours among the browser's languages."""
    wishes = (
        f"{request.cookies.get('probeboard-language')},{request.headers.get('accept-language')}"
    )
    first = re.search(r"(?:^|,)\s*(en|zh)\b", wishes, re.IGNORECASE)
    return "zh" if first and first[1].lower() == "zh" else "en"
