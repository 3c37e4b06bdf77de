"""A project's history, and its rules. A project's name may hold slashes, so it is no path."""

from typing import Annotated

from fastapi import Query
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel, Field

from probeboard.analysis.reasons import Language
from probeboard.analysis.rules import Rule, rules_text
from probeboard.analysis.views.heatmaps import MAX_COLUMNS
from probeboard.analysis.views.languages import translated
from probeboard.analysis.views.names import PhaseName
from probeboard.api.dependencies import App, Id, Name, Reader, Text, attachment
from probeboard.api.routing import api_router
from probeboard.core.errors import ProbeboardError
from probeboard.store import analyses, history, project_rules
from probeboard.store.errors import NotFoundError
from probeboard.store.paging import Page, Window
from probeboard.store.project_rules import ProjectRule
from probeboard.store.rule_drafts import draft_rule

router = api_router("", "projects")

_Runs = Annotated[int, Query(ge=1, le=MAX_COLUMNS)]
_Line = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00-\x1f]*$")]


class RuleRequest(BaseModel, extra="forbid"):
    """The patterns are those of a rules file."""

    project: Name
    module: _Line | None = None
    operator: _Line | None = None
    name: _Line | None = None
    phase: PhaseName | None = None
    tolerance: float | None = Field(
        None, ge=0, allow_inf_nan=False, description="A relative error, or null to ignore."
    )
    reason: _Line = Field("", description="Why the difference is expected.")


@router.get("/history")
def get_history(
    connection: Reader,
    project: Name,
    limit: _Runs = 60,
    cursor: Text = None,
    language: Language = "en",
) -> history.History:
    """A project's latest runs, oldest first, each with its comparison, and the first bad one."""
    return translated(history.history(connection, project, Window(limit, cursor)), language)


@router.get("/history/heatmap")
def get_history_heatmap(
    connection: Reader,
    project: Name,
    limit: _Runs = 60,
    cursor: Text = None,
    phase: PhaseName = "forward",
) -> history.RunHeatmap:
    """Each module's error against those runs."""
    entries = history.history(connection, project, Window(limit, cursor)).items
    return history.heatmap(connection, entries, phase)


@router.get("/project-rules")
def list_project_rules(connection: Reader, project: Name) -> Page[ProjectRule]:
    """The rules that every new comparison of the project's runs uses."""
    return Page(project_rules.listing(connection, project), None)


@router.get("/project-rules.yaml", response_class=PlainTextResponse)
def export_project_rules(connection: Reader, project: Name) -> PlainTextResponse:
    """Them as a file for `probeboard compare --rules`."""
    text = rules_text(project_rules.listing(connection, project))
    return PlainTextResponse(text, headers=attachment("rules.yaml"))


@router.post("/project-rules", status_code=201)
def add_project_rule(app: App, request: RuleRequest) -> ProjectRule:
    """Add a rule, in place of any with the same patterns. Earlier comparisons stay as they are."""
    patterns = [text or None for text in (request.module, request.operator, request.name)]
    if not any(patterns):
        raise ProbeboardError("A project's rule needs a `module`, an `operator` or a `name`.")
    module, operator, name = patterns
    rule = Rule(module, operator, name, request.phase, request.tolerance)
    with app.store.database.writing(alone=True) as connection:
        return project_rules.add(connection, request.project, rule, request.reason)


@router.delete("/project-rules/{id}", status_code=204)
def delete_project_rule(app: App, id: Id) -> None:
    """Later comparisons go without it."""
    with app.store.database.writing() as connection:
        project_rules.remove(connection, id)


@router.get("/comparisons/{id}/suspects/{index}/rule")
def get_draft_rule(connection: Reader, id: Id, index: Id) -> Rule:
    """A rule that would allow one suspect twice its error. The first suspect's `index` is 0."""
    result = analyses.get(connection, analyses.COMPARISON, id).result
    if result is None or index >= len(result.suspects):
        raise NotFoundError(f"Comparison {id} has no suspect {index}.")
    return draft_rule(connection, id, result.suspects[index])
