"""A kernel's name tells its cells: `Default/blocks-CellList/0-Block/fc-Dense/MatMul-op0`."""

import re
from typing import NamedTuple

from probeboard.readers.limits import MAX_TREE_DEPTH
from probeboard.trace import Phase

_ROOT = re.compile(r"(Gradients[/_]|recompute_)*Default[/_]")
_CELL = re.compile(r"([^/]+)-(\w+)/")
# With underscores for slashes, a class is taken to have none but a leading one.
_FLAT_CELL = re.compile(r"(.+?)-(?!op\d)(_?[^\W_]+)_")
_TRAINING_WRAPPERS = ("WithLossCell", "TrainOneStep")


class Cell(NamedTuple):
    path: str
    class_name: str


class Scope(NamedTuple):
    phase: Phase
    cells: tuple[Cell, ...]  # outermost first

    @property
    def module(self) -> str:
        return self.cells[-1].path if self.cells else ""


def flatten(name: str) -> str:
    """As MindSpore spells a name within a file name."""
    return re.sub(r"[/\\. ]", "_", name)


def unnumbered(name: str) -> str:
    """`Default/Add-op3` gives `Default/Add`."""
    return re.sub(r"-op\d+$", "", name)


def parse_scope(name: str) -> Scope | None:
    """None for a kernel that the compiler made and gave no scope."""
    root = _ROOT.match(name)
    if not root:
        return None
    cells: list[Cell] = []
    grammar, at = _CELL if "/" in name else _FLAT_CELL, root.end()
    while (found := grammar.match(name, at)) and len(cells) < MAX_TREE_DEPTH:
        attribute, class_name, at = found[1], found[2], found.end()
        # Without these, paths are the same as in the user's network and its parameters' names.
        if attribute != "_backbone" and not class_name.startswith(_TRAINING_WRAPPERS):
            cells.append(Cell(f"{cells[-1].path}.{attribute}" if cells else attribute, class_name))
    if any(cell.path.rpartition(".")[2] == "optimizer" for cell in cells):
        return Scope(Phase.OPTIMIZER, tuple(cells))
    return Scope(Phase.BACKWARD if root[1] else Phase.FORWARD, tuple(cells))
