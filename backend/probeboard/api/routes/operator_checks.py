"""What an operator check has beyond the routes of every analysis."""

import io
from collections.abc import Iterator
from typing import Literal

from fastapi.responses import StreamingResponse

from probeboard.analysis.registry import OPERATORS, Runs
from probeboard.api.dependencies import App, Id, Reader, attachment
from probeboard.api.routing import api_router
from probeboard.reports.csv_file import CsvWriter
from probeboard.reports.files import MEDIA_TYPES
from probeboard.reports.opcheck import TABLES, file_name
from probeboard.store import analyses
from probeboard.trace.checks import read_checks

router = api_router("/operator-checks", "operator checks")


@router.get("/{id}/{table}.csv", response_class=StreamingResponse)
def download_table(
    app: App, connection: Reader, id: Id, table: Literal["result", "details"]
) -> StreamingResponse:
    """Every call, or every output, under msprobe's column names and ours."""
    dump = app.store.open_dump(analyses.inputs(connection, OPERATORS.name, id).target)
    OPERATORS.check(runs := OPERATORS.choose(Runs(dump)))

    def pieces() -> Iterator[bytes]:
        buffer = io.BytesIO()
        writer = CsvWriter(buffer)
        for snapshot in runs.target.snapshots:
            writer.write(TABLES[table](read_checks(snapshot)))
            yield buffer.getvalue()
            buffer.truncate(buffer.seek(0))

    headers = attachment(file_name(table))
    return StreamingResponse(pieces(), headers=headers, media_type=MEDIA_TYPES["csv"])
