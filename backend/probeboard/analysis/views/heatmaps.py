"""Modules against layers, steps or ranks. Each cell is the worst call at its place."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from probeboard.analysis.diagnose import Status
from probeboard.analysis.results import JsonNumber
from probeboard.analysis.views.arrays import factorize, narrow, top_of_groups
from probeboard.analysis.views.names import PhaseName, figure, label
from probeboard.analysis.views.outline import Measure, Outline
from probeboard.trace import Phase
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, Objects, objects

Axis: TypeAlias = Literal["layer", "step", "rank"]

MAX_ROWS, MAX_COLUMNS = 120, 128
NO_LAYER = "–"

_MEASURES: tuple[Measure, ...] = get_args(Measure)
_LAYER = re.compile(r"(?:^|(?<=\.))\d{1,9}(?=\.|$)")


@dataclass(frozen=True)
class ModuleCells:
    """One entry for each module and phase. Operators stand in where a dump has no modules."""

    module: Objects
    pattern: Objects  # the module's path with `*` for its layer
    layer: Ints
    phase: Ints
    node: Ints  # this and the rest are by entry and measure
    status: Ints
    value: Floats
    known: Bools
    severity: Floats

    @classmethod
    def of(cls, outline: Outline) -> "ModuleCells":
        is_outside = np.equal(outline.module, np.array(None))
        numbers, names = factorize(np.where(is_outside, outline.operator, outline.module))
        group, keys = factorize(numbers * len(Phase) + outline.phase)
        modules = objects(name or "(root)" for name in names[keys // len(Phase)])
        layers = [_LAYER.search(module) for module in modules]

        def by_measure(columns: list[Array]) -> Array:
            return np.stack([column[top] for column, top in zip(columns, tops, strict=True)], 1)

        severities = [outline.severity(measure) for measure in _MEASURES]
        tops = [top_of_groups(group, severity, len(keys)) for severity in severities]
        return cls(
            module=modules,
            pattern=objects(map(_starred, modules, layers)),
            layer=np.array([int(found[0]) if found else ABSENT for found in layers], np.int32),
            phase=(keys % len(Phase)).astype(np.int8),
            node=narrow(np.stack(tops, 1)),
            status=by_measure([outline.status] * len(tops)),
            value=by_measure([getattr(outline, measure) for measure in _MEASURES]),
            known=by_measure([outline.has_figure(measure) for measure in _MEASURES]),
            severity=by_measure(severities).astype(np.float32),
        )


def _starred(module: str, layer: re.Match[str] | None) -> str:
    return f"{module[: layer.start()]}*{module[layer.end() :]}" if layer else module


@dataclass(frozen=True)
class Heatmap:
    """The last three are by row, then column, with null where there is no data."""

    rows: list[str]  # in the order in which they ran
    columns: list[str]
    truncated: bool  # the worst rows and layers are kept, and the steps or ranks nearest yours
    values: list[list[JsonNumber | None]]
    statuses: list[list[str | None]]
    nodes: list[list[int | None]]


def heatmap(
    sheets: Sequence[tuple[int, ModuleCells]], axis: Axis, measure: Measure, phase: PhaseName
) -> Heatmap:
    """Each of `sheets` comes with its step or rank. Against layers there is only one."""
    at = _MEASURES.index(measure)
    chosen = np.concatenate([cells.phase for _, cells in sheets]) == Phase[phase.upper()]

    def joined(name: str) -> Array:
        columns = [getattr(cells, name) for _, cells in sheets]
        whole = np.concatenate([one[:, at] if one.ndim == 2 else one for one in columns])
        return np.asarray(whole[chosen])

    places = np.concatenate([np.full(len(cells.phase), place) for place, cells in sheets])[chosen]
    row, row_names = factorize(joined("pattern" if axis == "layer" else "module"))
    numbers, column = np.unique(joined("layer") if axis == "layer" else places, return_inverse=True)
    severity = joined("severity")
    rows = _worst(row, severity, len(row_names), MAX_ROWS)
    columns = _worst(column, severity, len(numbers), MAX_COLUMNS)

    kept = np.flatnonzero(np.isin(row, rows) & np.isin(column, columns))
    grid = np.full((len(rows), len(columns)), ABSENT)
    grid[np.searchsorted(rows, row[kept]), np.searchsorted(columns, column[kept])] = range(
        len(kept)
    )
    value, known = joined("value")[kept].tolist(), joined("known")[kept].tolist()
    statuses = objects(map(label, Status))[joined("status")[kept]]

    def laid_out(cells: Sequence[object]) -> list[list[Any]]:
        table: list[list[Any]] = objects([*cells, None])[grid].tolist()
        return table

    return Heatmap(
        rows=row_names[rows].tolist(),
        columns=[NO_LAYER if number == ABSENT else str(number) for number in numbers[columns]],
        truncated=len(kept) < len(row),
        values=laid_out([*map(figure, value, known)]),
        statuses=laid_out(statuses.tolist()),
        nodes=laid_out(joined("node")[kept].tolist()),
    )


def _worst(line: Ints, severity: Floats, lines: int, room: int) -> Ints:
    worst = severity[top_of_groups(line, severity.astype(np.float64), lines)]
    return np.sort(np.argsort(-worst, kind="stable")[:room])
