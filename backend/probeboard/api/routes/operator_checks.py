"""What an operator check has beyond the routes of every analysis."""

from typing import Literal

from fastapi.responses import FileResponse

from probeboard.api.dependencies import App, Id, Reader
from probeboard.api.downloads import operator_table
from probeboard.api.routing import api_router
from probeboard.reports.files import MEDIA_TYPES
from probeboard.reports.opcheck import file_name

router = api_router("/operator-checks", "operator checks")


@router.get("/{id}/{table}.csv", response_class=FileResponse)
def download_table(
    app: App, connection: Reader, id: Id, table: Literal["result", "details"]
) -> FileResponse:
    """Every call, or every output, under msprobe's column names and ours. 409 if it has changed."""
    path = operator_table(app.store, connection, id, table)
    return FileResponse(path, media_type=MEDIA_TYPES["csv"], filename=file_name(table))
