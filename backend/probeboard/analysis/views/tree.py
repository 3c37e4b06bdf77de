"""A forest in columns, laid out so that any part of it can be listed without walking it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probeboard.analysis.views.arrays import narrow
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints


@dataclass(frozen=True)
class Tree:
    """By node. With everything open, a node's subtree fills `size` lines from `line` on."""

    parent: Ints
    depth: Ints
    size: Ints
    line: Ints

    @classmethod
    def of(cls, parent: Ints) -> "Tree":
        count = len(parent)
        levels = _levels(parent)
        size = np.ones(count, np.int64)
        for level in reversed(levels[1:]):
            np.add.at(size, parent[level], size[level])

        by_parent = np.argsort(parent, kind="stable")
        before = np.cumsum(size[by_parent]) - size[by_parent]
        eldest = np.searchsorted(parent[by_parent], parent[by_parent])
        line, depth = np.empty(count, np.int64), np.zeros(count, np.int16)
        line[by_parent] = before - before[eldest]  # so far, among its siblings
        for number, level in enumerate(levels[1:], 1):
            line[level] += line[parent[level]] + 1
            depth[level] = number
        return cls(narrow(parent), depth, narrow(size), narrow(line))

    @cached_property
    def by_line(self) -> Ints:
        nodes = np.empty(len(self.line), np.int32)
        nodes[self.line] = np.arange(len(nodes))
        return nodes

    @cached_property
    def children(self) -> Ints:
        return np.bincount(self.parent + 1, minlength=len(self.parent) + 1)[1:]

    def ancestors(self, node: int) -> list[int]:
        """Outermost first."""
        found: list[int] = []
        while (node := int(self.parent[node])) != ABSENT:
            found.insert(0, node)
        return found

    def holds(self, marked: Bools) -> Bools:
        """Whether each node, or any inside it, is marked."""
        passed = np.append(0, np.cumsum(marked[self.by_line]))
        found: Bools = passed[self.line + self.size] > passed[self.line]
        return found

    def largest_inside(self, values: Array) -> Array:
        """Each node's largest value over itself and its descendants."""
        largest = values.copy()
        for level in reversed(_levels(self.parent)[1:]):
            np.maximum.at(largest, self.parent[level], largest[level])
        return largest

    def listing(self, kept: Bools, is_open: Bools) -> Ints:
        """From top to bottom, the kept nodes whose ancestors are all open."""
        closed = np.flatnonzero(~is_open & (self.size > 1))
        starts, ends = (
            np.bincount(self.line[closed] + offset, minlength=len(kept) + 1)
            for offset in (1, self.size[closed])
        )
        is_hidden = np.cumsum(starts - ends)[:-1] > 0
        return self.by_line[~is_hidden & kept[self.by_line]]


def _levels(parent: Ints) -> list[Ints]:
    levels = []
    level = np.flatnonzero(parent == ABSENT)
    while len(level):
        levels.append(level)
        is_in_level = np.zeros(len(parent) + 1, bool)
        is_in_level[level] = True
        level = np.flatnonzero(is_in_level[parent])
    return levels
