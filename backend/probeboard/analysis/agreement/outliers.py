"""The size of each module's output on each rank, and the ranks that stand out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from probeboard.analysis.agreement.scan import RankSummary
from probeboard.analysis.layout.mesh import Mesh
from probeboard.analysis.results import JsonNumber
from probeboard.trace.arrays import Bools, Floats

_MOST_MODULES = 80
# An outlier is this far from the median of its stage, in median deviations and as a share of it.
_DEVIATIONS, _SHARE = 8.0, 0.25


@dataclass(frozen=True)
class RankMap:
    """The tables are by module, then by rank. Modules with outliers are the last to be cut."""

    modules: list[str]
    calls: list[str]  # by module: its first call
    ranks: list[int]
    magnitudes: list[list[JsonNumber | None]]  # the root mean square
    outliers: list[list[bool]]


def map_ranks(ranks: Sequence[RankSummary], mesh: Mesh) -> RankMap:
    calls = {name: call for one in ranks for name, (call, _) in one.outputs.items()}
    cells = [[one.outputs[n][1] if n in one.outputs else None for one in ranks] for n in calls]
    outliers = np.zeros((len(cells), len(ranks)), bool)
    stages = np.array([mesh.coords[one.rank].stage for one in ranks])
    for row, line in enumerate(cells):
        sizes = np.array([float(n or 0) for n in line])
        present = np.array([n is not None for n in line])
        for stage in np.unique(stages[present]):
            peers = present & (stages == stage)
            outliers[row, peers] = _stand_out(sizes[peers])
    kept = sorted(np.argsort(~outliers.any(axis=1), kind="stable")[:_MOST_MODULES].tolist())
    names = list(calls)
    return RankMap(
        [names[row] for row in kept],
        [calls[names[row]] for row in kept],
        [one.rank for one in ranks],
        [cells[row] for row in kept],
        outliers[kept].tolist(),
    )


def _stand_out(sizes: Floats) -> Bools:
    finite = np.isfinite(sizes)
    odd: Bools = ~finite & finite.any()
    if finite.sum() > 2:  # of two, neither is the odd one
        median = np.median(sizes[finite])
        apart = np.abs(sizes[finite] - median)
        odd[finite] = apart > max(_DEVIATIONS * np.median(apart), _SHARE * median)
    return odd
