"""Curves reduced to what a screen can show. Extremes are kept, never means, so no spike is lost."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from probeboard.analysis.results import JsonNumber, json_number
from probeboard.core.history import Quantity
from probeboard.trace.arrays import Array, Ints
from probeboard.trace.history import Curves, History

Cell: TypeAlias = JsonNumber | None

_BLOCK_CELLS = 1 << 22
_STEPS_FOR_MEDIAN = 512


@dataclass(frozen=True)
class Catalogue:
    """What a monitored run holds."""

    ranks: list[int]
    steps: int
    first_step: int | None
    last_step: int | None
    quantities: dict[str, dict[str, list[str]]]  # the names under each statistic; magnitude first


@dataclass(frozen=True)
class Trend:
    """Of each span of steps it keeps the lowest value, the highest and the first non-finite."""

    steps: list[int]
    values: list[JsonNumber]


@dataclass(frozen=True)
class CurveMap:
    names: list[str]
    columns: list[tuple[int, int]]  # the first and last step of each, or its rank twice
    values: list[list[Cell]]  # by name: the one in each cell that is furthest from the usual
    usual: list[Cell]  # by name: the value of median size


class _Extremes(NamedTuple):
    """By column of a map and by name, the values of least and greatest size. NaN overrides both."""

    names: list[str]
    low: Array
    high: Array
    known: Array
    usual: Array  # by name


def catalogue(history: History, ranks: list[int]) -> Catalogue:
    quantities = {
        quantity.value: {
            statistic: list(history.columns[quantity, statistic])
            for statistic in (history.magnitude_of(quantity), *own)
            if statistic in own
        }
        for quantity in Quantity
        if (own := [statistic for of, statistic in history.columns if of is quantity])
    }
    first, last = history.steps[[0, -1]].tolist() if len(history.steps) else (None, None)
    return Catalogue(ranks, len(history.steps), first, last, quantities)


def trend(curve: Curves, points: int) -> Trend:
    steps, values = curve.steps[curve.known[:, 0]], curve.values[curve.known]
    if len(steps) > points:
        width = -(-2 * len(steps) // points)
        spans = np.pad(values, (0, -len(values) % width), "edge").reshape(-1, width)
        finite = np.isfinite(spans)
        lowest, highest = np.where(finite, spans, np.inf), np.where(finite, spans, -np.inf)
        places = np.array([lowest.argmin(1), highest.argmax(1), finite.argmin(1)])
        places[2] = np.where(finite.all(1), places[0], places[2])
        kept = np.union1d(places + width * np.arange(len(spans)), [0, len(steps) - 1])
        steps, values = steps[kept], values[kept]
    return Trend(steps.tolist(), [json_number(value) for value in values.tolist()])


def over_steps(
    history: History, quantity: Quantity, statistic: str | None, rows: slice, columns: int
) -> CurveMap:
    steps = history.steps[rows]
    starts = _starts(len(steps), columns)
    return _map(_spans(steps, starts), _extremes(history, quantity, statistic, rows, starts))


def over_ranks(
    histories: Sequence[History],
    quantity: Quantity,
    statistic: str | None,
    first: int | None,
    last: int | None,
) -> CurveMap:
    found = []
    for history in histories:
        rows = history.rows_between(first, last)
        found.append(
            _extremes(history, quantity, statistic, rows, _starts(rows.stop - rows.start, 1))
        )
    names = list(dict.fromkeys(name for one in found for name in one.names))
    places = {name: place for place, name in enumerate(names)}
    low, high, usual = np.full((3, len(found), len(names)), np.nan)
    known = np.zeros(low.shape, bool)
    for rank, (own, *extremes) in enumerate(found):
        for table, values in zip((low, high, known, usual), extremes, strict=True):
            if values.size:
                table[rank, [places[name] for name in own]] = values.ravel()
    columns = [(one.rank, one.rank) for one in histories]
    return _map(columns, _Extremes(names, low, high, known, _median(usual)))


def lowest_over_steps(
    curves: Curves, first: int | None, last: int | None, columns: int
) -> CurveMap:
    chosen = (curves.steps >= (first or 0)) & (curves.steps <= (np.inf if last is None else last))
    steps, values = curves.steps[chosen], curves.values[chosen]
    starts = _starts(len(steps), columns)
    lowest = np.fmin.reduceat(values, starts) if len(steps) else values
    cells = [_cells(line, ~np.isnan(line)) for line in lowest.T]
    usual = _median(values)
    return CurveMap(curves.names, _spans(steps, starts), cells, _cells(usual, ~np.isnan(usual)))


def _starts(rows: int, columns: int) -> Ints:
    return np.arange(0, rows, max(-(-rows // columns), 1))


def _spans(steps: Ints, starts: Ints) -> list[tuple[int, int]]:
    ends = np.append(starts[1:], len(steps))[: len(starts)] - 1
    return list(zip(steps[starts].tolist(), steps[ends].tolist(), strict=True))


def _extremes(
    history: History, quantity: Quantity, statistic: str | None, rows: slice, starts: Ints
) -> _Extremes:
    some = history.curves(
        quantity, statistic, rows=slice(None, None, len(history.steps) // _STEPS_FOR_MEDIAN + 1)
    )
    low, high = np.empty((2, len(starts), len(some.names)))
    width = _BLOCK_CELLS // max(rows.stop - rows.start, 1) + 1
    for start in range(0, len(some.names) if len(starts) else 0, width):
        block = slice(start, start + width)
        curves = history.curves(quantity, statistic, some.names[block], rows)
        low[:, block] = _signed(np.minimum, np.inf, curves, starts)
        high[:, block] = _signed(np.maximum, 0, curves, starts)
    is_blank = (low == np.inf) & (high == 0)
    return _Extremes(some.names, low, high, ~is_blank, _median(some.values))


def _signed(extreme: np.ufunc, blank: float, curves: Curves, starts: Ints) -> Array:
    """The extreme size in each span, with the sign of the value that has it."""
    sizes = np.abs(curves.values)
    found: Array = extreme.reduceat(np.where(curves.known, sizes, blank), starts)
    if (is_negative := curves.values < 0).any():
        of_negatives = extreme.reduceat(np.where(is_negative, sizes, blank), starts)
        found[(found == of_negatives) & (found != blank)] *= -1
    return found


def _median(values: Array) -> Array:
    """Of each column's finite values, by size."""
    finite = np.isfinite(values)
    padded = np.vstack([np.where(finite, values, np.nan), np.full(values.shape[1], np.nan)])
    columns, middle = np.arange(values.shape[1]), np.maximum(finite.sum(0) - 1, 0) // 2
    median: Array = padded[np.argsort(np.abs(padded), 0)[middle, columns], columns]
    return median


def _map(columns: list[tuple[int, int]], extremes: _Extremes) -> CurveMap:
    """A cell shows its highest, unless that is ordinary and its lowest is far less so."""
    names, low, high, known, usual = extremes
    with np.errstate(all="ignore"):
        is_dip = (10 * np.abs(low) < np.abs(usual)) & (np.abs(high) < 3 * np.abs(usual))
    cells = [*map(_cells, np.where(is_dip, low, high).T, known.T)]
    return CurveMap(names, columns, cells, _cells(usual, ~np.isnan(usual)))


def _cells(values: Array, known: Array) -> list[Cell]:
    pairs = zip(values.tolist(), known.tolist(), strict=True)
    return [json_number(float(f"{value:.6g}")) if is_known else None for value, is_known in pairs]
