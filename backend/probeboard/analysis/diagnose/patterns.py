"""Says what a difference looks like, from the best evidence that there is."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from probeboard.analysis.diagnose.rows import FLOAT32_NOISE, Rows
from probeboard.analysis.measure import Evidence
from probeboard.analysis.measure.measures import load_tensor
from probeboard.analysis.measure.sketches import mask_counts, sketches_of
from probeboard.analysis.measure.statistics import estimate_error
from probeboard.analysis.reasons import Detail
from probeboard.analysis.results import Statement
from probeboard.core.errors import InputError
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Count, Role, Trace, dtypes
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints

_MOST_ELEMENTS = 1 << 24  # the search holds a few copies of both tensors
_MOST_SLICES = 4096  # matching slices takes their number squared
_LISTED = 6
_NARROWEST_FIRST = ("float8_e5m2", "float8_e4m3fn", "bfloat16", "float16", "float32")


def pattern_of(rows: Rows, row: int, bound: float, is_reshaped: bool) -> Statement | None:
    """`bound` is the error that may be left once the pattern is taken out."""
    if not (is_reshaped or rows.error[row]):
        return None  # only a checksum tells the values apart
    tolerance = bound if is_reshaped else min(bound, rows.error[row] / 3)
    summaries = _Summaries(rows, row, tolerance)
    if is_mask(rows, row):
        return summaries.masks()
    arrays = load_pair(rows, row) if rows.size[row] <= _MOST_ELEMENTS else None
    if arrays is None:
        if is_reshaped:
            return None
        return summaries.exact_pattern() or summaries.other_tensor() or summaries.loose_pattern()
    tensors = _Tensors(*arrays, float(rows.measures.scale[row]), tolerance)
    return tensors.exact_pattern() or summaries.other_tensor() or tensors.loose_pattern()


def is_mask(rows: Rows, row: int) -> bool:
    slots = ((run.trace.slots, run.slot[row]) for run in rows.runs if run.slot[row] != ABSENT)
    return any(one.masked[slot] or one.dtype[slot] == "bool" for one, slot in slots)


def load_pair(rows: Rows, row: int) -> tuple[Array, Array] | None:
    """Both tensors, if they were kept, are real, and have equally many elements."""
    sides = [(run.trace, int(run.slot[row])) for run in rows.runs]
    sizes = {trace.slots.size[slot] for trace, slot in sides}
    if len(sizes) > 1 or sizes.pop() < 2 or not all(t.slots.location[slot] for t, slot in sides):
        return None
    try:
        target, golden = (load_tensor(t, slot).reshape(t.slots.shape[slot]) for t, slot in sides)
    except InputError:
        return None  # measuring has reported it
    return None if "c" in (target.dtype.kind, golden.dtype.kind) else (target, golden)


class _Summaries:
    """Patterns that statistics show, and that sketches confirm where there are any."""

    def __init__(self, rows: Rows, row: int, tolerance: float) -> None:
        self.rows, self.row, self.tolerance = rows, row, tolerance
        self.target, self.golden = rows.alignment.target, rows.alignment.golden
        self.target_slot = int(rows.alignment.target_slot[row])
        self.golden_slot = int(rows.alignment.golden_slot[row])
        scale = rows.measures.scale[row]
        self.statistics = self.target.slots.statistics[self.target_slot] / scale
        self.sketch: Floats | None = None
        if rows.measures.evidence[row] >= Evidence.SKETCH and ABSENT not in (
            self.target.slots.sketch[self.target_slot],
            self.golden.slots.sketch[self.golden_slot],
        ):
            self.sketch = sketches_of(self.target.slots, self.target_slot) / scale

    def exact_pattern(self) -> Statement | None:
        """A rule that makes the target's values from the golden ones."""
        target, golden = self.statistics, self.golden.slots.statistics[self.golden_slot]
        if self.rows.size[self.row] < 2 or not np.isfinite(target[:2] + golden[:2]).all():
            return None
        if not target[:2].any():
            return Statement.of(Detail.ALL_ZERO)
        error = self.rows.error[self.row]
        is_wide = (
            0 < self.target.slots.roundoff[self.target_slot] < FLOAT32_NOISE
        )  # else chance would do it
        elementwise = error * (3 if self.rows.stats_only[self.row] else 1)
        if is_wide and (dtype := narrower_dtype(target[:2], golden[:2], elementwise)):
            return Statement.of(Detail.ROUNDED_THROUGH, dtype=dtype)
        factor = float(target[NORM] / golden[NORM])
        if self._is_scaled_by(-1.0):
            return Statement.of(Detail.SIGN_FLIPPED)
        for signed in (factor, -factor):
            if self._is_scaled_by(signed):
                return Statement.of(Detail.SCALED, factor=signed)
        shifts = (target - golden)[[MAX, MIN, MEAN]]
        if (
            np.ptp(shifts) < 0.3 * abs(shifts[2])
            and abs(shifts[2]) > 0.6 * error * self.rows.magnitude[self.row]
        ):
            return Statement.of(Detail.OFFSET, offset=float(shifts[2]))
        return None

    def loose_pattern(self) -> Statement | None:
        golden = self.golden.slots.statistics[self.golden_slot]
        # Only rounding may part the statistics: other values can have much the same.
        rounding = min(self._rounding(), max(self.rows.precision[self.row], FLOAT32_NOISE))
        if self.sketch is not None and self._statistics_match(golden[None], rounding)[0]:
            return Statement.of(Detail.REORDERED) if self.rows.error[self.row] > 0.2 else None
        return self._zeros()

    def masks(self) -> Statement | None:
        target = int(mask_counts(self.target.slots)[self.target_slot])
        golden = int(mask_counts(self.golden.slots)[self.golden_slot])
        if min(target, golden) < 0 or target == golden:
            return Statement.of(Detail.OTHER_MASK)
        return Statement.of(Detail.MASKED_OTHERWISE, target=target, golden=golden)

    def other_tensor(self) -> Statement | None:
        """Whether the target's value is one that the golden run has elsewhere."""
        slots = self.golden.slots
        if self.rows.size[self.row] < 8 or self.statistics[MAX] == self.statistics[MIN]:
            return None
        is_weight = self.rows.golden.flow.parameter != ABSENT
        alike = (slots.size == self.rows.size[self.row]) & slots.known[:, MAX]
        alike &= is_weight if self.rows.is_parameter[self.row] else slots.role == Role.OUTPUT
        fingerprint = self.rows.golden.flow.fingerprint
        others = np.flatnonzero(alike & (fingerprint != fingerprint[self.golden_slot]))
        others = others[self._statistics_match(slots.statistics[others], self._rounding())]
        if self.sketch is not None:
            others = others[slots.sketch[others] != ABSENT]
            others = others[self._sketches_match(sketches_of(slots, others))]
        elif not self.rows.is_parameter[self.row] and self._rounding() > 1e-4:
            return None  # four rounded numbers can agree by chance
        if len(set(fingerprint[others])) != 1:
            return None
        return Statement.of(Detail.OTHER_TENSOR, other=_name(self.golden, others))

    def _rounding(self) -> float:
        """How far the statistics of equal values can be apart."""
        if self.rows.is_parameter[self.row]:
            return min(self.tolerance, max(1.5 * self.rows.roundoff[self.row], FLOAT32_NOISE))
        return self.tolerance / 2

    def _is_scaled_by(self, factor: float) -> bool:
        expected = self.golden.slots.statistics[self.golden_slot] * [
            factor,
            factor,
            factor,
            abs(factor),
        ]
        expected[:2] = np.sort(expected[:2])[::-1]
        if not self._statistics_match(expected[None], self.tolerance)[0]:
            return False
        if self.sketch is None:
            return True
        return bool(self._sketches_match(factor * sketches_of(self.golden.slots, self.golden_slot)))

    def _statistics_match(self, candidates: Floats, tolerance: float) -> Bools:
        count = len(candidates)
        target = np.broadcast_to(self.statistics, candidates.shape)
        size = np.full(count, self.rows.size[self.row])
        known = np.isfinite(candidates)
        error = estimate_error(target, candidates, known, size, np.zeros(count, bool))
        return known[:, MAX] & known[:, MIN] & (error <= tolerance)

    def _sketches_match(self, candidates: Floats) -> Bools:
        assert self.sketch is not None
        apart = np.linalg.norm(candidates - self.sketch, axis=-1)
        match: Bools = apart <= self.tolerance * np.linalg.norm(self.sketch)
        return match

    def _zeros(self) -> Statement | None:
        target = self.target.slots.counts[self.target_slot, Count.ZERO] / self.rows.size[self.row]
        golden = self.golden.slots.counts[self.golden_slot, Count.ZERO] / self.rows.size[self.row]
        if min(target, golden) < 0 or abs(target - golden) < max(0.5 * max(target, golden), 0.005):
            return None
        return Statement.of(Detail.ZEROS, target=float(target), golden=float(golden))


def _name(trace: Trace, slots: Ints) -> str:
    """As the user knows it: a weight by its path, another value by the call that gave it."""
    calls = trace.calls
    of_modules = slots[calls.kind[trace.slots.call[slots]] == CallKind.MODULE]
    slot = int(of_modules[0] if len(of_modules) else slots[0])
    if trace.slots.role[slot] != Role.PARAMETER:
        return trace.slot_name(slot)
    return f"{calls.module[trace.slots.call[slot]]}.{trace.slots.form_of(slot).key}".lstrip(".")


class _Tensors:
    """Patterns that two whole tensors show."""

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
            for least in (profile.max() / 1000, 0):
                wrong = profile > max(4 * allowed, least)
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


def narrower_dtype(target: Array, golden: Array, error: float) -> str | None:
    """One that holds all of the target's values, not the golden ones, and explains the error."""
    for dtype in _NARROWEST_FIRST:
        roundoff = dtypes.float_format(dtype).roundoff
        explains = roundoff / 10 < error < 2 * roundoff
        if explains and fits(target, roundoff).all() and not fits(golden, roundoff).all():
            return dtype
    return None


def fits(values: Array, roundoff: float) -> Bools:
    """Which values have no more digits than a dtype with this roundoff keeps."""
    significand = np.frexp(values)[0] / roundoff
    whole: Bools = significand == np.round(significand)
    return whole
