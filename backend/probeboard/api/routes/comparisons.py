from contextlib import ExitStack
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Query
from fastapi.responses import FileResponse
from pydantic import BaseModel
from starlette.background import BackgroundTask

from probeboard.api.dependencies import App, At, Filtered, Id, IdField, Index, Paged, Reader
from probeboard.api.routes.runs import cancel
from probeboard.jobs.local import compare_dumps
from probeboard.reports.files import MEDIA_TYPES, open_writer
from probeboard.store import analyses, heatmaps
from probeboard.store import browse_comparisons as browse
from probeboard.store.analyses import Comparison
from probeboard.store.browse_runs import PhaseName
from probeboard.store.errors import ConflictError
from probeboard.store.jobs import JobKind
from probeboard.store.paging import Page

router = APIRouter(prefix="/comparisons", tags=["comparisons"])


class ComparisonRequest(BaseModel):
    target: IdField
    golden: IdField


def _selection(
    calls: Filtered,
    status: Annotated[list[browse.StatusName] | None, Query()] = None,
    sort: browse.Order = "position",
) -> browse.Selection:
    return browse.Selection(calls, status or (), sort)


Selected = Annotated[browse.Selection, Depends(_selection)]


@router.get("")
def list_comparisons(connection: Reader, window: Paged, run: Index = None) -> Page[Comparison]:
    """Comparisons, newest first. `run` keeps those that involve one run."""
    return analyses.comparison_page(connection, window, run)


@router.post("", status_code=202)
def start_comparison(app: App, request: ComparisonRequest) -> Comparison:
    """Queue a comparison. It waits for runs that are still being imported."""
    with app.store.database.writing() as connection:
        created = analyses.create(connection, JobKind.COMPARISON, request.target, request.golden)
        comparison = analyses.get_comparison(connection, created)
    app.runner.wake()
    return comparison


@router.get("/{id}")
def get_comparison(connection: Reader, id: Id) -> Comparison:
    """Its state, and its result once it is done."""
    return analyses.get_comparison(connection, id)


@router.delete("/{id}", status_code=204)
def delete_comparison(app: App, id: Id) -> None:
    """Delete a comparison. Its runs stay."""
    app.store.delete_analysis(JobKind.COMPARISON, id)


@router.post("/{id}/cancel")
def cancel_comparison(app: App, connection: Reader, id: Id) -> Comparison:
    """Stop a comparison, and drop what it had stored."""
    cancel(app, analyses.job_of(connection, JobKind.COMPARISON, id))
    connection.rollback()  # to see the change
    return analyses.get_comparison(connection, id)


@router.get("/{id}/snapshots")
def list_compared_snapshots(connection: Reader, id: Id, window: Paged) -> Page[browse.PairingView]:
    """The steps and ranks that were compared, each with its worst status."""
    analyses.job_of(connection, JobKind.COMPARISON, id)
    return browse.pairing_page(connection, id, window)


@router.get("/{id}/nodes")
def list_nodes(
    connection: Reader, id: Id, at: At, wanted: Selected, window: Paged
) -> Page[browse.NodeView]:
    """The aligned calls of one step and rank. `parent=-1` gives the top of the tree."""
    return browse.node_page(connection, browse.pairing_at(connection, id, at), wanted, window)


@router.get("/{id}/nodes/{node}")
def get_node(connection: Reader, id: Id, node: Id, at: At) -> browse.NodeDetail:
    """One aligned call, with its values side by side and both stacks."""
    return browse.node_detail(connection, browse.pairing_at(connection, id, at), node)


@router.get("/{id}/rows")
def list_rows(
    connection: Reader, id: Id, at: At, wanted: Selected, window: Paged
) -> Page[browse.RowView]:
    """The aligned values of one step and rank, with their metrics."""
    return browse.row_page(connection, browse.pairing_at(connection, id, at), wanted, window)


@router.get("/{id}/heatmap")
def get_heatmap(
    connection: Reader, id: Id, at: At, axis: heatmaps.Axis = "layer", phase: PhaseName = "forward"
) -> heatmaps.Heatmap:
    """The largest error of each module, against layers, steps or ranks."""
    return heatmaps.heatmap(connection, id, axis, phase, at)


@router.get(
    "/{id}/export.{format}",
    response_class=FileResponse,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
def export_comparison(
    app: App, connection: Reader, id: Id, format: Literal["csv", "xlsx"]
) -> FileResponse:
    """Every row, as `probeboard compare --csv` or `--xlsx` writes it."""
    comparison = analyses.get_comparison(connection, id)
    if comparison.result is None:
        raise ConflictError(f"Comparison {id} is {comparison.status.value}, so it has no rows.")
    dumps = [app.store.open_dump(run) for run in (comparison.target, comparison.golden)]
    with ExitStack() as cleanup:
        path = cleanup.enter_context(app.store.files.scratch()) / f"comparison-{id}.{format}"
        with open_writer(format, path) as writer:
            compare_dumps(dumps[0], dumps[1], [writer], parallel=False)
        after_sending = BackgroundTask(cleanup.pop_all().close)
    return FileResponse(
        path, media_type=MEDIA_TYPES[format], filename=path.name, background=after_sending
    )
