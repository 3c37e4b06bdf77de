"""Writes tables as CSV. Text stays text: a spreadsheet must never run it as a formula."""

import csv
import io
from typing import IO, TYPE_CHECKING

import numpy as np

from probeboard.reports.table import Column, Numbers, Table, row_count
from probeboard.trace.arrays import Array, Objects

if TYPE_CHECKING:
    import polars as pl

_POLARS_FROM_ROWS = 3000  # the csv module writes fewer in the time that Polars takes to import
_CHUNK_ROWS = 1 << 13
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


class CsvWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._has_header = False
        self._rows = 0

    def write(self, table: Table) -> None:
        if not self._has_header:
            self._file.write(f"{','.join(table)}\n".encode())
            self._has_header = True
        self._rows += row_count(table)
        if self._rows < _POLARS_FROM_ROWS:
            self._write_with_csv(list(table.values()))
        else:
            self._write_with_polars(table)

    def _write_with_csv(self, columns: list[Column]) -> None:
        rows = zip(*map(_cells, columns), strict=True)
        self._file.write("".join(f"{','.join(row)}\n" for row in rows).encode())

    def _write_with_polars(self, table: Table) -> None:
        """Polars lets go of the GIL, so one chunk is written while the next is made ready."""
        from concurrent.futures import ThreadPoolExecutor

        def write(frame: "pl.LazyFrame") -> None:
            frame.collect().write_csv(self._file, include_header=False)

        with ThreadPoolExecutor(1) as writer:
            written = writer.submit(self._file.flush)
            for start in range(0, row_count(table), _CHUNK_ROWS):
                frame = _frame([column[start : start + _CHUNK_ROWS] for column in table.values()])
                written.result()
                written = writer.submit(write, frame)
            written.result()


def _cells(column: Column) -> list[str]:
    if not isinstance(column, Numbers):
        # Most of a table's bytes are call stacks that repeat, so each text is quoted once.
        quoted = {text: _quoted(text) for text in set(column)}
        return [quoted[text] for text in column]
    values, is_number, words = _split(column)
    cells = np.empty(len(values), object)
    numbers = map(repr, values[is_number].tolist())
    cells[is_number] = [f"{number}%" for number in numbers] if column.percent else list(numbers)
    cells[~is_number] = _cells(words)
    texts: list[str] = cells.tolist()
    return texts


def _quoted(text: str) -> str:
    line = io.StringIO()
    csv.writer(line).writerow([f"'{text}" if text.startswith(_FORMULA_STARTS) else text])
    return line.getvalue().removesuffix("\r\n") if text else ""


def _frame(columns: list[Column]) -> "pl.LazyFrame":
    import polars as pl

    def as_text(texts: Objects) -> pl.Expr:
        text = pl.lit(pl.Series(texts.tolist(), dtype=pl.String))
        is_formula = text.str.head(1).is_in(_FORMULA_STARTS)
        return pl.when(is_formula).then("'" + text).when(text != "").then(text)

    def cells(column: Column) -> pl.Expr:
        if not isinstance(column, Numbers):
            return as_text(column)
        values, is_number, words = _split(column)
        number = pl.lit(pl.Series(values))
        if column.percent:
            number = number.cast(pl.String) + "%"
        if is_number.all():
            return number
        latest_word = np.maximum(np.cumsum(~is_number) - 1, 0)
        word = as_text(words).gather(pl.Series(latest_word))
        return pl.when(pl.Series(is_number)).then(number.cast(pl.String)).otherwise(word)

    return pl.LazyFrame().select(cells(one).alias(str(at)) for at, one in enumerate(columns))


def _split(column: Numbers) -> tuple[Array, Array, Objects]:
    """Its values, which of them are written as numbers, and the words for the rest."""
    with np.errstate(over="ignore"):
        values = column.values * 100 if column.percent else column.values
    is_number = column.shown & np.isfinite(values)
    words = np.broadcast_to(np.asarray(column.otherwise, object), len(values))[~is_number]
    nonfinite = values[column.shown & ~is_number].tolist()
    # Excel takes -inf for a formula.
    words[column.shown[~is_number]] = [" -inf" if one < 0 else str(one) for one in nonfinite]
    return values, is_number, words
