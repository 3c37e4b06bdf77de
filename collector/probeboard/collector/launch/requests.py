"""Tells where one request ends and the next begins, in a program that does not train."""

from __future__ import annotations

import inspect
import re
from collections.abc import Mapping
from types import FrameType
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from probeboard.collector.launch.models import Models, callers

if TYPE_CHECKING:
    from probeboard.collector.launch.observer import Framework

_POSITIONS = ("positions", "position_ids", "cache_position", "input_pos", "start_pos")
_ENGINES = ("vllm", "sglang")
_WARMING_UP = re.compile(r"dummy|warm(ing)?_?up|profile_run|capture")


class Request:
    """The calls of one step: a prompt's, and those that decode from it."""

    def __init__(self, framework: Framework, models: Models) -> None:
        self._framework = framework
        self._frame = _generating_frame(models)
        self._called: set[int] = set()  # in this round
        self._next_positions: set[int] = set()
        self._ids: NDArray[Any] | None = None
        self._has_prompt = False  # of more than one token

    def takes(self, module: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> bool:
        """Whether the call belongs here: it does, unless it starts the same module afresh."""
        inputs = _named(getattr(module, self._framework.forward_method), args, kwargs)
        integers = {name: self._integers(value) for name, value in inputs.items()}
        positions = next((integers[n] for n in _POSITIONS if integers.get(n) is not None), None)
        ids = next((one for one in integers.values() if one is not None and one.ndim == 2), None)
        starts, ends = _runs(positions)
        if id(module) in self._called:
            is_continued = (
                any(frame is self._frame for frame in callers())
                or bool(starts & self._next_positions)
                or any(map(_is_filled_cache, inputs.values()))
                or (positions is None and self._goes_on(ids))
                or (positions is not None and positions.ndim == 0 and positions > 0)
            )
            if not is_continued:
                return False
            self._called.clear()
        self._called.add(id(module))
        self._next_positions |= {end + 1 for end in ends}
        if ids is not None:
            self._ids = ids
            self._has_prompt |= ids.shape[1] > 1
        return True

    def _integers(self, value: object) -> NDArray[Any] | None:
        return np.array(value) if type(value) is int else self._framework.integers(value)

    def _goes_on(self, ids: NDArray[Any] | None) -> bool:
        """With one token for each sequence after a longer prompt, or the same ones and one more."""
        if ids is None or self._ids is None:
            return False
        return self._has_prompt if ids.shape[1] == 1 else np.array_equal(ids[:, :-1], self._ids)


def is_warming_up() -> bool:
    """Before it serves, an engine runs made-up batches to measure memory and record graphs."""
    return any(
        frame.f_globals.get("__name__", "").startswith(_ENGINES)
        and _WARMING_UP.search(frame.f_code.co_name)
        for frame in callers()
    )


def _generating_frame(models: Models) -> FrameType | None:
    """That of a `generate`, or else of the outermost method of a model that is running."""
    found = None
    for frame in callers():
        code = frame.f_code
        if code.co_name == "generate":
            return frame
        if code.co_varnames[:1] == ("self",) and frame.f_locals.get("self") in models:
            found = frame
    return found


def _named(forward: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    try:
        names = list(inspect.signature(forward).parameters)
    except (TypeError, ValueError):  # TorchScript's has no signature
        names = []
    names += map(str, range(len(names), len(args)))
    return {**dict(zip(names, args)), **kwargs}


def _runs(positions: NDArray[Any] | None) -> tuple[set[int], set[int]]:
    """Where each stretch of consecutive positions starts and ends. A batch may pack several."""
    if positions is None or not positions.size:
        return set(), set()
    rows = np.atleast_2d(positions)
    breaks = np.diff(rows) != 1
    starts = {*rows[..., 0].ravel().tolist(), *rows[..., 1:][breaks].tolist()}
    return starts, {*rows[..., -1].ravel().tolist(), *rows[..., :-1][breaks].tolist()}


def _is_filled_cache(value: Any) -> bool:
    try:
        return hasattr(type(value), "get_seq_length") and bool(value.get_seq_length())
    except (ValueError, IndexError, NotImplementedError):  # a recurrent model's has no length
        return False
