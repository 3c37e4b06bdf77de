"""Places ranks in the device mesh, and gives their modules the paths of the whole model."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from probeboard.analysis.layout.survey import EXPERT, MARK_SIZE, Survey, Weight, reconciled

_DRIFT = 0.3  # copies of a weight stay this near; unrelated shards are about 1.4 apart

Labels = tuple[int, ...]  # for each rank, the number of its class, in order of first appearance
_LAYER = re.compile(r"((?:[^.]+\.)*?)(\d+)((?:\..*)?)")  # at the first part that is a number


class MeshCoord(NamedTuple):
    stage: int
    data: int  # among the ranks that hold the same weights
    model: int  # which share of the stage's weights it holds


@dataclass(frozen=True)
class Mesh:
    coords: dict[int, MeshCoord]  # by rank

    @property
    def extent(self) -> MeshCoord:
        return MeshCoord(*(max(column) + 1 for column in zip(*self.coords.values(), strict=True)))

    def ranks_of(self, stage: int) -> list[int]:
        return [rank for rank, coord in self.coords.items() if coord.stage == stage]


def infer_mesh(surveys: Sequence[Survey], stage_count: int | None = None) -> Mesh:
    """`surveys` ascend by rank. `stage_count` is the user's word, for where no send is recorded."""
    surveys = reconciled(surveys)
    stages: dict[int, list[Survey]] = defaultdict(list)
    for one, stage in zip(surveys, _stages(surveys, stage_count), strict=True):
        stages[stage].append(one)
    coords = {}
    for stage, members in sorted(stages.items()):
        taken: Counter[int] = Counter()
        for one, share in zip(members, _shares(members), strict=True):
            coords[one.rank] = MeshCoord(stage, taken[share], share)
            taken[share] += 1
    return Mesh(coords)


def labelled(items: Iterable[Hashable]) -> Labels:
    numbers: dict[Hashable, int] = {}
    return tuple(numbers.setdefault(item, len(numbers)) for item in items)


def copies_of(weights: Sequence[Weight | None]) -> Labels:
    """Which ranks hold one and the same weight, though their copies may have drifted apart."""
    labels = np.array(labelled(one and one.digest for one in weights))
    if labels.any() and all(one and len(one.mark) == MARK_SIZE for one in weights):
        marks = np.array([one.mark for one in weights if one])
        free = np.ones(len(labels), bool)
        while free.any():
            first = free.argmax()
            near = np.linalg.norm(marks - marks[first], axis=1) < _DRIFT * np.linalg.norm(
                marks[first]
            )
            near = free & (near | (labels == labels[first]))
            labels[near], free[near] = labels[first], False
    return labelled(labels.tolist())


def _stages(surveys: Sequence[Survey], count: int | None) -> Sequence[int]:
    if any(one.neighbours for one in surveys):
        return _stages_by_sends(surveys)
    programs = labelled(frozenset(EXPERT.sub("", path) for path in one.paths) for one in surveys)
    # Middle stages may look alike, and then the first says how many ranks a stage has.
    width = len(surveys) // count if count else programs.count(0)
    in_blocks = [place // max(width, 1) for place in range(len(surveys))]
    fits = len(set(zip(in_blocks, programs, strict=True))) == len(set(in_blocks))
    return in_blocks if fits and len(surveys) % max(width, 1) == 0 else programs


def _stages_by_sends(surveys: Sequence[Survey]) -> list[int]:
    """Ranks that send to each other form a pipeline, unless they hold the same weights."""
    pipeline: dict[int, set[int]] = {}
    for one in surveys:
        linked = {one.rank, *one.neighbours}
        linked = linked.union(*(pipeline.get(rank, ()) for rank in linked))
        pipeline.update(dict.fromkeys(linked, linked))
    matrices = {
        one.rank: frozenset(w.digest for w in one.weights.values() if w.is_matrix)
        for one in surveys
    }
    stages: dict[int, int] = {}
    for one in surveys:
        if one.rank not in stages:
            ranks = sorted(pipeline[one.rank])
            stages.update(zip(ranks, labelled(matrices.get(r, r) for r in ranks), strict=True))
    return [stages[one.rank] for one in surveys]


def _shares(members: Sequence[Survey]) -> Labels:
    """A layout cuts a weight among classes of equal size. A fault seldom does."""
    cuts = Counter(
        copies_of([one.weights.get(name) for one in members])
        for name, weight in members[0].weights.items()
        if weight.is_matrix
    )
    shares = (0,) * len(members)
    for cut, _ in cuts.most_common():
        finer = labelled(zip(shares, cut, strict=True))
        if len(set(Counter(finer).values())) == 1:
            shares = finer
    return shares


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
    for stage in {coord.stage for coord in mesh.coords.values()}:
        members = [one for one in surveys if mesh.coords[one.rank].stage == stage]
        firsts = [next((w for n, w in one.weights.items() if "#" in n), None) for one in members]
        for one, share in zip(members, copies_of(firsts), strict=True):
            shifts[one.rank] = share // shards * ours.held
    if not any(shifts.values()):
        return {}
    return shifts if ours.are_numbered_alike else dict.fromkeys(shifts, 0)


def shift_expert(path: str, shift: int) -> str:
    return EXPERT.sub(lambda found: f"{found[1]}{int(found[2]) + shift}", path) if shift else path
