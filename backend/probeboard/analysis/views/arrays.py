"""Array steps that several views share."""

import numpy as np

from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints

_BEYOND_FINITE = 400.0  # no float64 has a logarithm this large


def top_of_groups(group: Ints, key: Floats, groups: int) -> Ints:
    """For each group, its first member with the largest key; ABSENT if it is empty."""
    largest = np.full(groups, -np.inf)
    np.maximum.at(largest, group, key)
    tied = np.flatnonzero(key == largest[group])
    top = np.full(groups, len(group))
    np.minimum.at(top, group[tied], tied)
    return np.where(top == len(group), ABSENT, top)


def prominence(values: Floats, nonfinite: Bools | bool = False) -> Floats:
    """A finite key that rises with size. A NaN is last, unless `nonfinite` says it is data."""
    with np.errstate(divide="ignore"):
        size = np.clip(np.log10(np.abs(values)), -_BEYOND_FINITE, _BEYOND_FINITE)
    unknown = np.where(nonfinite, _BEYOND_FINITE + 1, -_BEYOND_FINITE - 1)
    return np.where(np.isnan(values), unknown, size)


def factorize(column: Array, *, sort: bool = False) -> tuple[Ints, Array]:
    """A code for each cell, ABSENT for None, and the distinct values that the codes index."""
    import pandas as pd  # a tenth of the server's start-up, and few requests need it

    codes, distinct = pd.factorize(column, sort=sort)
    return codes, distinct


def narrow(indices: Array) -> Ints:
    return indices.astype(np.int32)
