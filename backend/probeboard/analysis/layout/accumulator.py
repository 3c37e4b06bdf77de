"""Accumulates one run's pieces of each value as its ranks are read, so that none need be kept.

A piece is what one rank held in one micro step. Only after the last rank is it clear whether they
are replicas, shards or partial sums, so running totals are kept for all three.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.layout import values
from probeboard.analysis.layout.mesh import MeshCoord
from probeboard.analysis.layout.survey import NO_DIGEST, digests_of
from probeboard.core.sketch import SKETCH_SIZE
from probeboard.trace import MAX, MEAN, MIN, NORM, Count, SlotForm, TensorSource, Trace
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, Objects

DATA, MICRO, MODEL = AXES = range(3)  # of the grid of pieces
MAX_RANK = 8  # of a tensor's shape; further axes are never cut

GridCoord = tuple[int, int, int]  # in the grid


class Saved(NamedTuple):
    """The tensors of one piece. The columns are by the accumulator's slots."""

    rank: int
    source: TensorSource
    slot: Ints  # in the rank's own trace
    location: Objects
    shape: Objects


class ShardAccumulator:
    """Every column is by the skeleton's slots."""

    def __init__(self, slots: int, grid: GridCoord) -> None:
        self.grid = grid
        self.digests = np.full((*grid, slots), NO_DIGEST, np.uint32)
        self.norms = np.full((*grid, slots), np.nan, np.float32)
        self.count = np.zeros(slots, np.int64)
        self.size = np.zeros(slots)  # of all pieces together, as is the next
        self.lengths = np.zeros((slots, MAX_RANK), np.int64)
        self.first, self.furthest = values.unknown(slots), values.unknown(slots)
        # Pieces by their flat index: the first, the furthest from it, and those with the extremes.
        self.first_piece, self.furthest_piece, self.highest, self.lowest = np.full(
            (4, slots), ABSENT
        )
        self.saved: dict[tuple[int, GridCoord], Saved] = {}  # by stage and place
        self._gap = np.zeros(slots)
        self._statistics = np.tile([-np.inf, np.inf, 0, 0], (slots, 1))  # then two running sums
        self._known = np.ones((slots, 4), bool)
        self._counts = np.zeros((slots, len(Count)), np.int64)
        self._plain_squares = np.zeros(slots)
        self._sketch = np.zeros((slots, SKETCH_SIZE))

    @np.errstate(all="ignore")
    def add(self, trace: Trace, coord: MeshCoord, ours: Ints, micro_steps: Ints) -> None:
        """`ours` and `micro_steps` are by the trace's slots."""
        slots, digests = trace.slots, digests_of(trace.slots)
        lengths = np.array([*map(_lengths, slots.forms)], np.int64).reshape(-1, MAX_RANK)
        for micro_step in range(self.grid[MICRO]):
            own = np.flatnonzero((micro_steps == micro_step) & (ours != ABSENT))
            at, place = ours[own], (coord.data, micro_step, coord.model)
            piece = int(np.ravel_multi_index(place, self.grid))
            new = values.values_of(slots, own)
            self.digests[place][at], self.norms[place][at] = (
                digests[own],
                new["statistics"][:, NORM],
            )
            self._keep_copies(at, new, piece, slots.size[own])
            self.count[at] += 1
            self.size[at] += slots.size[own]
            self.lengths[at] += lengths[slots.form[own]]
            holds = slots.size[own] > 0
            self._add_up(at[holds], new[holds], piece, slots.size[own][holds])
            if trace.tensors and slots.location[own].astype(bool).any():
                location, shape = np.full((2, len(self.count)), None, object)
                location[at], shape[at] = slots.location[own], slots.shape[own]
                slot = np.full(len(self.count), ABSENT)
                slot[at] = own
                self.saved[coord.stage, place] = Saved(
                    trace.rank, trace.tensors, slot, location, shape
                )

    def _keep_copies(self, at: Ints, new: Array, piece: int, size: Floats) -> None:
        is_first = self.count[at] == 0
        self.first[at[is_first]], self.first_piece[at[is_first]] = new[is_first], piece
        first = self.first[at]
        gap = np.nan_to_num(values.distance(new, first, size)) + (new["value"] != first["value"])
        further = is_first | (gap > self._gap[at])
        self.furthest[at[further]], self.furthest_piece[at[further]] = new[further], piece
        self._gap[at[further]] = gap[further]

    def _add_up(self, at: Ints, new: Array, piece: int, size: Floats) -> None:
        total, statistics = self._statistics[at], new["statistics"]
        # NaN outdoes any number, and the first rank that has it keeps the credit.
        higher = ~(statistics[:, MAX] <= total[:, MAX]) & ~np.isnan(total[:, MAX])
        lower = ~(statistics[:, MIN] >= total[:, MIN]) & ~np.isnan(total[:, MIN])
        self.highest[at[higher]], self.lowest[at[lower]] = piece, piece
        total[higher, MAX], total[lower, MIN] = statistics[higher, MAX], statistics[lower, MIN]
        total[:, MEAN] += statistics[:, MEAN] * size
        total[:, NORM] += statistics[:, NORM] ** 2
        self._statistics[at] = total
        self._known[at] &= new["known"]
        self._counts[at] += new["counts"]
        self._plain_squares[at] += new["plain_norm"] ** 2
        self._sketch[at] += new["sketch"]

    @cached_property
    def extents(self) -> Ints:
        """For each axis of the grid, at how many places along it the value has pieces."""
        present = self.digests != NO_DIGEST
        others = ((MICRO, MODEL), (DATA, MODEL), (DATA, MICRO))
        return np.stack([present.any(axis=axes).sum(axis=0) for axes in others], axis=1)

    @cached_property
    def varies(self) -> Bools:
        """For each axis of the grid, whether pieces differ along it."""
        digests, present = self.digests, self.digests != NO_DIGEST
        differ = (present & (digests != digests.max(axis=axis, keepdims=True)) for axis in AXES)
        return np.stack([one.any(axis=tuple(AXES)) for one in differ], axis=1)

    def unvarying(self) -> Array:
        """The values that are the same in every piece. Nothing is known of the others."""
        held = self.first.copy()
        held[self.varies.any(axis=1)] = values.unknown(1)
        return held

    def place_of(self, piece: int) -> GridCoord:
        data, micro_step, model = map(int, np.unravel_index(piece, self.grid))
        return data, micro_step, model

    def distinct(self, slot: int) -> int:
        digests = self.digests[..., slot]
        return len(np.unique(digests[digests != NO_DIGEST]))

    @np.errstate(all="ignore")
    def laid_out(self, at: Ints, parts: Ints) -> Array:
        """The values that `parts` pieces make side by side. The other pieces are their copies."""
        share, total, whole = parts / self.count[at], self._statistics[at], values.unknown(len(at))
        total[:, MEAN] /= self.size[at]
        total[:, NORM] = np.sqrt(total[:, NORM] * share)
        whole["statistics"], whole["known"] = total, self._known[at]
        whole["counts"] = np.maximum(np.round(self._counts[at] * share[:, None]), ABSENT)
        whole["plain_norm"] = np.sqrt(self._plain_squares[at] * share)
        whole["sketch"] = self._sketch[at] * share[:, None]
        return whole

    @np.errstate(all="ignore")
    def summed(self, at: Ints, parts: Ints) -> Array:
        """The sums of the pieces at each place. Of the statistics only the mean adds up."""
        total, whole = self._statistics[at], values.unknown(len(at))
        size = self.size[at] * parts / self.count[at]
        whole["counts"], whole["sketch"] = 0, self._sketch[at]
        whole["plain_norm"] = values.sketch_norms(whole)
        statistics, known = whole["statistics"], whole["known"]
        statistics[:, MEAN], known[:, MEAN] = total[:, MEAN] / size, self._known[at, MEAN]
        statistics[:, NORM] = whole["plain_norm"]
        settled = (size == 1) | (known[:, MEAN] & ~np.isfinite(total[:, [MAX, MIN]]).all(axis=1))
        statistics[settled], known[settled] = (
            statistics[settled, MEAN, None],
            known[settled, MEAN, None],
        )
        statistics[settled, NORM] = whole["plain_norm"][settled] = np.abs(statistics[settled, MEAN])
        return whole


def _lengths(form: SlotForm) -> tuple[int, ...]:
    return (*form.shape, *(0,) * MAX_RANK)[:MAX_RANK]
