"""How codes and figures are spelled on the way out."""

import math
from enum import IntEnum
from typing import Literal, TypeAlias

from probeboard.analysis.results import JsonNumber, json_number
from probeboard.trace.arrays import ABSENT

PhaseName: TypeAlias = Literal["forward", "backward", "optimizer"]
StatusName: TypeAlias = Literal[
    "unchecked", "equal", "noise", "golden_only", "target_only", "unreadable", "inherited", "born"
]


def label(member: IntEnum) -> str:
    return member.name.lower()


def optional(index: int) -> int | None:
    return None if index == ABSENT else int(index)


def figure(value: float, nan_is_data: bool = False) -> JsonNumber | None:
    """None for a figure that is not known."""
    return None if math.isnan(value) and not nan_is_data else json_number(float(value))
