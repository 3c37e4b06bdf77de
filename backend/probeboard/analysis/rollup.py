"""Sums a comparison up by call and by module, for trees and heatmaps."""

from dataclasses import dataclass

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.diagnose import Status
from probeboard.trace import ValueKind
from probeboard.trace.arrays import ABSENT, Array, Floats, Ints, Objects, objects


@dataclass(frozen=True)
class Nodes:
    status: Ints  # of the call itself
    worst: Ints  # of the call and all inside it
    error: Floats  # the largest of its tensors'; NaN if none was compared
    children: Ints  # how many


def roll_up(comparison: TraceComparison) -> Nodes:
    alignment, rows = comparison.alignment, comparison.diagnosis.status
    count = len(alignment.target_call)
    status = np.full(count, Status.UNCHECKED, np.int8)
    np.maximum.at(status, alignment.node[alignment.paired], rows[alignment.paired])
    status[alignment.golden_call == ABSENT] = Status.TARGET_ONLY
    status[alignment.target_call == ABSENT] = Status.GOLDEN_ONLY
    status[[finding.node for finding in comparison.diagnosis.findings]] = Status.BORN

    error = np.full(count, np.nan)
    counted = (alignment.slot_column("kind") == ValueKind.TENSOR) & (rows != Status.UNCHECKED)
    np.fmax.at(error, alignment.node[counted], comparison.measures.error[counted])
    parent = alignment.parent
    children = np.bincount(parent[parent != ABSENT], minlength=count)
    return Nodes(status, raise_to_ancestors(status, parent), error, children)


def raise_to_ancestors(values: Array, parent: Ints) -> Array:
    """Each node's largest value over itself and its descendants."""
    largest = values.copy()
    rising = np.flatnonzero(parent != ABSENT)
    while len(rising):
        before = largest[parent[rising]]
        np.maximum.at(largest, parent[rising], largest[rising])
        rising = np.unique(parent[rising][largest[parent[rising]] > before])
        rising = rising[parent[rising] != ABSENT]
    return largest


@dataclass(frozen=True)
class ModuleCells:
    """One entry for each module and phase. Operators stand in where a dump has no modules."""

    module: Objects
    phase: Ints
    node: Ints  # its worst call
    status: Ints
    error: Floats  # the largest


def worst_of_modules(alignment: Alignment, nodes: Nodes) -> ModuleCells:
    module, operator, phase = map(alignment.call_column, ("module", "operator", "phase"))
    names = objects(b if a is None else a for a, b in zip(module, operator, strict=True))
    numbers: dict[object, int] = {}
    group = np.array(
        [numbers.setdefault(key, len(numbers)) for key in zip(names, phase.tolist(), strict=True)],
        int,
    )
    ranked = np.lexsort((-np.nan_to_num(nodes.error, nan=-1), -nodes.status, group))
    worst = np.sort(ranked[np.unique(group[ranked], return_index=True)[1]])
    error = np.full(len(numbers), np.nan)
    np.fmax.at(error, group, nodes.error)
    return ModuleCells(names[worst], phase[worst], worst, nodes.status[worst], error[group[worst]])
