from fastapi import APIRouter
from pydantic import BaseModel

from probeboard.api.dependencies import App, Id, IdField, Index, Paged, Reader
from probeboard.api.routes.runs import cancel
from probeboard.store import analyses
from probeboard.store.analyses import OverflowAnalysis
from probeboard.store.jobs import JobKind
from probeboard.store.paging import Page

router = APIRouter(prefix="/overflow-analyses", tags=["overflow analyses"])


class OverflowRequest(BaseModel):
    run: IdField


@router.get("")
def list_overflow_analyses(
    connection: Reader, window: Paged, run: Index = None
) -> Page[OverflowAnalysis]:
    """Overflow analyses, newest first."""
    return analyses.overflow_page(connection, window, run)


@router.post("", status_code=202)
def start_overflow_analysis(app: App, request: OverflowRequest) -> OverflowAnalysis:
    """Queue a search for the place where NaN or Inf was born."""
    with app.store.database.writing() as connection:
        created = analyses.create(connection, JobKind.OVERFLOW, request.run)
        analysis = analyses.get_overflow(connection, created)
    app.runner.wake()
    return analysis


@router.get("/{id}")
def get_overflow_analysis(connection: Reader, id: Id) -> OverflowAnalysis:
    """Its state, and its result once it is done."""
    return analyses.get_overflow(connection, id)


@router.delete("/{id}", status_code=204)
def delete_overflow_analysis(app: App, id: Id) -> None:
    """Delete an analysis. Its run stays."""
    app.store.delete_analysis(JobKind.OVERFLOW, id)


@router.post("/{id}/cancel")
def cancel_overflow_analysis(app: App, connection: Reader, id: Id) -> OverflowAnalysis:
    """Stop an analysis."""
    cancel(app, analyses.job_of(connection, JobKind.OVERFLOW, id))
    connection.rollback()  # to see the change
    return analyses.get_overflow(connection, id)
