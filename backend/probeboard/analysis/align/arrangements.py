"""Finds how a checkpoint's fused weight orders its parts' rows, and joins the parts likewise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from probeboard.analysis.align.fusions import Merge
from probeboard.analysis.align.matching import Fusion
from probeboard.core.errors import InputError
from probeboard.trace import Trace
from probeboard.trace.arrays import Array, Floats
from probeboard.trace.dump import TensorSource

_SAMPLED_COLUMNS = 16


class Arrangement(NamedTuple):
    """Each of `groups` has a run of rows from each part, in this order. One group is end to end."""

    order: tuple[int, ...]
    groups: int

    def join(self, parts: Sequence[Array]) -> Array:
        grouped = [parts[one].reshape(self.groups, -1, *parts[one].shape[1:]) for one in self.order]
        return np.concatenate(grouped, axis=1).reshape(-1, *parts[0].shape[1:])


@dataclass(frozen=True)
class _JoinedTensors:
    source: TensorSource
    joined: dict[str, tuple[Arrangement, list[str]]]

    def load(self, location: str) -> Array:
        if location not in self.joined:
            return self.source.load(location)
        arrangement, parts = self.joined[location]
        return arrangement.join([self.source.load(part) for part in parts])

    def verify(self, location: str) -> None:
        for part in self.joined[location][1] if location in self.joined else [location]:
            self.source.verify(part)


def find_arrangements(
    target: Trace, golden: Trace, merges: list[Merge]
) -> dict[Fusion, Arrangement]:
    """For checkpoints, the arrangement that brings each fusion's rows closest."""
    found = {}
    for merge in merges:
        whole, split = (target, golden)[:: 1 if merge.fusion.in_target else -1]
        shapes = [whole.slots.shape[merge.fused], *split.slots.shape[merge.parts]]
        rows = [shape[0] for shape in shapes]
        if {*map(len, shapes)} != {2} or rows[0] != sum(rows[1:]) or merge.fusion in found:
            continue
        try:
            fused, parts = _sample(whole, merge.fused), [_sample(split, s) for s in merge.parts]
        except InputError:  # measuring reports it
            fused, parts = np.zeros(rows[0]), [np.zeros(count) for count in rows[1:]]
        common = math.gcd(*rows[1:])
        choices = [
            Arrangement(order, groups)
            for groups in range(1, common + 1)
            if common % groups == 0
            for order in permutations(range(len(parts)))
        ]
        gaps = [np.nansum(np.abs(one.join(parts) - fused)) for one in choices]
        found[merge.fusion] = choices[int(np.argmin(gaps))]
    return found


def _sample(trace: Trace, slot: int) -> Floats:
    """A number for each row."""
    assert trace.tensors
    rows = trace.tensors.load(trace.slots.location[slot])[:, :_SAMPLED_COLUMNS]
    sums: Floats = rows.astype(np.float64).sum(axis=1)
    return sums


def with_joined_tensors(
    merged: Trace, stored: Trace, merges: list[Merge], arrangements: dict[Fusion, Arrangement]
) -> Trace:
    """Each lead's file is then all the parts' files. A bias is arranged as its weight is."""
    locations, joined = merged.slots.location.copy(), {}
    for merge in merges:
        arrangement = arrangements.get(merge.fusion)
        shapes = stored.slots.shape[merge.parts]
        if not arrangement or locations[merge.lead] or not all(shapes):
            continue
        if all(one[0] % arrangement.groups == 0 and one[1:] == shapes[0][1:] for one in shapes):
            parts = stored.slots.location[merge.parts].tolist()
            locations[merge.lead] = " + ".join(parts)
            joined[locations[merge.lead]] = arrangement, parts
    if not (joined and stored.tensors):
        return merged
    slots = replace(merged.slots, location=locations)
    return replace(merged, slots=slots, tensors=_JoinedTensors(stored.tensors, joined))
