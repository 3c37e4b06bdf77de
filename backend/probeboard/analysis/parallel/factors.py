"""Whether ranks add their terms or average them is a convention. Only the update must agree."""

from itertools import product

import numpy as np

from probeboard.analysis.parallel.pile import DATA, Place
from probeboard.trace.arrays import Floats

_ROWS_TO_ASK = 32
_NEAR = 0.1


class Factors:
    """What a healthy value may be multiplied by, given how many pieces each run has."""

    def __init__(self, ours: Place, theirs: Place) -> None:
        ratios = np.array([a / b for a in _products(theirs) for b in _products(ours)])
        self._allowed = np.unique([ratios, 1 / ratios])
        self._usual = theirs[DATA] / ours[DATA]  # each rank's loss is a mean over its own batch

    @np.errstate(all="ignore")
    def nearest(self, ratios: Floats) -> Floats:
        apart = np.abs(np.log(np.nan_to_num(ratios, nan=1, posinf=1)[:, None] / self._allowed))
        nearest: Floats = self._allowed[apart.argmin(axis=1)]
        return nearest

    def of_backward(self, ratios: Floats) -> float:
        """From the ratios of the gradients, in the order in which they were made."""
        first = ratios[np.isfinite(ratios) & (ratios > 0)][:_ROWS_TO_ASK]
        if not len(first):
            return self._usual
        found = np.median(first, keepdims=True)
        nearest = float(self.nearest(found)[0])
        return nearest if abs(found[0] / nearest - 1) < _NEAR else self._usual


def _products(grid: Place) -> set[int]:
    return {a * b * c for a, b, c in product(*({1, extent} for extent in grid))}
