"""Looks at the elements of one tensor, or of two side by side, in bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from probeboard.analysis.reasons.elements import ElementReason
from probeboard.analysis.results import (
    Cause,
    ComparisonResult,
    JsonNumber,
    Suspect,
    Verdict,
    json_number,
)
from probeboard.core.pages import release_pages
from probeboard.trace import Trace
from probeboard.trace.arrays import Array

Element: TypeAlias = JsonNumber | str  # a complex number is text

_BLOCK = 1 << 14  # its float64 temporaries stay in the cache
_BLOCKS_RESIDENT = 256
_WORST = 10


class Tolerances(NamedTuple):
    atol: float = 1e-3
    rtol: float = 1e-3


@dataclass(frozen=True)
class Difference:
    index: list[int]
    target: Element
    golden: Element
    difference: JsonNumber
    miss: bool


@dataclass(frozen=True)
class Elements:
    count: int
    atol: float
    rtol: float
    allclose: bool
    misses: int
    miss_share: float
    cosine: JsonNumber  # this and the next are over the elements that are finite on both sides
    max_absolute: JsonNumber
    worst: list[Difference]  # furthest beyond their tolerance first


@dataclass(frozen=True, kw_only=True)
class TensorResult(ComparisonResult):
    elements: Elements | None  # None if the shapes differ


@dataclass(frozen=True)
class Summary:
    """The first four are over finite elements, and of magnitudes if those are complex."""

    max: JsonNumber
    min: JsonNumber
    mean: JsonNumber
    norm: JsonNumber
    nan: int
    inf: int
    zeros: int


def compare_tensors(
    result: ComparisonResult, target: Trace, golden: Trace, tolerances: Tolerances | None
) -> TensorResult:
    """Add the elements to the result of two lone tensors. Tolerances, if given, decide it."""
    ours, theirs = tensor_at(target, 0), tensor_at(golden, 0)
    if ours.squeeze().shape != theirs.squeeze().shape:
        return TensorResult(**vars(result), elements=None)
    elements = compare_elements(ours, theirs.reshape(ours.shape), tolerances or Tolerances())
    judged = TensorResult(**vars(result), elements=elements)
    if tolerances is None:
        return judged
    if elements.allclose:
        verdict = Verdict.NOISE if elements.worst else Verdict.IDENTICAL
        return replace(judged, verdict=verdict, suspects=[])
    sizes = {"misses": elements.misses, "count": elements.count, **tolerances._asdict()}
    suspect = Suspect.at(target, 0, Cause.COMPUTATION, ElementReason.ELEMENTS_MISS, sizes, 0)
    return replace(judged, verdict=Verdict.DIVERGED, suspects=result.suspects or [suspect])


def tensor_at(trace: Trace, slot: int) -> Array:
    assert trace.tensors is not None
    return trace.tensors.load(trace.slots.location[slot])


@np.errstate(all="ignore")
def compare_elements(target: Array, golden: Array, tolerances: Tolerances) -> Elements:
    """As `numpy.isclose` has it, with a NaN equal to a NaN in the same place."""
    misses, largest, start = 0, 0.0, 0
    are_integers = target.dtype.kind == golden.dtype.kind and target.dtype.kind in "iu"
    products = np.zeros(3)
    worst: list[tuple[float, int, float]] = []
    for ours, theirs in zip(_blocks(target), _blocks(golden), strict=True):
        t, g = _widened(ours), _widened(theirs)
        gap = finite_gap = _integer_gaps(ours, theirs) if are_integers else np.abs(t - g)
        if not np.isfinite(gap.max()):
            finite = np.isfinite(t) & np.isfinite(g)
            gap = _nonfinite_gaps(t, g)
            t, g, finite_gap = (np.where(finite, values, 0) for values in (t, g, gap))
        excess = gap - tolerances.atol - tolerances.rtol * np.abs(g)
        misses += int(np.count_nonzero(excess > 0))
        largest = max(largest, float(finite_gap.max()))
        products += [np.vdot(t, g).real, np.vdot(t, t).real, np.vdot(g, g).real]
        to_beat = -worst[-1][0] if len(worst) == _WORST else -math.inf
        differing = np.flatnonzero((gap > 0) & (excess > to_beat))
        if len(differing) > _WORST:
            differing = differing[np.argpartition(-excess[differing], _WORST)[:_WORST]]
        found = [(-float(excess[at]), start + at, float(gap[at])) for at in differing.tolist()]
        worst = sorted(worst + found)[:_WORST]
        start += len(ours)
    cosine = products[0] / np.sqrt(products[1]) / np.sqrt(products[2]) if largest else 1.0
    return Elements(
        count=target.size,
        **tolerances._asdict(),
        allclose=not misses,
        misses=misses,
        miss_share=misses / max(target.size, 1),
        cosine=json_number(float(np.clip(cosine, -1, 1))),
        max_absolute=json_number(largest),
        worst=[_difference(target, golden, at, gap, room < 0) for room, at, gap in worst],
    )


@np.errstate(all="ignore")
def summarise(array: Array) -> Summary:
    highest, lowest, total, squares = -math.inf, math.inf, 0.0, 0.0
    finite = nan = zeros = 0
    for block in map(_widened, _blocks(array)):
        values = block[np.isfinite(block)]
        values = np.abs(values) if values.dtype.kind == "c" else values
        highest, lowest = values.max(initial=highest), values.min(initial=lowest)
        total, squares = total + values.sum(), squares + values @ values
        finite, nan = finite + len(values), nan + int(np.isnan(block).sum())
        zeros += int((values == 0).sum())
    figures = (highest, lowest, total / finite, math.sqrt(squares)) if finite else [math.nan] * 4
    most, least, mean, norm = (json_number(float(figure)) for figure in figures)
    return Summary(most, least, mean, norm, nan, array.size - finite - nan, zeros)


def element(value: Array) -> Element:
    if value.dtype.kind in "iub":
        return int(value)
    return str(value) if value.dtype.kind == "c" else json_number(float(value))


def _blocks(array: Array) -> Iterator[Array]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    for number, start in enumerate(range(0, array.size, _BLOCK), 1):
        yield flat[start : start + _BLOCK]
        if not number % _BLOCKS_RESIDENT:
            release_pages(array)


def _widened(block: Array) -> Array:
    return block.astype(np.complex128 if block.dtype.kind == "c" else np.float64)


def _integer_gaps(ours: Array, theirs: Array) -> Array:
    """Without going through float64, which would round."""
    larger, smaller = (pick(ours, theirs).astype(np.uint64) for pick in (np.maximum, np.minimum))
    return _widened(larger - smaller)


def _nonfinite_gaps(t: Array, g: Array) -> Array:
    """Infinite where only one side is NaN or Inf."""
    same = (t == g) | (np.isnan(t) & np.isnan(g))
    return np.where(same, 0.0, np.nan_to_num(np.abs(t - g), nan=np.inf, posinf=np.inf))


def _difference(target: Array, golden: Array, at: int, gap: float, miss: bool) -> Difference:
    index = np.unravel_index(at, target.shape)
    values = element(target[index]), element(golden[index])
    return Difference([int(n) for n in index], *values, json_number(gap), miss)
