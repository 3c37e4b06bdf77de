"""The steps and ranks that folders' names tell, in every format."""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

_STEP = re.compile(r"step_?(\d{1,9})")
_RANK = re.compile(r"(?:mp_)?rank_?(\d{1,9})")
_RANK_WITHIN = re.compile(r"rank(\d{1,9})")
_UNRANKED = re.compile(r"rank|proc(\d{1,18})")  # msprobe's, outside any process group
_GRAPH_RANK = re.compile(r"rank_\d{1,9}")
_GRAPH_STEP = re.compile(r"(?:step_?)?(\d{1,9})")


class Position(NamedTuple):
    step: int = 0
    rank: int = 0


def step_of(name: str) -> int | None:
    return _number(_STEP.fullmatch(name))


def rank_of(name: str) -> int | None:
    return _number(_RANK.fullmatch(name))


def rank_within(name: str) -> int | None:
    """msprobe's monitor and dispatch put the rank between a time and an id."""
    return _number(_RANK_WITHIN.search(name))


def process_of(name: str) -> int | None:
    """The id of a process that had no rank, or 0 if its folder gives none."""
    found = _UNRANKED.fullmatch(name)
    return int(found[1] or 0) if found else None


def is_graph_rank(name: str) -> bool:
    """MindSpore's graph dumps have `rank_0` above their steps, where others have it below."""
    return _GRAPH_RANK.fullmatch(name) is not None


def graph_step_of(name: str) -> int | None:
    """MindSpore may name a step by its bare number."""
    return _number(_GRAPH_STEP.fullmatch(name))


def is_numbered(name: str) -> bool:
    return step_of(name) is not None or rank_of(name) is not None


def tells_position(name: str) -> bool:
    """Whether some reader takes a step or a rank from it, so that an upload must keep it."""
    is_dispatch = name.startswith("msprobe_") and rank_within(name) is not None
    return is_numbered(name) or is_dispatch or process_of(name) is not None


def position_of(names: Iterable[str]) -> Position:
    """From the innermost folders that tell a step and a rank."""
    step = rank = 0
    for name in names:
        step = step if (found := step_of(name)) is None else found
        rank = rank if (found := rank_of(name)) is None else found
    return Position(step, rank)


def _number(found: re.Match[str] | None) -> int | None:
    return int(found[1]) if found else None
