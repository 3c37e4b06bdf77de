"""Gives each rank's modules the paths that they have in the whole model."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from probeboard.analysis.parallel.mesh import Mesh, copies_of
from probeboard.analysis.parallel.survey import EXPERT, Survey

_LAYER = re.compile(r"((?:[^.]+\.)*?)(\d+)((?:\..*)?)")  # at the first part that is a number


@dataclass(frozen=True)
class Chunk:
    """A virtual stage, or a whole stage that has none."""

    stage: int
    place: int  # in the order in which the forward pass runs them
    prefix: str  # which the rank puts before its paths
    shifts: Mapping[str, int] = field(default_factory=dict)  # of layer numbers, by what precedes
    repeated: frozenset[str] = frozenset()  # modules with weights, named as in an earlier chunk

    def whole_path(self, path: str) -> str:
        path = f"{path}.".removeprefix(self.prefix)[:-1]
        if (layer := _LAYER.fullmatch(path)) and layer[1] in self.shifts:
            return f"{layer[1]}{int(layer[2]) + self.shifts[layer[1]]}{layer[3]}"
        return f"stage{self.place}.{path}".rstrip(".") if path in self.repeated else path


def number_chunks(
    stages: Mapping[int, tuple[Survey, Sequence[str]]], first_layers: Sequence[Sequence[int]]
) -> list[Chunk]:
    """`stages` has a rank of each, with its prefixes. Virtual stages go round the ranks."""
    order = sorted(
        (first_layers[stage][turn] if first_layers else turn, stage, prefix)
        for stage, (_, prefixes) in stages.items()
        for turn, prefix in enumerate(prefixes)
    )
    chunks: list[Chunk] = []
    following: dict[str, int] = {}  # the next layer number
    named: set[str] = set()
    for place, (first, stage, prefix) in enumerate(order):
        one = stages[stage][0]
        absent = stage - (chunks[-1].stage + 1 if chunks else 0)  # stages just before this one
        shifts = {}
        for stem, numbers in _layers(_within(one.paths, prefix)).items():
            start = following.get(stem, 0) + max(absent, 0) * len(numbers)
            shifts[stem] = first - min(numbers) if first_layers else max(start - min(numbers), 0)
            following[stem] = max(numbers) + shifts[stem] + 1
        owners = {name.rpartition(".")[0] for name in _within(one.weights, prefix)}
        chunks.append(Chunk(stage, place, prefix, shifts, frozenset(owners & named)))
        named |= owners
    return chunks


def _within(paths: Iterable[str], prefix: str) -> Iterator[str]:
    return (path.removeprefix(prefix) for path in paths if path.startswith(prefix))


def _layers(paths: Iterable[str]) -> dict[str, set[int]]:
    layers = defaultdict(set)
    for layer in filter(None, map(_LAYER.fullmatch, paths)):
        layers[layer[1]].add(int(layer[2]))
    return layers


class Experts(NamedTuple):
    """What each rank holds of a layer's experts."""

    held: int
    size: int  # of an expert's first weight
    are_numbered_alike: bool  # on all ranks

    @classmethod
    def of(cls, surveys: Sequence[Survey]) -> "Experts | None":
        held = [
            {int(found[2]) for p in one.paths if (found := EXPERT.search(p))} for one in surveys
        ]
        weights = (w for one in surveys for n, w in one.weights.items() if "#" in n)
        if (first := next(weights, None)) is None or not any(held):
            return None
        alike = sum(0 in numbers for numbers in held) == sum(map(bool, held))
        count = max(max(numbers) - min(numbers) + 1 for numbers in held if numbers)
        return cls(count, first.size, alike)


def expert_shifts(surveys: Sequence[Survey], mesh: Mesh, other: Experts | None) -> dict[int, int]:
    """By rank, the number of its first expert. Empty unless the ranks hold different experts.

    Equally many experts as the other run has are each cut into shards instead.
    """
    ours = Experts.of(surveys)
    if ours is None or other is None or ours.held == other.held:
        return {}
    shards = max(other.size // max(ours.size, 1), 1)
    shifts: dict[int, int] = {}
    for stage in {seat.stage for seat in mesh.seats.values()}:
        members = [one for one in surveys if mesh.seats[one.rank].stage == stage]
        firsts = [next((w for n, w in one.weights.items() if "#" in n), None) for one in members]
        for one, share in zip(members, copies_of(firsts), strict=True):
            shifts[one.rank] = share // shards * ours.held
    if not any(shifts.values()):
        return {}
    return shifts if ours.are_numbered_alike else dict.fromkeys(shifts, 0)


def shift_expert(path: str, shift: int) -> str:
    return EXPERT.sub(lambda found: f"{found[1]}{int(found[2]) + shift}", path) if shift else path
