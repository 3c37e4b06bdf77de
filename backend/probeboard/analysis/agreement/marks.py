"""A few numbers that stand for a tensor, or for all that a collective took or gave."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from probeboard.analysis.results import JsonNumber, json_number
from probeboard.trace import MAX, MEAN, MIN, NORM, Slots
from probeboard.trace.arrays import Array

_FLOAT32_NOISE, _ROUNDINGS = 1e-6, 2.0


@dataclass(frozen=True)
class Figures:
    max: JsonNumber
    min: JsonNumber
    mean: JsonNumber
    norm: JsonNumber


@dataclass(frozen=True)
class Mark:
    digest: int
    size: int
    roundoff: float
    figures: Figures | None  # None if only a checksum was recorded

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, slots: Slots, digests: Array, chosen: Sequence[int]) -> "Mark | None":
        """None if nothing is known of these tensors."""
        chosen = [one for one in chosen if slots.size[one]]
        has_figures = slots.known[chosen, MAX].all()
        if not chosen or not (has_figures or all(slots.checksum[chosen])):
            return None
        rows, sizes = slots.statistics[chosen], slots.size[chosen]
        mean, norm = rows[:, MEAN] @ sizes / sizes.sum(), np.linalg.norm(rows[:, NORM])
        numbers = rows[:, MAX].max(), rows[:, MIN].min(), mean, norm
        return cls(
            zlib.crc32(digests[chosen].tobytes()),
            int(sizes.sum()),
            float(slots.roundoff[chosen].max()),
            Figures(*(json_number(float(one)) for one in numbers)) if has_figures else None,
        )

    @property
    def is_constant(self) -> bool:
        return self.figures is not None and self.figures.max == self.figures.min

    @property
    def margin(self) -> float:
        """By how much rounding may move one element."""
        figures = self.figures
        peak = max(abs(float(figures.max)), abs(float(figures.min))) if figures else 0.0
        return peak * max(_ROUNDINGS * self.roundoff, _FLOAT32_NOISE * bool(self.roundoff))

    def agrees_with(self, other: "Mark") -> bool:
        """Ranks may add in different orders, and so differ by a rounding."""
        if self.digest == other.digest or not (self.figures and other.figures):
            return self.digest == other.digest
        scales = 1, 1, 1, math.sqrt(self.size)
        pairs = zip(vars(self.figures).values(), vars(other.figures).values(), scales, strict=True)
        return self.size == other.size and all(
            ours == theirs or abs(float(ours) - float(theirs)) <= self.margin * scale < math.inf
            for ours, theirs, scale in pairs
        )


def odd_ones(marks: Mapping[int, Mark]) -> tuple[list[int], list[int]]:
    """The ranks that differ from the largest camp, and that camp. Of equals it is the first."""
    camps: dict[int, list[int]] = {}
    for rank, mark in marks.items():
        camps.setdefault(mark.digest, []).append(rank)
    usual = marks[max(camps.values(), key=len)[0]]
    odd = [rank for rank, mark in marks.items() if not mark.agrees_with(usual)]
    return odd, sorted(marks.keys() - odd)
