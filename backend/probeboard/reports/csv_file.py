"""Writes tables as CSV, a column at a time: the csv module is several times slower."""

import re
from typing import IO

import numpy as np
import orjson

from probeboard.reports.table import Column, Numbers, Table, row_count
from probeboard.trace.arrays import Objects

_CHUNK_ROWS = 2048
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_NEEDS_QUOTES = re.compile(r'[",\r\n;]')


class CsvWriter:
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._has_header = False
        self._escaped = _Escaped()

    def write(self, table: Table) -> None:
        if not self._has_header:
            self._file.write(f"{','.join(table)}\n".encode())
            self._has_header = True
        for start in range(0, row_count(table), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            columns = [self._cells(column[rows]) for column in table.values()]
            self._file.write("\n".join([*map(",".join, zip(*columns, strict=True)), ""]).encode())
        self._escaped.clear()

    def _cells(self, column: Column) -> list[str]:
        return self._numbers(column) if isinstance(column, Numbers) else self._text(column)

    def _text(self, column: Objects) -> list[str]:
        cells: list[str] = column.tolist()
        if len(set(cells[:16])) == 16 and _are_plain(cells):  # names: too many to remember
            return cells
        return list(map(self._escaped.__getitem__, cells))

    def _numbers(self, column: Numbers) -> list[str]:
        with np.errstate(over="ignore"):
            values = column.values * 100 if column.percent else np.ascontiguousarray(column.values)
        text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].decode()
        cells = (text.replace(",", "%,") + "%" if column.percent else text).split(",")
        odd = np.flatnonzero(column.shown & ~np.isfinite(values))
        for row, value in zip(odd.tolist(), values[odd].tolist(), strict=True):
            cells[row] = " -inf" if value < 0 else str(value)  # Excel takes -inf for a formula
        absent, otherwise = np.flatnonzero(~column.shown), column.otherwise
        texts = (
            [otherwise] * len(absent) if isinstance(otherwise, str) else otherwise[absent].tolist()
        )
        for row, cell in zip(absent.tolist(), texts, strict=True):
            cells[row] = self._escaped[cell]
        return cells


class _Escaped(dict[str, str]):
    """Text from a dump stays text: a spreadsheet must never run it as a formula."""

    def __missing__(self, text: str) -> str:
        cell = f"'{text}" if text.startswith(_FORMULA_STARTS) else text
        if _NEEDS_QUOTES.search(cell):
            cell = '"' + cell.replace('"', '""') + '"'
        self[text] = cell
        return cell


def _are_plain(cells: list[str]) -> bool:
    joined = "\0" + "\0".join(cells)
    marks = ('"', ",", ";", "\r", "\n", *(f"\0{start}" for start in _FORMULA_STARTS))
    return not any(mark[-1] in joined and mark in joined for mark in marks)
