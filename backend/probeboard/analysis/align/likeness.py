"""A quick estimate of how far apart two values are, to choose among ways of pairing them."""

import math
from functools import cache, cached_property

import numpy as np

from probeboard.core.errors import InputError
from probeboard.trace import MAX, MEAN, MIN, NORM, Trace, dtypes
from probeboard.trace.arrays import ABSENT, Array

_MARGIN = 4.0  # by which an error may exceed the one before it and still be the same error
_FINEST_NOISE = 2.5e-5  # two frameworks' float32 kernels stay within `_MARGIN` of this
_COARSEST_NOISE = dtypes.float_format("bfloat16").roundoff
_SAMPLE = 4096  # elements of a saved tensor


@cache
def same_order(ours: tuple[int, ...], theirs: tuple[int, ...]) -> bool:
    """Whether one shape is the other with some neighbouring axes merged."""
    left, right = ({1, *np.cumprod(shape).tolist()} for shape in (ours, theirs))
    return math.prod(ours) == math.prod(theirs) and (left <= right or right <= left)


class Likeness:
    """Distances are relative errors. NaN means no evidence, so it neither agrees nor disagrees."""

    def __init__(self, target: Trace, golden: Trace) -> None:
        self._target, self._golden = target, golden
        self._distances: dict[tuple[int, int], float] = {}

    @cached_property
    def _noise(self) -> float:
        forms = [*self._target.slots.forms, *self._golden.slots.forms]
        coarsest = max((dtypes.float_format(form.dtype).roundoff for form in forms), default=0.0)
        return min(max(coarsest, _FINEST_NOISE), _COARSEST_NOISE)

    def tolerance(self) -> float:
        """Two values within this distance may be counterparts."""
        return _MARGIN * self._noise

    def agree(self, ours: int, theirs: int) -> bool:
        return self.distance(ours, theirs) <= self.tolerance()

    def distance(self, ours: int, theirs: int) -> float:
        """Between two tensor slots, by the best evidence that both have."""
        if ABSENT in (ours, theirs):
            return math.nan
        if (ours, theirs) not in self._distances:
            self._distances[ours, theirs] = self._measure(ours, theirs)
        return self._distances[ours, theirs]

    def _measure(self, ours: int, theirs: int) -> float:
        left, right = self._target.slots, self._golden.slots
        if not same_order(left.form_of(ours).shape, right.form_of(theirs).shape):
            return math.inf
        estimate = self._by_statistics(ours, theirs)
        if math.isnan(estimate):
            checksum = left.checksum[ours]
            return 0.0 if checksum and checksum == right.checksum[theirs] else math.nan
        if left.masked[ours] and right.masked[theirs]:
            return estimate
        return max(estimate, self._by_elements(ours, theirs))

    def _by_statistics(self, ours: int, theirs: int) -> float:
        left, right = self._target.slots, self._golden.slots
        if not (left.known[ours, MAX] and right.known[theirs, MAX]):
            return math.nan
        t, g = left.statistics[ours].tolist(), right.statistics[theirs].tolist()
        if left.masked[ours] and right.masked[theirs]:  # each side masks with a number of its own
            return _ratio(t[MAX] - g[MAX], g[MAX])
        if left.nonfinite[ours] or right.nonfinite[theirs]:
            return math.nan if left.nonfinite[ours] and right.nonfinite[theirs] else math.inf
        extreme = max(abs(g[MAX]), abs(g[MIN]))
        errors = [_ratio(t[column] - g[column], extreme) for column in (MAX, MIN, MEAN)]
        errors.append(_ratio(t[NORM] - g[NORM], g[NORM]))
        return max(error for error in errors if not math.isnan(error))

    def _by_elements(self, ours: int, theirs: int) -> float:
        left, right = self._target.slots, self._golden.slots
        if (
            ABSENT not in (left.sketch[ours], right.sketch[theirs])
            and left.form_of(ours).sketch_basis == right.form_of(theirs).sketch_basis
        ):
            difference = left.sketches[left.sketch[ours]] - right.sketches[right.sketch[theirs]]
            return _ratio(math.hypot(*difference.tolist()), float(right.plain_norm[theirs]))
        if not (left.location[ours] and right.location[theirs]):
            return 0.0
        try:
            t, g = _sample(self._target, ours), _sample(self._golden, theirs)
        except InputError:  # measuring reports it
            return 0.0
        if t.shape != g.shape:
            return 0.0
        return _ratio(float(np.linalg.norm(t - g)), float(np.linalg.norm(g)))


def _ratio(difference: float, scale: float) -> float:
    if math.isnan(difference):
        return math.nan
    return abs(difference / scale) if scale else float(difference != 0)


def _sample(trace: Trace, slot: int) -> Array:
    assert trace.tensors is not None
    array = trace.tensors.load(trace.slots.location[slot])
    sample: Array = array.flat[:: array.size // _SAMPLE | 1].real.astype(np.float64)
    return sample
