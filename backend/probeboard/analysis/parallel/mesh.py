"""Seats the ranks: by pipeline stage, by share of the data, and by share of the model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probeboard.analysis.parallel.survey import EXPERT, MARK_SIZE, Survey, Weight

_DRIFT = 0.3  # copies of a weight stay this near; unrelated shards are about 1.4 apart

Labels = tuple[int, ...]  # for each rank, the number of its class, in order of first appearance


class Seat(NamedTuple):
    stage: int
    data: int  # among the ranks that hold the same weights
    model: int  # which share of the stage's weights it holds


@dataclass(frozen=True)
class Mesh:
    seats: dict[int, Seat]  # by rank

    @property
    def extent(self) -> Seat:
        return Seat(*(max(column) + 1 for column in zip(*self.seats.values(), strict=True)))

    def ranks_of(self, stage: int) -> list[int]:
        return [rank for rank, seat in self.seats.items() if seat.stage == stage]


def infer_mesh(surveys: Sequence[Survey], stage_count: int | None = None) -> Mesh:
    """`surveys` ascend by rank. `stage_count` is the user's word, for where no send is recorded."""
    stages: dict[int, list[Survey]] = defaultdict(list)
    for one, stage in zip(surveys, _stages(surveys, stage_count), strict=True):
        stages[stage].append(one)
    seats = {}
    for stage, members in sorted(stages.items()):
        taken: Counter[int] = Counter()
        for one, share in zip(members, _shares(members), strict=True):
            seats[one.rank] = Seat(stage, taken[share], share)
            taken[share] += 1
    return Mesh(seats)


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
