"""A monitored run: a few numbers about each parameter and module, at each of many steps."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from probeboard.core.history import BLANK, INTEGER_STATISTICS, ParameterTraits, Quantity, Signs
from probeboard.trace.arrays import Array, Bools, Ints
from probeboard.trace.dump import Choice, Dump

FORMATS = ("monitor", "msprobe monitor", "msprobe grad_probe")

Rows: TypeAlias = slice | Ints
Columns: TypeAlias = dict[tuple[Quantity, str], dict[str, int]]  # by statistic, then by name

ALL_ROWS = slice(None)
_MAGNITUDES = ("rms", "norm", "max", "min", "mean", "value")  # the most telling first
_BLOCK_CELLS = 1 << 18


class Words(Protocol):
    """A 32-bit word at every byte offset."""

    def __getitem__(self, offsets: Ints, /) -> Array: ...


@dataclass(frozen=True)
class Curves:
    """A row for each step, and a column for each name."""

    steps: Ints
    names: list[str]
    values: Array  # NaN where not known, but NaN is data too
    known: Bools

    @property
    def nonfinite(self) -> Bools:
        found: Bools = self.known & ~np.isfinite(self.values)
        return found


@dataclass(frozen=True, kw_only=True)
class History:
    """Of one rank. Its cells stay in their file until a curve is asked for."""

    label: str
    rank: int
    steps: Ints  # ascending
    columns: Columns
    cells: Words
    offsets: Ints  # of each step's row
    widths: Ints  # a row lacks the columns that were added after it
    parameters: dict[str, ParameterTraits] = field(default_factory=dict)
    uncalled: frozenset[str] = frozenset()  # the modules that never ran
    dtypes: frozenset[str] = frozenset()  # all that it is known to have computed in
    resolution: float = 0.0  # absolute, where the writer rounded to so many places
    signs: Callable[[list[str]], Iterator[tuple[int, Mapping[str, Signs]]]] | None = None
    warnings: list[str] = field(default_factory=list)
    complete: bool = True
    choice: Choice = field(default_factory=Choice)

    def names(self, quantity: Quantity) -> list[str]:
        return list(self.columns.get((quantity, self.magnitude_of(quantity)), ()))

    def magnitude_of(self, quantity: Quantity) -> str:
        """The statistic that best says how large the quantity is."""
        return next((one for one in _MAGNITUDES if (quantity, one) in self.columns), "norm")

    def curves(
        self,
        quantity: Quantity,
        statistic: str | None = None,
        names: list[str] | None = None,
        rows: Rows = ALL_ROWS,
    ) -> Curves:
        """By default the magnitude, under every name. What was not recorded is not known."""
        statistic = statistic or self.magnitude_of(quantity)
        recorded = self.columns.get((quantity, statistic), {})
        names = list(recorded) if names is None else names
        words = self._words(np.array([recorded.get(name, -1) for name in names], int), rows)
        known = words != BLANK
        if statistic in INTEGER_STATISTICS:
            return Curves(self.steps[rows], names, np.where(known, words, np.nan), known)
        return Curves(self.steps[rows], names, words.view(np.float32), known)

    def scalar(self, name: str) -> Array:
        """NaN where it was not logged."""
        return self.curves(Quantity.SCALAR, "value", [name]).values[:, 0]

    def rows_between(self, first: int | None, last: int | None) -> slice:
        start = 0 if first is None else int(np.searchsorted(self.steps, first))
        stop = len(self.steps) if last is None else int(np.searchsorted(self.steps, last, "right"))
        return slice(start, max(start, stop))

    def _words(self, columns: Ints, rows: Rows) -> Array:
        offsets, widths = self.offsets[rows], self.widths[rows]
        words = np.empty((len(offsets), len(columns)), np.uint32)
        height = _BLOCK_CELLS // (len(columns) or 1) + 1
        for start in range(0, len(offsets), height):
            block = slice(start, start + height)
            is_held = (columns >= 0) & (columns < widths[block, None])
            found = self.cells[(offsets[block, None] + 4 * columns) * is_held]
            words[block] = np.where(is_held, found, BLANK)
        return words


@dataclass(frozen=True)
class RankLog:
    """A history that has not been read yet. It pickles, so any worker can read it."""

    rank: int
    stamp: str  # the same for as long as its files are
    read: Callable[[], History] = field(compare=False)


@dataclass(frozen=True)
class MonitoredDump(Dump):
    """It has no snapshots."""

    logs: list[RankLog] = field(default_factory=list)  # by rank


def logs_of(dump: Dump) -> list[RankLog]:
    """Of a run that is known to be monitored."""
    assert isinstance(dump, MonitoredDump)
    return dump.logs


def words_at_every_byte(data: Array) -> Array:
    """Rows lie between chunks of text, so they are not aligned."""
    return np.ndarray((max(data.nbytes - 3, 0),), "<u4", data, strides=(1,))
