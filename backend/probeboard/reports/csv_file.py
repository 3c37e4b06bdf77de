"""Writes tables as CSV, whole columns at a time: the csv module is several times slower."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from typing import IO, cast

import numpy as np
import orjson

from probeboard.core.process import cores
from probeboard.reports.table import Column, Numbers, Table, row_count
from probeboard.trace.arrays import Floats, Objects
from probeboard.trace.shares import write_in_turn

_CHUNK_ROWS = 2048
_LEAST_SHARED_ROWS = 30_000  # to repay a process
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile(r'[",\r\n;]')
_ROW_END = b"\xff"  # no UTF-8 text holds it


class CsvWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._has_header = False
        self._escaped = _Escaped()

    def write(self, table: Table) -> None:
        if not self._has_header:
            self._file.write(f"{','.join(table)}\n".encode())
            self._has_header = True
        rows = row_count(table)
        count = max(min(cores(), rows // _LEAST_SHARED_ROWS), 1)
        shares = (range(rows * n // count, rows * (n + 1) // count) for n in range(count))
        write_in_turn([partial(self._write_rows, table, share) for share in shares], self._file)
        self._escaped.clear()

    def _write_rows(self, table: Table, rows: range, file: IO[bytes]) -> None:
        for start in rows[::_CHUNK_ROWS]:
            file.write(self._lines(table, slice(start, min(start + _CHUNK_ROWS, rows.stop))))

    def _lines(self, table: Table, rows: slice) -> bytes:
        pieces = self._pieces([column[rows] for column in table.values()])
        return b"\n".join([*map(b",".join, zip(*pieces, strict=True)), b""])

    def _pieces(self, columns: list[Column]) -> Iterator[list[bytes]]:
        """Neighbouring floats make one piece of each row, which spares an object for each."""
        for unit, neighbours in groupby(columns, _unit_of_floats):
            if unit is None:
                yield from map(self._cells, neighbours)
            else:
                yield self._floats(cast(list[Numbers], list(neighbours)), unit)

    def _cells(self, column: Column) -> list[bytes]:
        if isinstance(column, Numbers):
            column = np.where(column.shown, column.values.astype(object), column.otherwise)
        elif len(set(column[:16])) == 16 and _are_plain(names := column.tolist()):
            return list(map(str.encode, names))  # too many to remember
        return self._escaped.cells(column)

    def _floats(self, columns: list[Numbers], unit: bytes) -> list[bytes]:
        with np.errstate(over="ignore"):
            values = np.column_stack([column.values for column in columns]) * (100 if unit else 1)
        shown = np.column_stack([column.shown for column in columns])
        words = np.empty(values.shape, object)
        for index, column in enumerate(columns):
            words[:, index] = column.otherwise
        nonfinite = shown & ~np.isfinite(values)
        words[nonfinite] = list(map(_spelled, values[nonfinite].tolist()))
        is_word = nonfinite | ~shown
        values[is_word] = np.nan
        between = _rows_of_floats(values, unit).split(b"null" + unit)
        parts = [b""] * (2 * len(between) - 1)
        parts[::2], parts[1::2] = between, self._escaped.cells(words[is_word])
        return b"".join(parts).split(_ROW_END)


class _Escaped(dict[str | int, bytes]):
    """Text from a dump stays text: a spreadsheet must never run it as a formula."""

    def __missing__(self, content: str | int) -> bytes:
        is_formula = isinstance(content, str) and content.startswith(_FORMULA_STARTS)
        cell = f"'{content}" if is_formula else str(content)
        if _NEEDS_QUOTES.search(cell):
            cell = '"' + cell.replace('"', '""') + '"'
        encoded = self[content] = cell.encode()
        return encoded

    def cells(self, column: Objects) -> list[bytes]:
        return list(map(self.__getitem__, column.tolist()))


def _unit_of_floats(column: Column) -> bytes | None:
    if isinstance(column, Numbers) and column.values.dtype.kind == "f":
        return b"%" if column.percent else b""
    return None


def _spelled(nonfinite: float) -> str:
    return " -inf" if nonfinite < 0 else str(nonfinite)  # Excel takes -inf for a formula


def _rows_of_floats(values: Floats, unit: bytes) -> bytes:
    """With `null` for NaN, and `_ROW_END` between rows."""
    text = orjson.dumps(values.reshape(-1), option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    if unit:
        text = text.replace(b",", unit + b",") + unit
    characters, width = np.frombuffer(bytearray(text), np.uint8), values.shape[1]
    characters[np.flatnonzero(characters == ord(","))[width - 1 :: width]] = ord(_ROW_END)
    return characters.tobytes()


def _are_plain(cells: list[str]) -> bool:
    joined = "\0" + "\0".join(cells)
    marks = ('"', ",", ";", "\r", "\n", *(f"\0{start}" for start in _FORMULA_STARTS))
    return not any(mark[-1] in joined and mark in joined for mark in marks)
