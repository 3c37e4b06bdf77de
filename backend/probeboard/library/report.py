"""What every function of the Python API returns."""

import json
import pickle
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from os import SEEK_END, PathLike
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from probeboard.analysis.results import Result, Verdict
from probeboard.core.errors import ProbeboardError
from probeboard.reports import terminal
from probeboard.reports.table import Column, Numbers, Table
from probeboard.trace.arrays import Array

if TYPE_CHECKING:
    import pandas as pd

StrPath: TypeAlias = str | PathLike[str]

_PASSING = (Verdict.IDENTICAL, Verdict.NOISE, Verdict.CLEAN)
_SUSPECT_COLUMNS = ("step", "rank", "micro_step", "phase", "module", "call", "slot", "kind")
_ROWS_IN_MEMORY = 64 << 20  # bytes


class KeptRows:
    """A table writer that keeps its tables, on disk once they are large."""

    def __init__(self, tables: Iterable[Table] = ()) -> None:
        self._file = SpooledTemporaryFile(_ROWS_IN_MEMORY)  # noqa: SIM115
        self._count = 0
        weakref.finalize(self, self._file.close)
        for table in tables:
            self.write(table)

    def write(self, table: Table) -> None:
        self._file.seek(0, SEEK_END)
        pickle.dump(table, self._file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def tables(self) -> list[Table]:
        self._file.seek(0)
        return [pickle.load(self._file) for _ in range(self._count)]

    def __reduce__(self) -> tuple[type["KeptRows"], tuple[list[Table]]]:
        return KeptRows, (self.tables(),)


class Report(Result):
    """It has the fields of `--json`, prints as the command does, and is true on a pass."""

    _result: Result
    _rows: KeptRows | None

    def __init__(self, result: Result, rows: KeptRows | None = None) -> None:
        vars(self).update(vars(result), _result=result, _rows=rows)  # the fields are frozen

    @property
    def passed(self) -> bool:
        """Whether nothing is wrong. An inconclusive result has not passed."""
        return self.verdict in _PASSING

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        plain: dict[str, Any] = json.loads(json.dumps(asdict(self._result), allow_nan=False))
        return plain

    def to_dataframe(self) -> "pd.DataFrame":
        """A row for each suspect."""
        import pandas as pd

        columns = [*_SUSPECT_COLUMNS, "reason"]
        return pd.DataFrame(self.to_dict()["suspects"], columns=columns)

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return "\n".join([terminal.describe(self._result), *self._details()])

    def _repr_html_(self) -> str:
        from probeboard.reports.notebook import as_html

        return as_html(self._result, [*terminal.footnotes(self._result), *self._details()])

    def _details(self) -> Iterator[str]:
        """The lines that only this kind of result has."""
        return iter(())


class TabularReport(Report):
    """Of a command that has `--csv`."""

    def to_dataframe(self) -> "pd.DataFrame":
        """The rows of `--csv`. A column of numbers has NaN where the file has a word."""
        import pandas as pd

        if self._rows is None:
            raise ProbeboardError("This result has no rows, as it was made with keep_rows=False.")
        frames = [
            pd.DataFrame({heading: _values(column) for heading, column in table.items()})
            for table in self._rows.tables()
        ]
        return pd.concat(frames, ignore_index=True) if frames else pd.DataFrame()


def _values(column: Column) -> Array:
    if not isinstance(column, Numbers):
        return column
    return column.values if column.shown.all() else np.where(column.shown, column.values, np.nan)
