from itertools import islice
from typing import Any, Literal

from fastapi import UploadFile
from fastapi.responses import FileResponse, PlainTextResponse
from pydantic import BaseModel, Field

from probeboard.analysis.align import mapping_text
from probeboard.analysis.options import CompareOptions, OptionFile
from probeboard.analysis.views.names import StatusName
from probeboard.analysis.views.nodes import has_status
from probeboard.api.dependencies import App, Id, IdField, Name, Paged, Reader, attachment
from probeboard.api.downloads import StoredComparison
from probeboard.api.routes.analyses import add_lifecycle, queue
from probeboard.api.routing import api_router, response_model
from probeboard.core.errors import InputError, ProbeboardError
from probeboard.jobs.local import export_alignment
from probeboard.readers.text import printable, text_of
from probeboard.reports.files import MEDIA_TYPES
from probeboard.store import analyses, project_rules, sheets
from probeboard.store.analyses import COMPARISON, Comparison
from probeboard.store.errors import NotFoundError
from probeboard.store.paging import Page
from probeboard.store.sheets import Book, Position

router = api_router("/comparisons", "comparisons")

_MODEL = response_model("Comparison", Comparison)


class TextFile(BaseModel):
    label: Name = Field(description="Its name, for messages.")
    text: str = Field(pattern=r"^[^\x00]*$")


class Options(BaseModel):
    mappings: list[TextFile] = Field([], description="Where two disagree, the later one wins.")
    rules: TextFile | None = Field(None, description="Tolerances and ignore rules.")
    layout: TextFile | None = Field(None, description="What a parallel layout does not show.")
    steps: str | None = Field(None, description="Only these steps, such as `0,4-7`.")
    ranks: str | None = Field(None, description="Only these ranks.")
    use_project_rules: bool = Field(True, description="Whether the target's project's rules apply.")

    def parse(self) -> CompareOptions:
        mappings = [OptionFile(file.label, file.text) for file in self.mappings]
        rules, layout = (
            OptionFile(file.label, file.text) if file else None
            for file in (self.rules, self.layout)
        )
        return CompareOptions.parse(mappings, rules, layout, steps=self.steps, ranks=self.ranks)


class ComparisonRequest(Options):
    target: IdField
    golden: IdField
    baseline: IdField | None = Field(None, description="A good run at the target's precision.")


class Place(BaseModel):
    step: int
    rank: int
    node: int


class Repairing(BaseModel):
    pairs: dict[str, str | None] = Field(
        description="Names of target calls, each with its golden partner, or null for none."
    )


@router.post("", status_code=202, response_model=_MODEL)
def start_comparison(app: App, request: ComparisonRequest) -> Comparison:
    """Queue a comparison. It waits for runs that are still being imported."""
    return _queue(app, request)


@router.post("/option-files")
def read_option_file(file: UploadFile) -> TextFile:
    """A mapping, rules or layout file in any usual encoding, as a comparison takes it."""
    label = printable(file.filename or "").strip()[:200] or "file"
    text = text_of(file.file.read(), label)
    if "\0" in text:
        raise InputError(label, "it is not text. Save it as UTF-8")
    return TextFile(label=label, text=text)


add_lifecycle(router, COMPARISON, _MODEL)


@router.get("/{id}/options")
def get_options(connection: Reader, id: Id) -> Options:
    """The files, steps and ranks that it was started with."""
    return Options(**analyses.inputs(connection, COMPARISON, id).options)


@router.post("/{id}/rerun", status_code=202, response_model=_MODEL)
def rerun_comparison(app: App, connection: Reader, id: Id, request: Repairing) -> Comparison:
    """Queue a new comparison like this one, with some calls paired or unpaired by hand."""
    inputs = analyses.inputs(connection, COMPARISON, id)
    runs = {"target": inputs.target, "golden": inputs.golden, "baseline": inputs.baseline}
    again = ComparisonRequest.model_validate(runs | inputs.options)
    if request.pairs:
        _check_phases(connection, id, request.pairs)
        again.mappings.append(TextFile(label="by-hand.yaml", text=mapping_text(request.pairs)))
    return _queue(app, again)


def _check_phases(connection: Reader, id: int, pairs: dict[str, str | None]) -> None:
    """By the names of the first step and rank. A name that is not there gets a warning later."""
    for sheet in islice(Book.of_comparison(id).sheets(connection, Position()), 1):
        outline = sheet.outline
        phases = dict(zip(outline.golden_name.tolist(), outline.phase.tolist(), strict=False))
        phases |= zip(outline.name.tolist(), outline.phase.tolist(), strict=True)
        for ours, theirs in pairs.items():
            if theirs and len({phases[name] for name in (ours, theirs) if name in phases}) > 1:
                raise ProbeboardError(f"{ours} and {theirs} are of different phases.")


def _queue(app: App, request: ComparisonRequest) -> Comparison:
    others = {"golden": request.golden, "baseline": request.baseline}
    options = request.parse().to_json()
    if not request.use_project_rules:
        options |= {"use_project_rules": False, project_rules.OPTION: []}
    queued: Comparison = queue(app, COMPARISON, request.target, **others, options=options)
    return queued


@router.get("/{id}/snapshots")
def list_compared_snapshots(connection: Reader, id: Id, window: Paged) -> Page[sheets.PairingView]:
    """The steps and ranks that were compared, each with its worst status."""
    analyses.job_of(connection, COMPARISON, id)
    return sheets.pairing_page(connection, id, window)


@router.get("/{id}/first")
def find_first_value(connection: Reader, id: Id, status: StatusName) -> Place:
    """The step, rank and node of the first value with that status."""
    analyses.job_of(connection, COMPARISON, id)
    for sheet in Book.of_comparison(id).sheets(connection, Position()):
        rows: Any = sheet.rows
        for node in rows.node[has_status(rows.status, [status])][:1].tolist():
            return Place(step=sheet.record.step, rank=sheet.record.rank, node=node)
    raise NotFoundError(f"No value of comparison {id} is {status}.")


@router.get(
    "/{id}/export.{format}",
    response_class=FileResponse,
    responses={200: {"content": {media_type: {} for media_type in MEDIA_TYPES.values()}}},
)
def export_comparison(
    app: App, connection: Reader, id: Id, format: Literal["csv", "xlsx"]
) -> FileResponse:
    """Every row, as `probeboard compare --csv` or `--xlsx` writes it. 409 if a run has changed."""
    path = StoredComparison(app.store, connection, id).table(format)
    return FileResponse(path, media_type=MEDIA_TYPES[format], filename=f"comparison-{id}.{format}")


@router.get("/{id}/mapping.yaml", response_class=PlainTextResponse)
def export_mapping(app: App, connection: Reader, id: Id) -> PlainTextResponse:
    """The pairing as a mapping file, to edit or to keep."""
    runs = StoredComparison(app.store, connection, id).calls
    text = export_alignment(runs.target, runs.dumps[1], runs.options)
    return PlainTextResponse(text, headers=attachment(f"mapping-{id}.yaml"))
