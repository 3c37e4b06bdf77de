"""The tensor inspector. Tensors are reduced here, so answers stay small whatever their size."""

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from fastapi import Depends, Query
from fastapi.responses import StreamingResponse

from probeboard.analysis.measure.blocks import paired_blocks
from probeboard.analysis.views.tensor_grid import Grid, grid
from probeboard.analysis.views.tensor_summary import TensorSummary, summarise
from probeboard.api.dependencies import App, Id, attachment
from probeboard.api.routes import sheets
from probeboard.api.routing import api_router
from probeboard.core.errors import ProbeboardError
from probeboard.store import details
from probeboard.store.errors import NotFoundError
from probeboard.store.sheets import Side
from probeboard.store.tensors import tensors_of_row
from probeboard.trace.arrays import Array

router = api_router("/rows/{row}", "tensors", root=sheets.router.prefix)

_WINDOW = r"^(\d{1,18}:\d{1,18})?(,(\d{1,18}:\d{1,18})?)*$"
_NAME_CHARS = 160
_SENT_ELEMENTS = 1 << 20  # at a time


@dataclass(frozen=True)
class TensorView(TensorSummary):
    sides: list[Side]
    shape: list[int]
    added_axes: int  # of length 1, put in front of a vector or a scalar so that it can be drawn


def _saved(app: App, sheet: sheets.Opened, row: Id, side: Side | None = None) -> dict[Side, Array]:
    saved = tensors_of_row(app.store, sheet, row)
    if side and side not in saved:
        raise NotFoundError(f"The {side} run saved no tensor for row {row}.")
    return {side: saved[side]} if side else saved


Saved = Annotated[dict[Side, Array], Depends(_saved)]


def _drawable(saved: Saved) -> dict[Side, Array]:
    """Real, of one shape, and with two axes or more. If shapes differ, the first side alone."""
    first = next(iter(saved.values()))
    if not first.size:
        raise NotFoundError("The tensor has no elements.")
    drawable = {}
    for side, array in saved.items():
        is_complex = array.dtype.kind == "c"
        if array.squeeze().shape == first.squeeze().shape and is_complex == (
            first.dtype.kind == "c"
        ):
            shaped = array.reshape(first.shape)
            parts = shaped[..., None].view(shaped.real.dtype) if is_complex else shaped
            drawable[side] = np.atleast_2d(parts)
    return drawable


Drawable = Annotated[dict[Side, Array], Depends(_drawable)]


@router.get("/tensor")
def summarise_tensor(saved: Saved, tensors: Drawable) -> TensorView:
    """Histograms, the error along each axis, the worst elements, and where NaN and Inf sit."""
    arrays, first = list(tensors.values()), next(iter(saved.values()))
    return TensorView(
        **vars(summarise(arrays)),
        sides=list(tensors),
        shape=list(arrays[0].shape),
        added_axes=arrays[0].ndim - first.ndim - (first.dtype.kind == "c"),
    )


@router.get("/tensor/grid")
def get_tensor_grid(
    tensors: Drawable, y: int = -2, x: int = -1, window: Annotated[str, Query(pattern=_WINDOW)] = ""
) -> Grid:
    """The difference, or with `side` the values' size, over axes `y` and `x`, reduced by maximum.

    `window` has `start:stop` or nothing for each axis, such as `0:1,,64:128`.
    """
    arrays = list(tensors.values())
    shape = arrays[0].shape
    if not all(-len(shape) <= axis < len(shape) for axis in (y, x)) or (y - x) % len(shape) == 0:
        raise ProbeboardError(f"y and x must be two different axes of the shape {list(shape)}.")
    spans = [range(length) for length in shape]
    for axis, text in enumerate(window.split(",")):
        if text and axis < len(shape):
            spans[axis] = spans[axis][slice(*map(int, text.split(":")))]
    if not all(spans) or window.count(",") >= len(shape):
        raise ProbeboardError(f"The window {window} lies outside the shape {list(shape)}.")
    return grid(arrays, spans, y % len(shape), x % len(shape))


@router.get("/tensor.npy", response_class=StreamingResponse)
def download_tensor(saved: Saved, sheet: sheets.Opened, row: Id) -> StreamingResponse:
    """One side's tensor. NumPy has no bfloat16 or fp8, so those are widened to float32."""
    side, array = next(iter(saved.items()))
    (view,) = details.row_views(sheet, [row])
    slot: Any = getattr(view, side) or view.target  # an operator's reference has no slot of its own
    name = f"{slot.name[-_NAME_CHARS:]}.step{sheet.record.step}.rank{sheet.record.rank}.{side}.npy"
    headers = attachment(name)
    return StreamingResponse(_npy(array), headers=headers, media_type="application/octet-stream")


def _npy(array: Array) -> Iterator[bytes]:
    dtype = array.dtype if array.dtype.type.__module__ == "numpy" else np.dtype(np.float32)
    header = io.BytesIO()
    description = {"descr": dtype.str, "fortran_order": False, "shape": array.shape}
    np.lib.format.write_array_header_1_0(header, description)
    yield header.getvalue()
    for block, _ in paired_blocks(array, array, _SENT_ELEMENTS):
        yield block.astype(dtype).tobytes()
