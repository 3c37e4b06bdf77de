"""A tensor, or the difference of two, over two of its axes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probeboard.analysis.results import JsonNumber, json_number
from probeboard.analysis.views.slabs import Bins, fold, sizes, slabs
from probeboard.trace.arrays import Array

MAX_ROWS, MAX_COLUMNS = 64, 128

_MAX_SPELLED_CELLS = 1024
_MAX_SPELLED_ELEMENTS = 1 << 22  # behind those cells, along the other axes


@dataclass(frozen=True)
class Element:
    index: list[int]
    values: list[JsonNumber]  # of each side
    size: JsonNumber  # of the difference, or of the one value


@dataclass(frozen=True)
class Grid:
    """A cell is the largest size in its stretch, so one bad element cannot be averaged away."""

    rows: Bins
    columns: Bins
    sizes: list[list[JsonNumber]]
    elements: list[list[Element]] | None  # the one behind each cell, once there are few enough


def grid(arrays: Sequence[Array], window: Sequence[range], y: int, x: int) -> Grid:
    rows, columns = Bins.over(window[y], MAX_ROWS), Bins.over(window[x], MAX_COLUMNS)
    others = tuple(axis for axis in range(len(window)) if axis not in (y, x))
    largest = np.zeros((len(rows), len(columns)))
    for slab in slabs(arrays, window):
        plane = slab.size.max(axis=others)
        plane, across = fold(np.maximum, plane if y < x else plane.T, 1, columns.of(slab, x))
        plane, down = fold(np.maximum, plane, 0, rows.of(slab, y))
        np.maximum(largest[down, across], plane, out=largest[down, across])
    is_spelled = (
        rows.width == columns.width == 1
        and largest.size <= _MAX_SPELLED_CELLS
        and math.prod(map(len, window)) <= _MAX_SPELLED_ELEMENTS
    )
    cells = [[json_number(size) for size in row] for row in largest.tolist()]
    return Grid(rows, columns, cells, _elements(arrays, window, y, x) if is_spelled else None)


def element(arrays: Sequence[Array], index: Sequence[int]) -> Element:
    values = [np.array([array[tuple(index)]]).astype(np.float64) for array in arrays]
    numbers = [json_number(float(one[0])) for one in (*values, sizes(arrays, values))]
    return Element(list(index), numbers[:-1], numbers[-1])


def _elements(
    arrays: Sequence[Array], window: Sequence[range], y: int, x: int
) -> list[list[Element]]:
    piece = tuple(slice(span.start, span.stop) for span in window)
    size = sizes(arrays, [array[piece].astype(np.float64) for array in arrays])
    order = [y, x, *(axis for axis in range(len(window)) if axis not in (y, x))]
    size = size.transpose(order)

    def worst_behind(row: int, column: int) -> Element:
        behind = size[row, column]
        within = (row, column, *np.unravel_index(behind.argmax(), behind.shape))
        index = [span.start + int(within[order.index(n)]) for n, span in enumerate(window)]
        return element(arrays, index)

    return [[worst_behind(i, j) for j in range(size.shape[1])] for i in range(size.shape[0])]
