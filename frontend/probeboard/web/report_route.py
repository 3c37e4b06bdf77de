"""The HTML report as a download."""

from fastapi.responses import HTMLResponse

from probeboard.analysis.reasons import Language
from probeboard.api.dependencies import MAX_PAGE, App, Id, Reader, attachment
from probeboard.api.downloads import StoredComparison
from probeboard.api.routing import api_router
from probeboard.store import notes
from probeboard.store.paging import Window
from probeboard.web.report import HtmlReport

router = api_router("", "comparisons")


@router.get("/comparisons/{id}/report.html", response_class=HTMLResponse)
def export_report(app: App, connection: Reader, id: Id, language: Language = "en") -> HTMLResponse:
    """One file that needs no server, as `probeboard compare --html` writes it, with the notes."""
    stored = StoredComparison(app.store, connection, id)
    comparison, result = stored.view, stored.result
    report = HtmlReport(comparison.target_name, comparison.golden_name)
    for part, outline in stored.parts({stored.first_step, *(one.step for one in result.suspects)}):
        report.collect(report.digest(part, outline))  # it draws no other steps
    sides = {comparison.golden: "golden", comparison.target: "target"}
    remarks = [
        (side, note)
        for run, side in reversed(sides.items())
        for note in notes.page(connection, run, Window(MAX_PAGE)).items
    ]
    text = report.text(result, language, remarks, comparison.project_rules)
    return HTMLResponse(text, headers=attachment(f"comparison-{id}.html"))
