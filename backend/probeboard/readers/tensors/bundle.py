"""What any tensor file holds, whatever its format."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from probeboard.trace.arrays import Array

UNNAMED = ""  # the key of a tensor that is alone in its file


class Stored(NamedTuple):
    """A tensor that its file lists. `load` raises ValueError if the data is not all there."""

    dtype: str
    shape: tuple[int, ...]
    load: Callable[[], Array]


@dataclass(frozen=True)
class Bundle:
    tensors: dict[str, Stored] = field(default_factory=dict)
    gaps: list[str] = field(default_factory=list)  # why tensors may be missing from the list
    notes: list[str] = field(default_factory=list)
