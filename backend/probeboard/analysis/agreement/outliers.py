"""The size of each module's output on each rank, and the ranks that stand out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probeboard.analysis.agreement.scan import RankSummary
from probeboard.analysis.layout.mesh import Mesh
from probeboard.analysis.reasons.ranks import Disagreement, RankStep
from probeboard.analysis.results import Cause, Confidence, JsonNumber, Site, Suspect, json_number
from probeboard.trace.arrays import Bools, Floats, Ints

_MOST_MODULES = 80
# An outlier is this far from the median of its stage, in median deviations and as a share of it.
_DEVIATIONS, _SHARE = 8.0, 0.25
# An odd rank is this many times from its peers, which are within the lesser factor of each other.
_ODD, _ALIKE = np.log(10.0), np.log(3.0)
_LEAST_TO_VANISH = 32  # elements. Fewer may all be near zero by chance


@dataclass(frozen=True)
class RankMap:
    """The tables are by module, then by rank. Modules with outliers are the last to be cut."""

    modules: list[str]
    calls: list[str]  # by module: its call on the rank that is least like the others
    ranks: list[int]
    magnitudes: list[list[JsonNumber | None]]  # the root mean square
    outliers: list[list[bool]]


class Outputs:
    """Of one step. The tables are by module, then by rank, with NaN where a rank has no such."""

    def __init__(self, ranks: Sequence[RankSummary], mesh: Mesh) -> None:
        self.ranks = ranks
        self.modules = list(dict.fromkeys(name for one in ranks for name in one.outputs))
        self._cells = [[one.outputs.get(name) for one in ranks] for name in self.modules]
        self._rows = {name: row for row, name in enumerate(self.modules)}
        self._columns = {one.rank: column for column, one in enumerate(ranks)}
        shape = len(self.modules), len(ranks)
        cells = [cell for line in self._cells for cell in line]
        sizes = np.array([float(cell.magnitude) if cell else 0.0 for cell in cells]).reshape(shape)
        self._counts = np.array([cell.size if cell else -1 for cell in cells]).reshape(shape)
        self.sizes = np.where(self._counts < 0, np.nan, np.where(np.isnan(sizes), np.inf, sizes))
        self._stages = np.array([mesh.coords[one.rank].stage for one in ranks])
        self._shares = np.array([mesh.coords[one.rank].model for one in ranks])
        self._outliers = np.zeros(shape, bool)
        self._usual = np.full(shape, np.nan)
        for row, line in enumerate(self.sizes):
            for stage in np.unique(self._stages[~np.isnan(line)]):
                peers = ~np.isnan(line) & (self._stages == stage)
                self._outliers[row, peers] = _stand_out(line[peers])
                self._usual[row, peers] = _usual(line[peers])
        # A loss may differ much between batches, and an expert that no token reached gives zeros.
        is_telling = (self._counts > 1) | np.isinf(self.sizes)
        is_telling &= (self.sizes > 0) & (self._usual > 0)
        with np.errstate(all="ignore"):
            self.gaps: Floats = np.where(is_telling, np.log(self.sizes / self._usual), np.nan)
        self.gaps[(self.gaps < 0) & (self._counts < _LEAST_TO_VANISH)] = 0

    @property
    def widest_ratio(self) -> JsonNumber:
        """How many times larger or smaller than its peers' the oddest output is."""
        return json_number(float(np.exp(np.fmax.reduce(np.abs(self.gaps), None, initial=0))))

    def map(self) -> RankMap:
        outliers = self._outliers.copy()
        for row, column in self.odd_cells():  # which finds one of two ranks too
            outliers[row, column] |= self.gaps[row, column] > 0
        kept = sorted(np.argsort(~outliers.any(axis=1), kind="stable")[:_MOST_MODULES].tolist())
        oddness = np.where(self._counts < 0, -1, np.nan_to_num(np.abs(self.gaps)))
        modules = [self.modules[row] for row in kept]
        oddest = (self.ranks[oddness[row].argmax()] for row in kept)
        return RankMap(
            modules,
            [one.outputs[name].call for one, name in zip(oddest, modules, strict=True)],
            [one.rank for one in self.ranks],
            [[cell.magnitude if cell else None for cell in self._cells[row]] for row in kept],
            outliers[kept].tolist(),
        )

    def size_if_usual(self, module: str, rank: int) -> float | None:
        """The size of that rank's output, if it is like its peers'."""
        row, column = self._rows.get(module), self._columns.get(rank)
        if row is None or column is None:
            return None
        size, usual = float(self.sizes[row, column]), float(self._usual[row, column])
        return size if size > 0 and usual > 0 and abs(np.log(size / usual)) < _ALIKE else None

    def odd_cells(self) -> Iterator[tuple[int, int]]:
        """In the order in which the modules ran."""
        for row, column in np.argwhere(np.abs(self.gaps) > _ODD).tolist():
            others = self.sizes[row, self._others(row, column)]
            with np.errstate(divide="ignore"):
                spread = np.median(np.abs(np.log(others / self._usual[row, column])))
            if spread < _ALIKE:
                yield row, column

    def has_replicas(self, row: int, column: int) -> bool:
        """Whether its peers hold the same weights. Shards may differ in size as they like."""
        others = self._others(row, column)
        is_larger = self.gaps[row, column] > 0  # of two, the larger is the one that is named
        are_replicas = (self._shares[others] == self._shares[column]).all()
        return bool(are_replicas and (len(others) > 1 or is_larger))

    def suspect(self, row: int, column: int, confidence: Confidence) -> Suspect:
        one, module = self.ranks[column], self.modules[row]
        call, magnitude, _ = one.outputs[module]
        site = Site(
            step=one.step,
            rank=one.rank,
            phase="forward",
            module=None if module == call else module,
            call=call,
            micro_step=None,
            source=None,
        )
        values = {"value": float(magnitude), "usual": float(self._usual[row, column])}
        found = Suspect.of(
            site, Cause.COMPUTATION, Disagreement.OUTPUT_IS_ODD, values, RankStep.CHECK_BATCH
        )
        return replace(found, confidence=confidence)

    def _others(self, row: int, column: int) -> Ints:
        peers = np.flatnonzero(~np.isnan(self.sizes[row]) & (self._stages == self._stages[column]))
        others: Ints = peers[peers != column]
        return others


def odd_ranks(step: Outputs, steps: Sequence[Outputs]) -> list[Suspect]:
    """Each rank's first output in `step` that is ten times larger or smaller than its peers'.

    One that is like them in other steps has gone wrong. One that never is may just have other data,
    as the first piece of a sequence does, so it gets low confidence.
    """
    found: dict[int, Suspect] = {}
    for row, column in step.odd_cells():
        if column in found and found[column].confidence is not Confidence.LOW:
            continue
        if _is_sudden(steps, step, row, column):
            found[column] = step.suspect(row, column, Confidence.MEDIUM)
        elif column not in found and step.has_replicas(row, column):
            found[column] = step.suspect(row, column, Confidence.LOW)
    return list(found.values())


def _is_sudden(steps: Sequence[Outputs], step: Outputs, row: int, column: int) -> bool:
    """Of two ranks, each is as far from the other. The odd one is the one that has moved."""
    module, rank = step.modules[row], step.ranks[column].rank
    usual = next(filter(None, (one.size_if_usual(module, rank) for one in steps)), None)
    return usual is not None and bool(abs(np.log(step.sizes[row, column] / usual)) > _ALIKE)


def _usual(sizes: Floats) -> Floats:
    """For each rank, the median of the other ranks' finite sizes."""
    finite = np.sort(sizes[np.isfinite(sizes)])
    own = np.where(np.isfinite(sizes), np.searchsorted(finite, sizes), len(finite))
    middle = (len(finite) - np.isfinite(sizes) - 1) // 2
    usual: Floats = np.append(finite, np.nan)[np.where(middle < 0, -1, middle + (own <= middle))]
    return usual


def _stand_out(sizes: Floats) -> Bools:
    finite = np.isfinite(sizes)
    odd: Bools = ~finite & finite.any()
    if finite.sum() > 2:  # of two, neither is the odd one
        median = np.median(sizes[finite])
        apart = np.abs(sizes[finite] - median)
        odd[finite] = apart > max(_DEVIATIONS * np.median(apart), _SHARE * median)
    return odd
