"""A golden run as an experiment needs it: each module's calls, and their tensors on disk.

The collector reads this from a capture. The backend makes it of any other dump, or of an alignment.
"""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray


class GoldenTensor(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    # It gives a dtype that NumPy has, or raises InputError. None if the values were not kept.
    load: Callable[[], NDArray[Any]] | None


class Weight(NamedTuple):
    """What is left of a module's largest weight by a new name, a cast or a transposition."""

    size: int
    statistics: tuple[float, float, float]  # max, min and norm


@dataclass(eq=False)
class Boundary:
    """By key. In backward, `inputs` are the gradients that arrive, `outputs` those that leave."""

    inputs: dict[str, GoldenTensor] = field(default_factory=dict)
    outputs: dict[str, GoldenTensor] = field(default_factory=dict)


@dataclass(eq=False)
class GoldenCall:
    path: str
    class_name: str
    weight: Weight | None = None
    forward: Boundary = field(default_factory=Boundary)
    backward: list[Boundary] = field(default_factory=list)  # one for each pass


@dataclass(frozen=True)
class Reference:
    label: str
    snapshots: Collection[tuple[int, int]]  # steps and ranks
    read: Callable[[int, int], list[GoldenCall]]  # each module's in order. Raises InputError
    has_sketches: bool = True  # otherwise only tensors can show a small error against it
    is_aligned: bool = False  # a comparison has paired it, and it has the target's paths and keys
