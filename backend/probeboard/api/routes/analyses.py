"""The routes that every kind of analysis has."""

from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from probeboard.analysis import registry
from probeboard.analysis.reasons import Language
from probeboard.analysis.results import Verdict
from probeboard.analysis.views.languages import translated
from probeboard.api.dependencies import App, Id, IdField, Index, Paged, Reader, Services, Text
from probeboard.api.routes.runs import cancel
from probeboard.api.routing import api_router, response_model
from probeboard.store import analyses, briefs
from probeboard.store.analyses import Analysis
from probeboard.store.briefs import AnalysisBrief, AnalysisFilter
from probeboard.store.paging import Page

router = api_router("/analyses", "analyses")


class AnalysisRequest(BaseModel):
    run: IdField


@router.get("")
def list_analyses(
    connection: Reader,
    window: Paged,
    run: Index = None,
    project: Text = None,
    tag: Text = None,
    search: Text = None,
    verdict: Verdict | None = None,
    module: Text = None,
    checks: bool = False,
    language: Language = "en",
) -> Page[AnalysisBrief]:
    """Analyses of every kind, newest first, each with its verdict and first suspect.

    An automatic check that has found nothing is listed only with `checks`.
    """
    wanted = AnalysisFilter(run, project, tag, search, verdict, module, checks)
    return translated(briefs.page(connection, window, wanted), language)


def add_lifecycle(routes: APIRouter, kind: str, model: Any) -> None:
    """List, show, cancel and delete."""

    def listing(connection: Reader, window: Paged, run: Index = None) -> Any:
        """Newest first. `run` keeps those that involve one run."""
        return analyses.page(connection, kind, window, run)

    def show(connection: Reader, id: Id, language: Language = "en") -> Any:
        """Its state, and its result once it is done."""
        return translated(analyses.get(connection, kind, id), language)

    def stop(app: App, connection: Reader, id: Id) -> Any:
        """Stop it, and drop what it had stored."""
        cancel(app, analyses.job_of(connection, kind, id))
        connection.rollback()  # to see the change
        return analyses.get(connection, kind, id)

    def remove(app: App, id: Id) -> None:
        """Delete it. The runs stay."""
        app.store.delete_analysis(kind, id)

    routes.get("", name=f"list_{kind}", response_model=Page[model])(listing)
    routes.get("/{id}", name=f"get_{kind}", response_model=model)(show)
    routes.post("/{id}/cancel", name=f"cancel_{kind}", response_model=model)(stop)
    routes.delete("/{id}", name=f"delete_{kind}", status_code=204)(remove)


def queue(app: Services, kind: str, target: int, **inputs: Any) -> Any:
    with app.store.database.writing() as connection:
        created = analyses.get(
            connection, kind, analyses.create(connection, kind, target, **inputs)
        )
    app.runner.wake()
    return created


def _routes_of(kind: registry.Analysis) -> APIRouter:
    routes = api_router(f"/{kind.collection}", kind.collection.replace("-", " "))
    model = response_model(f"{kind.name.title()}Analysis", Analysis, result=kind.result | None)

    @routes.post("", name=f"start_{kind.name}", status_code=202, response_model=model)
    def start(app: App, request: AnalysisRequest) -> Any:
        """Queue it. It waits for a run that is still being imported."""
        return queue(app, kind.name, request.run)

    add_lifecycle(routes, kind.name, model)
    return routes


ROUTERS = (router, *map(_routes_of, registry.RUN_ANALYSES.values()))
