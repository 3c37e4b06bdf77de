"""Gathers the cells of msprobe's many small CSV files into one history."""

import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from probeboard.core import dtypes
from probeboard.core.errors import InputError
from probeboard.core.folder_names import rank_within
from probeboard.core.history import BLANK, INTEGER_STATISTICS, ParameterTraits, Quantity
from probeboard.core.warnings import warning_of
from probeboard.readers.histories.logs import check_one_run, log_of
from probeboard.readers.places import Place
from probeboard.readers.tables import Table
from probeboard.trace import Content
from probeboard.trace.history import Columns, History, MonitoredDump, words_at_every_byte


def describe_csvs(
    place: Place, files: list[Place], format: str, read: Callable[[list[Place], int], History]
) -> MonitoredDump:
    """A file's rank is in the name of its folder."""
    check_one_run(place, files)
    by_rank: dict[int, list[Place]] = defaultdict(list)
    for file in files:
        by_rank[rank_within(file.path.absolute().parent.name) or 0].append(file)
    logs = [log_of(rank, own, partial(read, own, rank)) for rank, own in sorted(by_rank.items())]
    return MonitoredDump(place.label, format, None, frozenset({Content.STATISTICS}), [], logs=logs)


class Sheet:
    """A cell that is put twice keeps the later value."""

    def __init__(self) -> None:
        self.warnings: list[str] = []
        self._gaps: list[str] = []
        self._columns: Columns = defaultdict(dict)
        self._width = 0
        self._steps, self._places, self._values = array("q"), array("q"), array("d")
        self._parameters: dict[str, ParameterTraits] = {}
        self._dtypes: set[str] = set()

    def fill(self, files: Iterable[Place], add: Callable[[Place], Table]) -> None:
        """A file that cannot be used is a gap, unless none can."""
        errors = []
        for file in files:
            try:
                table = add(file)
            except InputError as error:
                errors.append(error)
            else:
                self._gaps += table.gaps
                self.warnings += table.warnings
        if errors and not self._values:
            raise errors[0]
        self._gaps += [warning_of(error) for error in errors]

    def put(self, quantity: Quantity, step: int, name: str, values: Mapping[str, float]) -> None:
        for statistic, value in values.items():
            place = self._columns[quantity, statistic].setdefault(name, self._width)
            self._width += place == self._width
            self._steps.append(step)
            self._places.append(place)
            self._values.append(value)

    def describe(self, name: str | None, dtype: str, shape: str) -> None:
        """`name` is None for what is not a parameter."""
        normalised = dtypes.normalise(dtype) or None
        self._dtypes.update(filter(None, [normalised]))
        if name is not None and name not in self._parameters:
            sizes = tuple(map(int, re.findall(r"\d{1,18}", shape)))
            self._parameters[name] = ParameterTraits(normalised, sizes, group=0)

    def history(self, files: Sequence[Place], rank: int, **rest: Any) -> History:
        steps, rows = np.unique(self._steps, return_inverse=True)
        places, values = np.array(self._places, int), np.array(self._values)
        integers = [
            place
            for (_, statistic), names in self._columns.items()
            for place in (names.values() if statistic in INTEGER_STATISTICS else ())
        ]
        cells = np.full((len(steps), self._width), BLANK, "<u4")
        with np.errstate(all="ignore"):
            floats = values.astype("<f4").view("<u4")
            cells[rows, places] = np.where(np.isin(places, integers), values.astype("<u4"), floats)
        return History(
            label=str(files[0].parent),
            rank=rank,
            steps=steps,
            columns=dict(self._columns),
            cells=words_at_every_byte(cells),
            offsets=np.arange(len(steps)) * 4 * self._width,
            widths=np.full(len(steps), self._width),
            parameters=self._parameters,
            dtypes=frozenset(self._dtypes),
            warnings=[*self._gaps, *self.warnings],
            complete=not self._gaps,
            **rest,
        )


def statistics_by_row(table: Table, headings: Mapping[str, str]) -> list[dict[str, float]]:
    """`headings` gives the statistic under each. Blank cells are left out."""
    columns = {name: table.numbers(heading) for heading, name in headings.items()}
    return [
        {name: value for name, column in columns.items() if (value := column[row]) is not None}
        for row in range(len(table))
    ]
