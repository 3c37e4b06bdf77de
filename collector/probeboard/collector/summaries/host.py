"""Reduces arrays in host memory, where looking at a result costs no wait.

So a block whose extremes are tame skips the passes that look for NaN, Inf and masks.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.summaries import fused, sums
from probeboard.core import sketch, token_sketch
from probeboard.core.capture import SUMMARY_COLUMNS
from probeboard.core.sketch import WIDTH
from probeboard.core.token_sketch import Axes

_TAME = (1e-15, 1e15)  # the squares of such values, and their sums, fit float32
_ONES, _WIDE_ONES = np.ones(WIDTH, np.float32), np.ones(WIDTH)


def widen(raw: NDArray[Any], dtype: str) -> NDArray[Any]:
    """As float32 where that is exact, else as float64."""
    if dtype == "bfloat16" and raw.dtype == np.uint16:
        bits = raw.astype(np.uint32)
        bits <<= np.uint32(16)
        return bits.view(np.float32)
    is_narrow = raw.itemsize < 4 or raw.dtype == np.float32
    return raw.astype(np.float32 if is_narrow else np.float64, copy=False)


class _Arrived(NamedTuple):
    values: NDArray[Any]

    def poll(self) -> bool:
        return True

    def result(self) -> NDArray[Any]:
        return self.values


class _Host:
    log_probs = staticmethod(token_sketch.log_probs)
    by_token = staticmethod(token_sketch.by_token)

    def reduce(self, array: NDArray[Any], dtype: str, start: int) -> list[NDArray[np.float64]]:
        flat, kernels = array.ravel(), fused.kernels_for(array.size)
        return [
            _reduce_span(widen(flat[span.elements], dtype), dtype, span, kernels)
            for span in sketch.spans(start, flat.size)
        ]

    def sketch_tokens(self, array: NDArray[Any], dtype: str, axes: Axes, size: int) -> NDArray[Any]:
        kernels = fused.kernels_for(array.size)
        add = token_sketch.add_in_lanes if kernels is None else kernels.add_in_lanes
        return token_sketch.sketch_tokens(array, dtype, axes, size, add)

    def fetch(self, array: NDArray[Any]) -> _Arrived:
        return _Arrived(array.copy())

    def zeros(self, like: NDArray[Any], shape: Sequence[int]) -> NDArray[Any]:
        return np.zeros(shape, like.dtype)

    def split_complex(self, array: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
        return np.asarray(np.abs(array)), np.stack([array.real, array.imag], axis=-1)

    def to_host(self, array: NDArray[Any]) -> NDArray[Any]:
        return array


HOST = _Host()


@cache
def _tame_range(dtype: str) -> tuple[float, float]:
    largest, mask_at = sums.limits(dtype)
    below = min(largest, _TAME[1])
    return max(mask_at, -below), below


def is_tame(highest: Any, lowest: Any, dtype: str) -> Any:
    """Whether values within these extremes need no scaling, and none of the rare counts."""
    above, below = _tame_range(dtype)
    is_bounded = (highest < below) & (lowest > above)
    is_zero = (highest == 0) & (lowest == 0)
    return is_bounded & ((highest > _TAME[0]) | (lowest < -_TAME[0]) | is_zero)


def _reduce_span(
    values: NDArray[Any], dtype: str, span: sketch.Span, kernels: fused.Kernels | None
) -> NDArray[np.float64]:
    if kernels is not None and values.dtype == np.float32:
        result = np.zeros(sums.SUMS)
        kernels.reduce(values, span, result)
        highest, lowest, _, total = result[: sums.SQUARES].tolist()
        if is_tame(highest, lowest, dtype) and not math.isnan(total):  # its extremes skip a NaN
            return result
    with np.errstate(all="ignore"):
        return _reduce_in_passes(values, dtype, span)


def _reduce_in_passes(values: NDArray[Any], dtype: str, span: sketch.Span) -> NDArray[np.float64]:
    """All passes over the values come before those over their signed copy, for the cache."""
    result = np.zeros(sums.SUMS)
    highest, lowest = float(np.maximum.reduce(values)), float(np.minimum.reduce(values))
    if is_tame(highest, lowest, dtype):
        result[sums.ZERO] = np.count_nonzero(values == 0) if lowest <= 0 <= highest else 0
        total = _total(values)
        grid = _signed_grid(values, span)
        squares = _wide_sum((grid[:, None, :] @ grid[:, :, None]).ravel())
        result[: sums.MASK_TOTAL] = highest, lowest, 1, total, squares
    else:
        result[: sums.MOMENTS], plain = sums.guarded_moments(values, dtype, np, np.count_nonzero)
        grid = _signed_grid(plain, span)
    result[sums.COLUMNS] = _ONES[: span.rows].dot(grid)
    sketch.add_row_sums(result[sums.ROWS], grid.dot(_ONES), span.first_row)
    return result


def _total(values: NDArray[Any]) -> float:
    whole = values.size - values.size % WIDTH
    rest = float(values[whole:].dot(_ONES[: values.size - whole]))
    return _wide_sum(values[:whole].reshape(-1, WIDTH).dot(_ONES)) + rest


def _wide_sum(of_rows: NDArray[Any]) -> float:
    """Sums along short rows, then across them in float64, keep float32's rounding small."""
    return float(of_rows.dot(_WIDE_ONES[: of_rows.size]))


def _signed_grid(values: NDArray[Any], span: sketch.Span) -> NDArray[Any]:
    grid = np.empty(span.rows * WIDTH, values.dtype)
    end = span.lead + values.size
    grid[: span.lead] = grid[end:] = 0
    np.multiply(values, sketch.sign_table()[span.signs], out=grid[span.lead : end])
    return grid.reshape(span.rows, WIDTH)


def summarise_small(
    raw: NDArray[Any], dtype: str
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The summary and the sketch of each row: many small tensors of one size, at one go."""
    values = widen(raw, dtype).astype(np.float64)
    count, size = values.shape
    table = np.zeros((count, len(SUMMARY_COLUMNS)))
    highest, lowest = values.max(axis=1), values.min(axis=1)
    norm = np.sqrt(np.einsum("ij,ij->i", values, values))
    table[:, :5] = np.transpose([highest, lowest, values.mean(axis=1), norm, norm])
    table[:, SUMMARY_COLUMNS.index("zero")] = (values == 0).sum(axis=1)
    for row in np.flatnonzero(~is_tame(highest, lowest, dtype)):
        moments, values[row] = sums.guarded_moments(values[row], dtype, np, np.count_nonzero)
        table[row] = sums.summarise(np.array([moments]), size, dtype)
    span = next(sketch.spans(0, size))
    values *= sketch.sign_table()[span.signs]
    pieces = [values[:, start : start + WIDTH] for start in range(0, size, WIDTH)]
    rows = np.transpose([piece.sum(axis=1) for piece in pieces])
    columns = pieces[0].copy()
    for piece in pieces[1:]:
        columns[:, : piece.shape[1]] += piece
    return table, sketch.project(columns, rows)


def fingerprint(dense: NDArray[Any]) -> Hashable:
    """Changes with any element's bits or place, at a fraction of the cost of a summary.

    It holds exact sums of the words in each row and each column of a grid, so a change escapes
    only if it cancels in both directions.
    """
    if (kernels := fused.kernels_for(dense.size)) is not None:
        return kernels.fingerprint(dense)
    grid = np.ndarray((dense.nbytes // (8 * WIDTH), WIDTH), np.uint64, dense)
    rest = np.ndarray(dense.nbytes - grid.nbytes, np.uint8, dense, grid.nbytes)
    return hash(b"".join((np.add.reduce(grid, 0), np.add.reduce(grid, 1), rest)))  # type: ignore[arg-type]
