"""Opens the golden run of an experiment."""

from __future__ import annotations

import math
import zlib
from collections import defaultdict
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.recording.calls import BACKWARD, INPUT, MODULE, PARAMETER
from probeboard.core import capture
from probeboard.core.errors import InputError
from probeboard.core.folder_names import rank_of, step_of
from probeboard.core.reference import Boundary, GoldenCall, GoldenTensor, Reference, Weight
from probeboard.core.warnings import Clause

_OTHER_FORMATS = "probeboard.library"  # which a training environment may lack
_MAX, _MIN, _NORM = map(capture.SUMMARY_COLUMNS.index, ("max", "min", "norm"))


def open_reference(folder: Path) -> Reference:
    """Raises InputError. The collector reads captures itself, and other dumps by the backend."""
    if not folder.exists():
        raise InputError(folder, "there is no such folder")
    files = {
        (step, rank): file
        for file in folder.glob(f"step*/rank*/{capture.CALLS_FILE}")
        if (step := step_of(file.parent.parent.name)) is not None
        and (rank := rank_of(file.parent.name)) is not None
    }
    if files:
        return Reference(str(folder), files, lambda step, rank: read_calls(files[step, rank]))
    if find_spec(_OTHER_FORMATS) is None:
        raise InputError(
            folder, "it is not a capture, and to read other dumps needs the whole of Probeboard"
        )
    reference: Reference = import_module(f"{_OTHER_FORMATS}.references").open_reference(folder)
    return reference


def read_calls(file: Path) -> list[GoldenCall]:
    """The forward calls of the modules in one step's file, each with its backward calls."""
    header, lists = _read_step(file)
    tensors = file.with_name(header.get("tensors_file") or capture.tensors_file())
    boundaries: dict[int, Boundary] = defaultdict(Boundary)
    weights: dict[int, list[Weight]] = defaultdict(list)
    first_input: dict[int, object] = {}
    kept = {slot: place for slot, *place in lists["tensors"]}
    for slot, (call, number, summary, _) in enumerate(lists["slots"]):
        form = lists["forms"][number]
        if form["kind"] != "tensor" or lists["calls"][call][1] != MODULE:
            continue
        if form["role"] != PARAMETER:
            load = partial(_load, tensors, *kept[slot][:4]) if slot in kept else None
            side = boundaries[call].inputs if form["role"] == INPUT else boundaries[call].outputs
            side[form["key"]] = GoldenTensor(form["dtype"], tuple(form["shape"]), load)
            first_input.setdefault(call, slot in kept and kept[slot][0])
        elif summary != capture.NONE:
            row = lists["summaries"][summary]
            statistics = row[_MAX], row[_MIN], row[_NORM]
            weights[call].append(Weight(math.prod(form["shape"]), statistics))

    calls: dict[int, GoldenCall] = {}
    originals: dict[tuple[str, object], int] = {}
    repeats: dict[int, int] = {}  # reentrant checkpointing differentiates the recomputed call
    for index, row in enumerate(lists["calls"]):
        _, kind, class_name, phase, path, _, twin, _, _, is_recomputed, *_ = row
        if kind != MODULE:
            continue
        if phase == BACKWARD:
            if forward := calls.get(repeats.get(twin, twin)):
                forward.backward.append(boundaries[index])
        elif is_recomputed:  # equal bytes are stored once, so equal inputs have one offset
            repeats[index] = originals.get((path, first_input.get(index)), capture.NONE)
        else:
            weight = max(weights[index], key=lambda one: one.size, default=None)
            calls[index] = GoldenCall(path, class_name, weight, boundaries[index])
            originals[path, first_input.get(index)] = index
    return list(calls.values())


def as_numbers(array: NDArray[Any], dtype: str) -> NDArray[Any]:
    """NumPy has no bfloat16, so the collector holds its bits."""
    if dtype == "bfloat16" and array.dtype == np.uint16:
        return np.asarray(array.astype(np.uint32) << np.uint32(16)).view(np.float32)
    return array


def _read_step(file: Path) -> tuple[dict[str, Any], dict[str, list[Any]]]:
    header: dict[str, Any] = {}
    lists: dict[str, list[Any]] = defaultdict(list)
    tag = None
    try:
        with file.open("rb") as stream:
            for chunk in capture.read_chunks(stream):
                if (tag := chunk.tag) == capture.HEAD:
                    header = chunk.fields
                elif tag == capture.ROWS:
                    tables = capture.Tables.of(chunk)
                    lists["slots"] += tables.slots.tolist()
                    lists["summaries"] += tables.summaries.tolist()
                    for name in ("calls", "forms", "tensors"):
                        lists[name] += chunk.fields.get(name, ())
    except (OSError, ValueError) as error:
        raise InputError(file, getattr(error, "strerror", None) or str(error)) from None
    if tag != capture.END:
        raise InputError(file, Clause.IS_UNFINISHED())
    if header.get("version", capture.VERSION) > capture.VERSION:
        raise InputError(file, "a later release wrote it. Upgrade Probeboard")
    return header, lists


def _load(file: Path, offset: int, dtype: str, shape: list[int], checksum: int) -> NDArray[Any]:
    """Read, not mapped, so that memory holds only the tensors in use."""
    stored = np.uint16 if dtype == "bfloat16" else np.dtype(dtype)
    try:
        array = np.fromfile(file, stored, math.prod(shape), offset=offset)
    except OSError as error:
        raise InputError(file, error.strerror or str(error)) from None
    if zlib.crc32(array.view(np.uint8).data) != checksum:
        raise InputError(file, f"the tensor at byte {offset:,} is cut off or damaged")
    return as_numbers(array, dtype).reshape(shape)
