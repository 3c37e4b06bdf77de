"""A tensor that is gathered from its saved shards when it is asked for, and the plan to do so."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson

from probeboard.analysis.layout.accumulator import GridCoord
from probeboard.core.errors import InputError
from probeboard.core.warnings import Clause
from probeboard.trace import TensorSource, Trace
from probeboard.trace.arrays import Array, Floats, Ints, Objects, objects


class ShardFile(NamedTuple):
    rank: int
    slot: int  # in that rank's trace
    source: TensorSource
    location: str


class Shard(NamedTuple):
    place: GridCoord
    file: ShardFile
    shape: tuple[int, ...]  # with any padding, which is at the end of an axis
    indices: tuple[Ints, ...]  # along each axis of the whole, ascending
    weight: float

    def load(self) -> Array:
        array = self.file.source.load(self.file.location)
        if array.size != math.prod(self.shape):
            cause = Clause.HAS_OTHER_SHAPE(found=list(array.shape), stated=list(self.shape))
            raise InputError(self.file.location, cause)
        unpadded: Any = (..., *(slice(len(own)) for own in self.indices))
        kept: Array = array.reshape(self.shape)[unpadded]
        return kept


@dataclass(frozen=True)
class ShardedTensor:
    """The weighted sum of its shards."""

    shape: tuple[int, ...]
    shards: Sequence[Shard]

    def whole(self) -> Array:
        area = sum(math.prod(map(len, shard.indices)) for shard in self.shards)
        is_plain = area == math.prod(self.shape) and all(shard.weight == 1 for shard in self.shards)
        first = self.shards[0].load()
        if is_plain and len(self.shards) == 1:
            return first
        whole = np.zeros(self.shape, first.dtype if is_plain else _wide(first))
        for shard in self.shards:
            if is_plain:
                whole[_index(shard.indices)] = shard.load()
            else:
                whole[_index(shard.indices)] += shard.load().astype(whole.dtype) * shard.weight
        return whole

    def sample(self, wanted: Sequence[Ints]) -> Floats:
        """The elements at these indices of each axis."""
        sample = np.zeros([*map(len, wanted)])
        for shard in self.shards:
            axes = [*zip(shard.indices, wanted, strict=True)]
            nearest = [np.minimum(own.searchsorted(some), len(own) - 1) for own, some in axes]
            held = [own[at] == some for (own, some), at in zip(axes, nearest, strict=True)]
            if all(one.any() for one in held):
                elements = shard.load()[np.ix_(*map(np.compress, held, nearest))]
                sample[np.ix_(*held)] += np.real(elements).astype(np.float64) * shard.weight
        return sample


@dataclass(frozen=True)
class ShardedTensors:
    """A `TensorSource` for a joined trace."""

    by_location: Mapping[str, ShardedTensor]

    def load(self, location: str) -> Array:
        with np.errstate(all="ignore"):
            return self.by_location[location].whole()

    def verify(self, location: str) -> None:
        for shard in self.by_location[location].shards:
            shard.file.source.verify(shard.file.location)


@dataclass(frozen=True)
class GatherPlan:
    """The part of a layout plan that is stored with a result: where each saved shard belongs.

    It names ranks and slots, not files, so it holds wherever the run is moved.
    """

    slot: Ints  # of the joined trace, ascending
    # JSON: [shape, [[place, rank, slot, shape, ranges of indices by axis, weight], ...]]
    shards: Objects

    @classmethod
    def of(cls, joined: Trace) -> "GatherPlan":
        if not isinstance(joined.tensors, ShardedTensors):  # it was joined by token
            return cls(np.zeros(0, np.int64), objects(()))
        slots = np.flatnonzero(joined.slots.location.astype(bool))
        tensors = map(joined.tensors.by_location.__getitem__, joined.slots.location[slots])
        return cls(slots, objects(map(_as_json, tensors)))

    def gather(self, slot: int, file_of: Callable[[int, int], ShardFile]) -> Array | None:
        """None if the tensor was not joined. `file_of` takes a rank and one of its slots."""
        if not len(found := self.shards[self.slot == slot]):
            return None
        whole, listed = orjson.loads(found[0])
        shards = [
            Shard(tuple(place), file_of(rank, own), tuple(shape), _from_ranges(ranges), weight)
            for place, rank, own, shape, ranges, weight in listed
        ]
        with np.errstate(all="ignore"):
            return ShardedTensor(tuple(whole), shards).whole()


def _as_json(tensor: ShardedTensor) -> str:
    shards = [
        (one.place, *one.file[:2], one.shape, [*map(_ranges, one.indices)], one.weight)
        for one in tensor.shards
    ]
    return orjson.dumps([tensor.shape, shards], option=orjson.OPT_SERIALIZE_NUMPY).decode()


def _ranges(indices: Ints) -> list[tuple[int, int]]:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    return [(int(run[0]), int(run[-1]) + 1) for run in runs]


def _from_ranges(axes: list[list[tuple[int, int]]]) -> tuple[Ints, ...]:
    return tuple(np.concatenate([np.arange(*run) for run in runs]) for runs in axes)


def _wide(array: Array) -> type[np.generic]:
    return np.complex128 if array.dtype.kind == "c" else np.float64


def _index(indices: Sequence[Ints]) -> Any:
    """Slices where they will do, which are many times quicker."""
    if all(len(one) and one[-1] - one[0] == len(one) - 1 for one in indices):
        return tuple(slice(one[0], one[-1] + 1) for one in indices)
    return np.ix_(*indices)
