"""Writes the settings file that `MINDSPORE_DUMP_CONFIG` points at."""

from __future__ import annotations

import importlib
import json
import os
import re
import tempfile
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from probeboard.core.errors import ProbeboardError

_T = TypeVar("_T")

_SETTINGS_FILE = "dump_settings.json"
_TASKS = {  # what is saved, and MindSpore's op_debug_mode
    "tensors": ("tensor", 0),
    "statistics": ("statistic", 0),
    "overflow": ("full", 3),
    "exception": ("tensor", 4),
}
_VALUES = {"all": 0, "inputs": 1, "outputs": 2}
_ON_DEVICE = ("max", "min", "avg", "l2norm")
_NONFINITE_COUNTS = ("nan count", "negative inf count", "positive inf count")
_OTHERS = ("count", "negative zero count", "positive zero count", "zero count", "md5", "hash")
_STATISTICS = {"mean": "avg", **{name: name for name in _ON_DEVICE + _NONFINITE_COUNTS + _OTHERS}}
_NUMBERS = re.compile(r"(\d+)(?:-(\d+))?")
_CARDS = range(16)
_ACCEPTED_PATH = re.compile(r"[A-Za-z0-9_/-]+")


def dump_graph(
    path: str | os.PathLike[str],
    task: str = "tensors",
    *,
    steps: Iterable[int | str] = (),
    cards: Iterable[int | str] = (),
    kernels: Sequence[str] = (),
    values: str = "all",
    statistics: Sequence[str] = (),
    statistics_on_device: bool = False,
    overflow_limit: int = 0,
    device: str | None = None,
) -> Path:
    """Make MindSpore dump its kernels into `path`. Call it before the first graph is compiled.

    `task` is `tensors`, `statistics`, `overflow` or `exception`. `steps` and `cards` hold numbers
    or ranges such as `"4-6"`; they and `kernels` mean all when empty. `device` defaults to
    MindSpore's. Returns the settings file. Raises ProbeboardError for what cannot be done.
    """
    saved_data, debug_mode = _choose("task", task, _TASKS)
    _check_device(task, device or _current_device(), statistics_on_device)
    common: dict[str, object] = {
        "op_debug_mode": debug_mode,
        "dump_mode": int(bool(kernels)),
        "net_name": "Net",
        "iteration": "|".join(map(_spell, _ranges("steps", steps))) or "all",
        "saved_data": saved_data,
        "input_output": _choose("values", values, _VALUES),
        "kernels": [kernels] if isinstance(kernels, str) else list(kernels),
        "support_device": [card for span in _ranges("cards", cards) or [_CARDS] for card in span],
        "file_format": "npy",
    }
    each_kernel: dict[str, object] = {"enable": True, "trans_flag": True}
    if task == "statistics":
        common["statistic_category"] = _categories(statistics, statistics_on_device)
        each_kernel["stat_calc_mode"] = "device" if statistics_on_device else "host"
    if task == "overflow":
        common["overflow_number"] = overflow_limit
        os.environ.setdefault("MS_ASCEND_CHECK_OVERFLOW_MODE", "INFNAN_MODE")
    return _install(Path(path).resolve(), common, each_kernel)


def _choose(option: str, name: str, choices: Mapping[str, _T]) -> _T:
    if name not in choices:
        raise ProbeboardError(f"{option} must be one of {', '.join(choices)}; {name!r} is not")
    return choices[name]


def _current_device() -> str:
    return str(importlib.import_module("mindspore").get_context("device_target"))


def _check_device(task: str, device: str, statistics_on_device: bool) -> None:
    if device.lower() == "ascend":
        return
    if task == "overflow" or (task == "statistics" and device.upper() == "CPU"):
        raise ProbeboardError(
            f"MindSpore cannot run the {task} dump on a {device}. Dump tensors instead: "
            "Probeboard works out their statistics, and `probeboard overflow` finds NaN and Inf"
        )
    if statistics_on_device:
        raise ProbeboardError(f"only an Ascend card can compute statistics, and this is a {device}")
    if task == "exception":
        message = f"on a {device}, an exception dump holds weights but not the kernel that failed"
        warnings.warn(message, stacklevel=3)


def _ranges(option: str, items: Iterable[int | str]) -> list[range]:
    spans = []
    for item in [items] if isinstance(items, (int, str)) else items:
        found = _NUMBERS.fullmatch(str(item))
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else None
        if not span:
            raise ProbeboardError(f'{option} takes numbers and ranges like "4-6", not {item!r}')
        spans.append(span)
    return spans


def _spell(span: range) -> str:
    return str(span[0]) if len(span) == 1 else f"{span[0]}-{span[-1]}"


def _categories(statistics: Sequence[str], on_device: bool) -> list[str]:
    chosen = [_choose("a statistic", name, _STATISTICS) for name in statistics]
    if on_device and not set(chosen) <= set(_ON_DEVICE):
        raise ProbeboardError(f"a card computes only {', '.join(_ON_DEVICE)}")
    return chosen or list(_ON_DEVICE if on_device else _ON_DEVICE + _NONFINITE_COUNTS)


def _install(folder: Path, common: dict[str, object], each_kernel: dict[str, object]) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / _SETTINGS_FILE
    if not _ACCEPTED_PATH.fullmatch(str(folder)):  # MindSpore refuses even a dot, but takes a link
        link = Path(tempfile.mkdtemp(prefix="probeboard-"), "dump")
        link.symlink_to(folder)
        folder, file = link, link.with_name(_SETTINGS_FILE)
    common = {"path": str(folder), **common}
    settings = {"common_dump_settings": common, "e2e_dump_settings": each_kernel}
    draft = file.with_suffix(f".{os.urandom(4).hex()}")  # every rank writes the same file
    draft.write_text(json.dumps(settings, indent=2), encoding="utf-8")
    draft.replace(file)
    os.environ["MINDSPORE_DUMP_CONFIG"] = str(file)
    return file
