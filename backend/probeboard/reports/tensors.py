"""Tensors and calls as terminal text, and a tensor as a file."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from probeboard.analysis.elements import Elements
from probeboard.analysis.inspection import CallDescription, Value
from probeboard.core.errors import InputError
from probeboard.reports.files import replacing
from probeboard.trace.arrays import Array

_SEPARATORS = {".txt": " ", ".csv": ","}


def describe_elements(elements: Elements) -> Iterator[str]:
    yield (
        f"allclose: {'yes' if elements.allclose else 'no'}, with atol {elements.atol:g} and rtol "
        f"{elements.rtol:g}. Misses: {elements.misses:,} of {elements.count:,} elements "
        f"({100 * elements.miss_share:.3g}%)."
    )
    yield f"Cosine {_text(elements.cosine, 9)}, largest difference {_text(elements.max_absolute)}."
    if elements.worst:
        rows = [
            [str(one.index), _text(one.target, 9), _text(one.golden, 9), _text(one.difference),
             "miss" if one.miss else ""]
            for one in elements.worst
        ]  # fmt: skip
        yield ""
        yield from _table([["index", "target", "golden", "difference", ""], *rows])


def describe_values(call: CallDescription) -> Iterator[str]:
    inside = f", in {call.module}" if call.module else ""
    yield f"{call.name}: step {call.step}, rank {call.rank}, {call.phase}{inside}"
    rows = [
        [f"  {value.name.removeprefix(call.name)[1:] or 'value'}", _form(value), _contents(value)]
        for value in call.values
    ]
    yield from _table(rows)
    for value in call.values:
        if value.first_elements:
            more = " ..." if math.prod(value.shape or ()) > len(value.first_elements) else ""
            yield f"  elements: {' '.join(map(_text, value.first_elements))}{more}"
    if call.stack:
        yield "  stack, innermost first:"
    for frame in call.stack:
        yield "    {file}:{line} in {function}  {code}".format_map(frame).rstrip()


def export_tensor(array: Array, path: Path) -> None:
    """NumPy's own files lack bfloat16 and float8, so those widen to float32, which is exact."""
    if array.dtype.type.__module__ != "numpy":
        array = array.astype(np.float32)
    suffix = path.suffix.lower()
    if suffix not in (".npy", *_SEPARATORS):
        raise InputError(path, "its name must end in .npy, .txt or .csv")
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npy":
            np.save(file, array)
        elif array.size:  # a line for each run of the last axis
            rows = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
            np.savetxt(file, rows, "%d" if array.dtype.kind == "b" else "%s", _SEPARATORS[suffix])


def _form(value: Value) -> str:
    return value.dtype if value.shape is None else f"{value.dtype} {value.shape}"


def _contents(value: Value) -> str:
    if value.value is not None:
        return value.value
    if value.summary:
        return _figures(asdict(value.summary))
    parts = _figures(value.statistics), value.checksum, "(saved)" if value.saved else None
    return "  ".join(filter(None, parts))


def _figures(figures: Mapping[str, object]) -> str:
    return "  ".join(f"{name} {_text(figure)}" for name, figure in figures.items())


def _text(figure: object, digits: int = 6) -> str:
    return f"{figure:.{digits}g}" if isinstance(figure, float) else str(figure)


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
