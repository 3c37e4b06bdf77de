"""The sums that a block of elements reduces to, and how those of many blocks make a summary."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from probeboard.core import dtypes
from probeboard.core.sketch import WIDTH
from probeboard.core.token_sketch import Axes

# A block's sums are one vector: these, then the sketch's column sums, then its row sums.
# TOTAL and SQUARES are of the plain values over SCALE; the next two, of masks over their limit.
MAX, MIN, SCALE, TOTAL, SQUARES, MASK_TOTAL, MASK_SQUARES = range(7)
NAN, PLUS_INF, MINUS_INF, ZERO, MASK, SATURATED = range(7, 13)
MOMENTS = 13
COLUMNS, ROWS = slice(MOMENTS, MOMENTS + WIDTH), slice(MOMENTS + WIDTH, MOMENTS + 2 * WIDTH)
SUMS = ROWS.stop

_TINY = 2.0**-120  # a normal number in float32, so devices that flush subnormals can divide by it


class Reduced(NamedTuple):
    """What a device makes of a run of elements."""

    moments: NDArray[np.float64]  # a row for each block
    sketch: NDArray[np.float64]
    fingerprint: int | None  # exact, in whatever order the device adds


class Pending(Protocol):
    """A result that a device may not have delivered yet."""

    def poll(self) -> bool:
        """Whether it has arrived. This never waits, and is only for the writer thread."""

    def result(self) -> Any:
        """Waits for it, if need be."""


class Backend(Protocol):
    """Arithmetic on one kind of array. Only `to_host` waits for a device to catch up."""

    def reduce(self, array: Any, dtype: str, start: int) -> list[Any]:
        """Of a real array whose first element has the index `start`.

        The host gives the sums of each block, and a device a `Pending` of each `Reduced`.
        """

    def fetch(self, array: Any) -> Pending:
        """The values that a small array has now. bfloat16 comes as uint16."""

    def sketch_tokens(self, array: Any, dtype: str, axes: Axes, size: int) -> Any:
        """As `core.token_sketch` defines it, left where the array lives."""

    def log_probs(self, logits: Any, dtype: str, axes: Axes, ids: NDArray[np.int64]) -> Any:
        """Likewise."""

    def by_token(self, array: Any, axes: Axes) -> Any: ...

    def zeros(self, like: Any, shape: Sequence[int]) -> Any: ...

    def split_complex(self, array: Any) -> tuple[Any, Any]:
        """The magnitudes, and the real and imaginary parts along a new last axis."""

    def to_host(self, array: Any) -> NDArray[Any]:
        """bfloat16 comes as uint16."""


class Elements(NamedTuple):
    """A tensor's values. The array may share its memory, so it must be used at once."""

    array: Any
    dtype: str
    backend: Backend
    # Of a shard: the whole tensor's shape, and the index of the shard's first element.
    within: tuple[tuple[int, ...], tuple[int, ...]] | None = None


def limits(dtype: str) -> tuple[float, float]:
    """The largest finite value, and the threshold of masks."""
    return dtypes.float_format(dtype).largest, dtypes.mask_threshold(dtype)


def guarded_moments(
    values: Any, dtype: str, xp: Any, count: Callable[[Any], Any]
) -> tuple[list[Any], Any]:
    """The moments of any float values, with no branch on them; and the plain values alone.

    `xp` is the values' array library, and `count` counts what is true in one of its arrays.
    """
    largest, mask_at = limits(dtype)
    zeros, finite = xp.zeros_like(values), xp.isfinite(values)
    is_mask = finite & (values <= mask_at)
    plain = xp.where(finite & (values > mask_at), values, zeros)
    scale = abs(plain).max() + _TINY  # squares would overflow, or vanish, without it
    scaled = plain / scale
    masks = xp.where(is_mask, values, zeros) / -largest
    moments = [
        values.max(),
        values.min(),
        scale,
        scaled.sum(),
        (scaled * scaled).sum(),
        masks.sum(),
        (masks * masks).sum(),
        count(xp.isnan(values)),
        count(values == math.inf),
        count(values == -math.inf),
        count(values == 0),
        count(is_mask),
        count(finite & (abs(values) == largest)),
    ]
    return moments, plain


def summarise(blocks: NDArray[np.float64], size: int, dtype: str) -> list[float]:
    """The row of `SUMMARY_COLUMNS` for a tensor of `size` elements."""
    rows = blocks[:, :MOMENTS].tolist()
    counts = [sum(row[column] for row in rows) for column in range(NAN, MOMENTS)]
    nans, plus, minus, _, masks, _ = counts
    total = sum(row[TOTAL] * row[SCALE] for row in rows)
    norm = plain_norm = math.hypot(*(math.sqrt(row[SQUARES]) * row[SCALE] for row in rows))
    if nans:
        return [math.nan] * 4 + [plain_norm, *counts]
    if masks:
        largest = limits(dtype)[0]
        total -= largest * sum(row[MASK_TOTAL] for row in rows)
        norm = math.hypot(norm, largest * math.sqrt(sum(row[MASK_SQUARES] for row in rows)))
    if plus or minus:
        total, norm = (math.inf if plus else 0) - (math.inf if minus else 0), math.inf
    extremes = [max(row[MAX] for row in rows), min(row[MIN] for row in rows)]
    return [*extremes, total / size, norm, plain_norm, *counts]
