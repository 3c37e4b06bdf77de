"""Writes tables as a workbook, with the rows that matter highlighted."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import xlsxwriter
from xlsxwriter.exceptions import FileCreateError
from xlsxwriter.utility import xl_col_to_name

from probeboard.reports.table import STATUS_HEADING, Column, Numbers, Table, row_count

EXCEL_ROWS = 1_048_576

_CHUNK_ROWS = 4096
_CELL_CHARS = 32_767
_FILLS = {
    "born": "#F8B4B4",
    "inherited": "#FDE8C8",
    "unreadable": "#E4D4F4",
    "target_only": "#DCE9F7",
    "golden_only": "#DCE9F7",
}


class XlsxWriter:
    """Rows past a sheet's limit go on to a further sheet. Use it as a context manager.

    A full disk raises OSError, and leaves no temporary file.
    """

    def __init__(self, path: Path, rows_per_sheet: int = EXCEL_ROWS) -> None:
        self._scratch = TemporaryDirectory(prefix="probeboard-")
        options = {"constant_memory": True, "use_zip64": True, "tmpdir": self._scratch.name}
        self._book = xlsxwriter.Workbook(path, options)
        self._rows_per_sheet = rows_per_sheet
        self._sheet: Any = None
        self._row = 0
        self._formats = {
            (status, percent): self._book.add_format(
                {
                    **({"bg_color": fill} if fill else {}),
                    **({"num_format": "0.000%"} if percent else {}),
                }
            )
            for status, fill in (*_FILLS.items(), (None, None))
            for percent in (False, True)
        }

    def __enter__(self) -> "XlsxWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with self._scratch:
            try:
                if failure is None:
                    self._book.close()
            except FileCreateError as error:
                raise error.args[0] from None

    def write(self, table: Table) -> None:
        if self._sheet is None:
            self._start_sheet(table)
        percents = [isinstance(column, Numbers) and column.percent for column in table.values()]
        status_at = list(table).index(STATUS_HEADING)
        for start in range(0, row_count(table), _CHUNK_ROWS):
            columns = [_cells(column[start : start + _CHUNK_ROWS]) for column in table.values()]
            for cells in zip(*columns, strict=True):
                if self._row == self._rows_per_sheet:
                    self._start_sheet(table)
                status = cells[status_at] if cells[status_at] in _FILLS else None
                for place, cell in enumerate(cells):
                    # Never the generic `write`, which would turn a name into a formula or a link.
                    write = (
                        self._sheet.write_string if type(cell) is str else self._sheet.write_number
                    )
                    write(self._row, place, cell, self._formats[status, percents[place]])
                self._row += 1

    def _start_sheet(self, table: Table) -> None:
        number = len(self._book.worksheets()) + 1
        self._sheet = self._book.add_worksheet("Comparison" + (f" {number}" if number > 1 else ""))
        for place, heading in enumerate(table):
            wide = heading.endswith(("Name", "Module", "message"))
            self._sheet.set_column(place, place, 56 if wide else max(len(heading) + 4, 12))
        self._sheet.write_row(0, 0, list(table), self._book.add_format({"bold": True}))
        self._sheet.freeze_panes(1, 3)
        self._sheet.autofilter(f"A1:{xl_col_to_name(len(table) - 1)}{self._rows_per_sheet}")
        self._row = 1


def _cells(column: Column) -> list[Any]:
    if not isinstance(column, Numbers):
        return [cell[:_CELL_CHARS] for cell in column]
    cells = np.where(column.shown, column.values.astype(object), column.otherwise).tolist()
    return [cell if type(cell) is str or math.isfinite(cell) else str(cell) for cell in cells]
