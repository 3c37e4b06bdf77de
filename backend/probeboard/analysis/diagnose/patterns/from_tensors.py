"""Patterns that two whole tensors show."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from probeboard.analysis.diagnose.narrowing import narrower_dtype
from probeboard.analysis.reasons import Detail
from probeboard.analysis.results import Statement
from probeboard.trace.arrays import Array, Ints

_MOST_SLICES = 4096  # matching slices takes their number squared
_LISTED = 6


class Tensors:
    def __init__(self, target: Array, golden: Array, scale: float, tolerance: float) -> None:
        self.target = np.nan_to_num(target.astype(np.float64) / scale, posinf=0, neginf=0)
        self.golden = np.nan_to_num(golden.astype(np.float64), posinf=0, neginf=0)
        self.tolerance = tolerance

    def exact_pattern(self) -> Statement | None:
        """A rule that makes the target's tensor from the golden one."""
        if self.target.shape != self.golden.shape:
            return next(self._transpositions(), None)
        searches = (self._arithmetic, self._transpositions, self._shifts, self._permutations)
        return next((found for search in searches for found in search()), None)

    def loose_pattern(self) -> Statement | None:
        """Where the error lies."""
        if self.target.shape != self.golden.shape:
            return None
        if self._equals(np.sort(self.golden, axis=None), np.sort(self.target, axis=None), 0.1):
            return Statement.of(Detail.REORDERED)
        return self._confinement() or next(self._growth(), None)

    def _equals(self, candidate: Array, target: Array | None = None, strictness: float = 1) -> bool:
        target = self.target if target is None else target
        if candidate.shape != target.shape or not target.any():
            return False
        size = np.linalg.norm(target) * strictness
        return bool(np.linalg.norm(target - candidate) <= self.tolerance * size)

    def _axes(self, least: int) -> list[int]:
        return [axis for axis, length in enumerate(self.golden.shape) if length >= least]

    def _arithmetic(self) -> Iterator[Statement]:
        target, golden = self.target, self.golden
        if not target.any():
            yield Statement.of(Detail.ALL_ZERO)
        if not (squares := float(np.vdot(golden, golden))):
            return
        if self._equals(-golden):
            yield Statement.of(Detail.SIGN_FLIPPED)
        if dtype := narrower_dtype(target, golden, np.linalg.norm(target - golden) / squares**0.5):
            yield Statement.of(Detail.ROUNDED_THROUGH, dtype=dtype)
        if self._equals((factor := float(np.vdot(target, golden)) / squares) * golden):
            yield Statement.of(Detail.SCALED, factor=factor)
        if self._equals(golden + (offset := float(np.mean(target - golden)))):
            yield Statement.of(Detail.OFFSET, offset=offset)

    def _transpositions(self) -> Iterator[Statement]:
        for first, second in combinations(self._axes(2), 2):
            swapped = self.golden.swapaxes(first, second)
            # A converter may also have reshaped where it should have transposed.
            keeps_shape = self.target.shape == self.golden.shape
            if self._equals(swapped.reshape(self.target.shape) if keeps_shape else swapped):
                which = Detail.TRANSPOSED if self.golden.ndim == 2 else Detail.AXES_SWAPPED
                yield Statement.of(which, first=first, second=second)

    def _shifts(self) -> Iterator[Statement]:
        for axis in self._axes(3):
            target, golden = (np.moveaxis(one, axis, 0) for one in (self.target, self.golden))
            if self._equals(golden[:-1], target[1:]):
                yield Statement.of(Detail.SHIFTED, axis=axis, places=1)
            if self._equals(golden[1:], target[:-1]):
                yield Statement.of(Detail.SHIFTED, axis=axis, places=-1)

    def _permutations(self) -> Iterator[Statement]:
        for axis in self._axes(2):
            if (
                self.golden.shape[axis] > _MOST_SLICES
                or self.golden.size == self.golden.shape[axis]
            ):
                continue
            order = self._nearest_slices(axis)
            if len(set(order)) == len(order) and self._equals(self.golden.take(order, axis)):
                yield Statement.of(_kind_of_order(order), axis=axis)

    def _nearest_slices(self, axis: int) -> Ints:
        """For each of the target's slices, the golden one that is most like it."""
        target, golden = (
            np.moveaxis(one, axis, 0).reshape(one.shape[axis], -1)
            for one in (self.target, self.golden)
        )
        probes = np.random.default_rng(0).standard_normal((target.shape[1], 16))
        target, golden = target @ probes, golden @ probes
        nearest: Ints = ((golden**2).sum(axis=1) - 2 * target @ golden.T).argmin(axis=1)
        return nearest

    def _profile(self, axis: int) -> Array:
        """The mean squared error of each slice."""
        others = tuple(other for other in range(self.golden.ndim) if other != axis)
        profile: Array = np.square(self.target - self.golden).mean(axis=others)
        return profile

    def _confinement(self) -> Statement | None:
        allowed = self.tolerance**2 * np.square(self.golden).mean()
        found = []
        for axis in self._axes(2):
            profile = self._profile(axis)
            wrong = profile > max(4 * allowed, profile.max() / 1000)
            if 0 < wrong.mean() <= 0.5 and profile[~wrong].mean() <= allowed:
                found.append((wrong.mean(), axis, np.flatnonzero(wrong)))
        if not found:
            return None
        _, axis, indices = min(found, key=lambda one: one[:2])
        length = self.golden.shape[axis]
        return Statement.of(Detail.CONFINED, axis=axis, length=length, indices=_listing(indices))

    def _growth(self) -> Iterator[Statement]:
        for axis in self._axes(8):
            quarters = [part.mean() ** 0.5 for part in np.array_split(self._profile(axis), 4)]
            if quarters == sorted(quarters) and quarters[-1] > 2.5 * quarters[0]:
                yield Statement.of(Detail.GROWING, axis=axis)


def _kind_of_order(order: Ints) -> Detail:
    plain = np.arange(len(order))
    if (order == plain[::-1]).all():
        return Detail.REVERSED
    for block in (size for size in range(4, len(order) + 1, 2) if not len(order) % size):
        woven = plain.reshape(-1, 2, block // 2).swapaxes(1, 2).reshape(-1)
        if (order == woven).all() or (order[woven] == plain).all():
            return Detail.INTERLEAVED
    return Detail.PERMUTED


def _listing(indices: Ints) -> str:
    runs = np.split(indices, np.flatnonzero(np.diff(indices) > 1) + 1)
    names = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs]
    return ", ".join(names[:_LISTED] + ["..."] * (len(names) > _LISTED))
