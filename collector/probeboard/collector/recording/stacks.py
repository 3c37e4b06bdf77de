"""Interns call stacks. Only the frames since the enclosing module's call are walked."""

from __future__ import annotations

import linecache
import os
import sys
from collections.abc import Callable, Hashable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, Generic, TypeVar

from probeboard.core.capture import NONE
from probeboard.core.masking import mask_source

_Zone = TypeVar("_Zone")
_OUR_FOLDER = f"{Path(__file__).parents[2]}{os.sep}"
_MAX_FRAMES = 100
_MAX_CODE_CHARS = 200


class Stacks(Generic[_Zone]):
    """`classify` is asked once for each new run of frames, innermost first, what they are."""

    def __init__(
        self,
        add: Callable[[list[Any]], int],
        classify: Callable[[list[FrameType]], _Zone],
        is_plumbing: Callable[[CodeType], bool],
    ) -> None:
        self._add = add
        self._classify = classify
        self._is_plumbing = is_plumbing
        self._known: dict[Hashable, tuple[int, _Zone]] = {}
        self._codes: list[CodeType] = []  # keeps their ids from being used again

    def here(self, outer: int = NONE, boundary: FrameType | None = None) -> tuple[int, _Zone]:
        """`outer` is the stack of the enclosing module's call, which the frame `boundary` runs."""
        places, frames = [outer], []
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame is not boundary:
            places += (id(frame.f_code), frame.f_lasti)
            frames.append(frame)
            frame = frame.f_back
        key = tuple(places)
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = self._intern(outer, frames)
        return known

    def _intern(self, outer: int, frames: list[FrameType]) -> tuple[int, _Zone]:
        self._codes += [frame.f_code for frame in frames]
        frames = [f for f in frames if not f.f_code.co_filename.startswith(_OUR_FOLDER)]
        shown = [_describe(f) for f in frames if not self._is_plumbing(f.f_code)][:_MAX_FRAMES]
        return self._add([outer, shown]), self._classify(frames)


def _describe(frame: FrameType) -> tuple[str, int, str, str]:
    file, line = frame.f_code.co_filename, frame.f_lineno or 0
    code = mask_source(linecache.getline(file, line).strip()[:_MAX_CODE_CHARS])
    return file, line, frame.f_code.co_name, code
