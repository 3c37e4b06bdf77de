"""The routes that people open. A page is a frame around a script in `static/js/pages`."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any, NamedTuple

from fastapi import APIRouter, BackgroundTasks, Request, Response
from fastapi.responses import HTMLResponse

from probeboard.analysis.reasons import Language
from probeboard.analysis.registry import RUN_ANALYSES
from probeboard.analysis.results import Suspect
from probeboard.api import problems
from probeboard.api.access import is_opening_a_page
from probeboard.api.dependencies import App, Id, Name, Reader, Services
from probeboard.store import analyses, runs
from probeboard.store.errors import NotFoundError
from probeboard.store.sheets import Book, Position
from probeboard.store.tokens import Scope
from probeboard.web import assets
from probeboard.web.plotly_bundle import STYLE_HASH, map_style_ids
from probeboard.web.rendering import messages, render, translate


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

router = APIRouter(include_in_schema=False)


@router.get("/")
def runs_page(request: Request) -> HTMLResponse:
    return _page(request, "runs", translate(_language(request), "Runs"))


@router.get("/sign-in")
def sign_in_page(request: Request) -> HTMLResponse:
    return _page(request, "sign-in", translate(_language(request), "Sign in"))


@router.get("/runs/{id}")
def run_page(
    request: Request, app: App, connection: Reader, id: Id, afterwards: BackgroundTasks
) -> HTMLResponse:
    name = runs.get(connection, id).name
    afterwards.add_task(_read_ahead, app, Book.of_run(id), _opening_place(request))
    return _page(request, "run", name, path=f"/runs/{id}")


@router.get("/comparisons/{id}")
def comparison_page(
    request: Request, app: App, connection: Reader, id: Id, afterwards: BackgroundTasks
) -> HTMLResponse:
    comparison = analyses.get(connection, analyses.COMPARISON, id)
    if comparison.result:
        at = _opening_place(request, *comparison.result.suspects[:1])
        afterwards.add_task(_read_ahead, app, Book.of_comparison(id), at)
    title = f"{comparison.target_name} ↔ {comparison.golden_name}"
    return _page(request, "comparison", title, path=f"/comparisons/{id}")


@router.get("/history")
def history_page(request: Request, project: Name = runs.DEFAULT_PROJECT) -> HTMLResponse:
    title = translate(_language(request), "History")
    return _page(request, "history", f"{title} · {project}")


@router.get("/docs")
def api_page(request: Request) -> HTMLResponse:
    by_tag: dict[str, list[dict[str, Any]]] = defaultdict(list)
    document = request.app.openapi()
    for path, methods in document["paths"].items():
        for method, operation in methods.items():
            takes = _takes(operation, document["components"]["schemas"])
            described = {**operation, "path": path, "method": method, "takes": takes}
            by_tag[operation["tags"][0]].append(described)
    return _page(request, "api", "REST API", "api.html", by_tag=by_tag)


def _takes(operation: dict[str, Any], schemas: dict[str, Any]) -> dict[str, list[str]]:
    """The names in an operation's query, and in its body."""
    query = [one["name"] for one in operation.get("parameters", []) if one["in"] == "query"]
    takes = {"query": query}
    for media_type, body in operation.get("requestBody", {}).get("content", {}).items():
        schema = body.get("schema", {})
        schema = schemas.get(schema.get("$ref", "").rpartition("/")[2], schema)
        takes["JSON" if "json" in media_type else "form"] = list(schema.get("properties", ()))
    return takes


def _add_analysis_page(kind: str) -> None:
    collection = RUN_ANALYSES[kind].collection

    @router.get(f"/{collection}/{{id}}", name=f"{kind}_page")
    def analysis_page(request: Request, connection: Reader, id: Id) -> HTMLResponse:
        name = analyses.get(connection, kind, id).run_name
        title = f"{translate(_language(request), ANALYSIS_PAGES[kind].title)} · {name}"
        return _page(request, kind, title, path=f"/{collection}/{id}")


for _kind in RUN_ANALYSES:
    _add_analysis_page(_kind)


def missing_page(request: Request, error: Exception) -> Response:
    """A person who asks for what is not there gets a page, and a program a problem document."""
    if not is_opening_a_page(request):
        return problems.respond(request, error)
    title = translate(_language(request), "Not found")
    cause = str(error) if isinstance(error, NotFoundError) else None
    return _page(request, "missing", title, "missing.html", status=404, cause=cause)


def _opening_place(request: Request, suspect: Suspect | None = None) -> Position:
    step, rank = (request.query_params.get(name, "")[:9] for name in ("step", "rank"))
    if step.isdecimal() and rank.isdecimal():
        return Position(int(step), int(rank))
    if suspect:
        return Position(suspect.step, None if suspect.joined_call else suspect.rank)
    return Position()


def _read_ahead(app: Services, book: Book, at: Position) -> None:
    """A large sheet takes about as long to unpack as the browser takes to start its script."""
    with suppress(NotFoundError), app.store.database.reading() as connection:
        book.open(connection, at).read_ahead()


def _page(
    request: Request,
    page: str,
    title: str,
    template: str = "base.html",
    status: int = 200,
    path: str | None = None,  # of the page's subject, below /api/v1
    **values: Any,
) -> HTMLResponse:
    language, root = _language(request), request.scope.get("root_path", "")
    kinds = {
        kind: {
            "collection": RUN_ANALYSES[kind].collection,
            **{part: translate(language, text) for part, text in texts._asdict().items()},
        }
        for kind, texts in ANALYSIS_PAGES.items()
    }
    context = {
        "root": root,
        "language": language,
        "messages": messages(language),
        "analyses": kinds,
        "signedIn": hasattr(request.state, "token"),
        "scope": request.state.token.scope if hasattr(request.state, "token") else Scope.ADMIN,
        "kind": page,
        "path": path,
        "plotly": root + assets.address("plotly.min.js"),
    }
    theme = request.cookies.get("probeboard-theme")
    frame = {
        "page": page,
        "title": title,
        "root": root,
        "asset": lambda name: root + assets.address(name),
        "scripts": [root + address for address in assets.scripts(page)],
        "imported": [root + address for address in assets.imported(page)],
        "theme": theme if theme in ("light", "dark") else None,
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
