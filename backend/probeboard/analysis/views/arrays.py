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


def factorize(column: Array) -> tuple[Ints, Array]:
    """A code for each cell, ABSENT for None, and the distinct values in order of appearance."""
    cells = column.tolist()
    distinct = [cell for cell in dict.fromkeys(cells) if cell is not None]
    code_of = {None: ABSENT} | {cell: code for code, cell in enumerate(distinct)}
    codes = np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells))
    return codes, np.fromiter(distinct, column.dtype)


def narrow(indices: Array) -> Ints:
    return indices.astype(np.int32)
