"""The tree, table, charts and call details of one step and rank, of a run or a comparison."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Generic, Literal, TypeVar

import numpy as np
from fastapi import Depends, Query

from probeboard.analysis.views import nodes, profile
from probeboard.analysis.views.heatmaps import Axis, Heatmap
from probeboard.analysis.views.names import PhaseName, StatusName
from probeboard.analysis.views.nodes import NodeFilter, NodeView
from probeboard.analysis.views.outline import Measure
from probeboard.analysis.views.rows import ComparedRows
from probeboard.analysis.views.token_map import TokenMap
from probeboard.api.dependencies import At, Count, Id, Index, Paged, Reader, Text
from probeboard.api.routing import api_router
from probeboard.store import details
from probeboard.store.paging import Page
from probeboard.store.sheets import Book, Sheet
from probeboard.trace.arrays import Ints

_T = TypeVar("_T")

router = api_router("/{collection}/{id}", "browsing a run or a comparison")


@dataclass(frozen=True)
class Slice(Page[_T], Generic[_T]):
    offset: int
    total: int


def _sheet(connection: Reader, collection: Literal["runs", "comparisons"], id: Id, at: At) -> Sheet:
    book = Book.of_run(id) if collection == "runs" else Book.of_comparison(id)
    return book.open(connection, at)


Opened = Annotated[Sheet, Depends(_sheet)]


def _filter(
    sheet: Opened,
    parent: Index = None,
    phase: PhaseName | None = None,
    micro_step: Index = None,
    name: Text = None,
    search: Text = None,
    status: Annotated[list[StatusName] | None, Query()] = None,
    holding: Annotated[list[StatusName] | None, Query()] = None,
    nonfinite: bool = False,
    after: Index = None,
    before: Index = None,
) -> NodeFilter:
    statuses = status or ()
    return replace(
        NodeFilter(parent, phase, micro_step, name, search, statuses, nonfinite, after, before),
        suffixes=sheet.suffixes if search and "." in search else (),
        among=nodes.holding(sheet.outline, sheet.rows, holding) if holding else None,
    )


def _span(window: Paged, offset: Count = 0) -> range:
    start = window.start if window.cursor else offset
    return range(start, start + window.limit)


Filtered = Annotated[NodeFilter, Depends(_filter)]
Span = Annotated[range, Depends(_span)]


@router.get("/tree")
def list_tree(
    sheet: Opened,
    wanted: Filtered,
    span: Span,
    toggled: Annotated[list[int] | None, Query()] = None,
    expanded: bool = False,
    around: Index = None,
    reveal: bool = False,
) -> Slice[NodeView]:
    """The lines of the tree: the calls that match, and their ancestors.

    Nodes are closed, or `expanded`, except those `toggled`. `around` centres the page on a node,
    and `reveal` opens that node's ancestors.
    """
    revealed = around if reveal else None
    listing = nodes.tree_listing(sheet.outline, wanted, toggled or (), revealed, expanded=expanded)
    return _slice_of_nodes(sheet, listing, span, around)


@router.get("/nodes")
def list_nodes(
    sheet: Opened,
    wanted: Filtered,
    span: Span,
    sort: nodes.Order = "position",
    reverse: bool = False,
    around: Index = None,
) -> Slice[NodeView]:
    """The calls that match, as a flat table. A figure or the status sorts the worst first."""
    needed = span.stop if around is None else len(sheet.outline)
    listing = nodes.table_listing(sheet.outline, wanted, sort, needed, reverse=reverse)
    return _slice_of_nodes(sheet, listing, span, around)


@router.get("/nodes/{node}")
def get_node(sheet: Opened, node: Id) -> details.NodeDetail:
    """One call, with its values side by side, where they came from and went, and both stacks."""
    return details.node_detail(sheet, node)


@router.get("/rows")
def list_rows(
    sheet: Opened, wanted: Filtered, span: Span, sort: Literal["position", "error"] = "position"
) -> Slice[details.RowView]:
    """The values of the calls that match. Here `status` is that of the value."""
    rows = sheet.rows
    found = replace(wanted, statuses=()).matches(sheet.outline)[rows.node]
    if isinstance(rows, ComparedRows) and wanted.statuses:
        found &= nodes.has_status(rows.status, wanted.statuses)
    listing = np.flatnonzero(found)
    if isinstance(rows, ComparedRows) and sort == "error":
        listing = listing[nodes.leading(-np.nan_to_num(rows.error[listing], nan=-1), span.stop)]
    return _slice(listing, span, lambda positions: details.row_views(sheet, positions))


@router.get("/rows/{row}/trend")
def get_trend(sheet: Opened, row: Id) -> details.Trend:
    """One value's statistics at every step."""
    return details.trend(sheet, row)


@router.get("/profile")
def get_profile(sheet: Opened, wanted: Filtered, measure: Measure | None = None) -> profile.Profile:
    """A figure along the order of execution: by default the error, or in a run the magnitude."""
    return profile.profile(sheet.outline, _measure(sheet, measure), wanted, profile.MAX_POINTS)


@router.get("/heatmap")
def get_heatmap(
    sheet: Opened,
    axis: Axis = "layer",
    measure: Measure | None = None,
    phase: PhaseName = "forward",
) -> Heatmap:
    """Each module's worst call, against layers, steps or ranks."""
    return sheet.heatmap(axis, _measure(sheet, measure), phase)


@router.get("/tokens")
def get_tokens(sheet: Opened) -> TokenMap:
    """Of a comparison: each module's error in each token, and the gaps in log-probability."""
    return sheet.token_map()


def _measure(sheet: Sheet, asked: Measure | None) -> Measure:
    return asked or ("error" if sheet.is_comparison else "magnitude")


def _slice_of_nodes(
    sheet: Sheet, listing: Ints, span: range, around: int | None
) -> Slice[NodeView]:
    if around is not None and len(lines := np.flatnonzero(listing == around)):
        start = max(0, int(lines[0]) - len(span) // 2)
        span = range(start, start + len(span))
    describe = partial(nodes.describe_node, sheet.outline)
    return _slice(listing, span, lambda chosen: [*map(describe, chosen)])


def _slice(listing: Ints, span: range, describe: Callable[[list[int]], list[_T]]) -> Slice[_T]:
    cursor = str(span.stop) if span.stop < len(listing) else None
    items = describe(listing[span.start : span.stop].tolist())
    return Slice(items, cursor, span.start, len(listing))
