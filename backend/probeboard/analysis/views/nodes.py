"""Chooses, orders and describes the nodes of an outline."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from probeboard.analysis.diagnose import Status
from probeboard.analysis.measure import Evidence
from probeboard.analysis.results import JsonNumber
from probeboard.analysis.views.arrays import prominence
from probeboard.analysis.views.names import PhaseName, StatusName, figure, label, optional
from probeboard.analysis.views.outline import STATUS_WEIGHT, Measure, Outline
from probeboard.analysis.views.rows import ComparedRows, Flows
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints

Order: TypeAlias = Literal["position", "status"] | Measure  # all but the first put the worst first


@dataclass(frozen=True)
class NodeFilter:
    parent: int | None = None  # -1 for the top level
    phase: PhaseName | None = None
    micro_step: int | None = None
    name: str | None = None
    search: str | None = None  # words, each in either side's name or module, in any letter case
    statuses: Sequence[StatusName] = ()
    nonfinite: bool = False
    after: int | None = None
    before: int | None = None
    suffixes: Collection[str] = ()  # that make a value's name of its call's, for the search
    among: Bools | None = None  # by node

    def matches(self, outline: Outline) -> Bools:
        phase = None if self.phase is None else Phase[self.phase.upper()]
        exact = {
            "parent": self.parent,
            "phase": phase,
            "micro_step": self.micro_step,
            "name": self.name,
        }
        found = outline.nonfinite.copy() if self.nonfinite else np.ones(len(outline), bool)
        for column, value in exact.items():
            if value is not None:
                found &= getattr(outline, column) == value
        if self.statuses:
            is_alone = has_status(outline.sidedness, self.statuses) & (outline.sidedness > 0)
            found &= has_status(outline.status, self.statuses) | is_alone
        if self.search:
            found &= outline.searchable.matching(self.search, self.suffixes)
        if self.among is not None:
            found &= self.among
        if self.after is not None:
            found[: self.after + 1] = False
        if self.before is not None:
            found[max(self.before, 0) :] = False
        return found


@dataclass(frozen=True)
class NodeView:
    """A call, or a pair of calls."""

    index: int
    name: str
    kind: str
    operator: str
    phase: str
    module: str | None
    partner: str | None  # the golden module's path or operator's name, where that is another
    micro_step: int | None
    recomputed: bool
    parent: int | None
    parent_module: str | None
    depth: int
    children: int
    status: str
    alone: str | None  # `target_only` or `golden_only`, which a status of `born` would hide
    worst: str  # of the call and all inside it
    evidence: str
    error: JsonNumber | None
    tolerance: JsonNumber | None
    nonfinite: bool
    nonfinite_inside: bool
    magnitude: JsonNumber | None  # this and the rest are of the target's largest output
    max: JsonNumber | None
    min: JsonNumber | None
    mean: JsonNumber | None
    norm: JsonNumber | None


def has_status(status: Ints, wanted: Sequence[StatusName]) -> Bools:
    return np.array([label(member) in wanted for member in Status])[status]


def holding(outline: Outline, rows: Flows, wanted: Sequence[StatusName]) -> Bools:
    """By node: whether it or one of its values has such a status, which a worse one may hide."""
    found = NodeFilter(statuses=wanted).matches(outline)
    if isinstance(rows, ComparedRows):
        found[rows.node[has_status(rows.status, wanted)]] = True
    return found


def tree_listing(
    outline: Outline,
    wanted: NodeFilter,
    toggled: Sequence[int],
    revealed: int | None = None,
    *,
    expanded: bool,
) -> Ints:
    """The matches and their ancestors. Nodes are closed, or `expanded`, except the `toggled`."""
    is_open = np.full(len(outline), expanded)
    is_open[[node for node in toggled if 0 <= node < len(outline)]] = not expanded
    if revealed is not None and 0 <= revealed < len(outline):
        is_open[outline.ancestors(revealed)] = True
    return outline.listing(outline.holds(wanted.matches(outline)), is_open)


def table_listing(
    outline: Outline, wanted: NodeFilter, order: Order, needed: int, *, reverse: bool = False
) -> Ints:
    """Every match. Only the first `needed` are sure to be in order."""
    nodes = np.flatnonzero(wanted.matches(outline))
    if order == "position":
        return nodes[::-1] if reverse else nodes
    if order == "status":
        key = outline.status + prominence(outline.error) / STATUS_WEIGHT
    else:
        key = prominence(outline.error) if order == "error" else outline.severity(order)
    return nodes[leading(key[nodes] * (1 if reverse else -1), needed)]


def leading(key: Floats, needed: int) -> Ints:
    """A stable `argsort` as far as `needed`. Sorting a million keys for one page is wasteful."""
    if needed >= len(key):
        return np.argsort(key, kind="stable")
    last = np.partition(key, needed)[needed]
    head = np.flatnonzero(key < last)
    ordered = head[np.argsort(key[head], kind="stable")]
    return np.concatenate([ordered, np.flatnonzero(key == last), np.flatnonzero(key > last)])


def describe_node(outline: Outline, node: int) -> NodeView:
    parent, nonfinite = outline.parent[node], bool(outline.nonfinite[node])
    return NodeView(
        index=node,
        name=outline.name[node],
        kind=label(CallKind(outline.kind[node])),
        operator=outline.operator[node],
        phase=label(Phase(outline.phase[node])),
        module=outline.module[node],
        partner=outline.partner[node],
        micro_step=optional(outline.micro_step[node]),
        recomputed=bool(outline.recomputed[node]),
        parent=optional(parent),
        parent_module=None if parent == ABSENT else outline.module[parent],
        depth=int(outline.depth[node]),
        children=int(outline.children[node]),
        status=label(Status(outline.status[node])),
        alone=label(Status(outline.sidedness[node])) if outline.sidedness[node] else None,
        worst=label(Status(outline.worst[node])),
        evidence=label(Evidence(outline.evidence[node])),
        error=figure(outline.error[node]),
        tolerance=figure(outline.tolerance[node]),
        nonfinite=nonfinite,
        nonfinite_inside=bool(outline.nonfinite_inside[node]),
        magnitude=figure(outline.magnitude[node], nonfinite),
        max=figure(outline.max[node], nonfinite),
        min=figure(outline.min[node], nonfinite),
        mean=figure(outline.mean[node], nonfinite),
        norm=figure(outline.norm[node], nonfinite),
    )
