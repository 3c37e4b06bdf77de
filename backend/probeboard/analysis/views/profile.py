"""A figure along the order of execution, against the bound that it should stay under."""

from dataclasses import dataclass

import numpy as np

from probeboard.analysis.diagnose import Status
from probeboard.analysis.results import JsonNumber
from probeboard.analysis.views.arrays import top_of_groups
from probeboard.analysis.views.names import figure, label
from probeboard.analysis.views.nodes import NodeFilter
from probeboard.analysis.views.outline import Measure, Outline
from probeboard.trace import Phase
from probeboard.trace.arrays import ABSENT

MAX_POINTS = 1200  # about one for each pixel


@dataclass(frozen=True)
class Point:
    node: int
    name: str
    module: str | None
    phase: str
    status: str
    value: JsonNumber | None
    bound: JsonNumber | None  # what rounding explains of an error; else the dtype's maximum


@dataclass(frozen=True)
class Profile:
    points: list[Point]
    thinned: bool  # if so, each point is the worst of a stretch of calls


def profile(outline: Outline, measure: Measure, wanted: NodeFilter, points: int) -> Profile:
    # A changed argument is born at a call whose tensors may be equal, or not recorded at all.
    is_born = (outline.status == Status.BORN) & (measure == "error")
    nodes = np.flatnonzero(wanted.matches(outline) & (outline.has_figure(measure) | is_born))
    thinned = len(nodes) > points
    if thinned:
        stretch = np.arange(len(nodes)) * points // len(nodes)
        worst = top_of_groups(stretch, outline.severity(measure)[nodes], points)
        nodes = np.union1d(nodes[worst[worst != ABSENT]], nodes[is_born[nodes]])
    values = getattr(outline, measure)
    bounds = outline.tolerance if measure == "error" else outline.limit
    shown = [
        Point(
            node,
            outline.name[node],
            outline.module[node],
            label(Phase(outline.phase[node])),
            label(Status(outline.status[node])),
            figure(values[node], measure != "error"),
            figure(bounds[node]),
        )
        for node in nodes.tolist()
    ]
    return Profile(shown, thinned)
