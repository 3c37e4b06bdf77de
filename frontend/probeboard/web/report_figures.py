"""The geometry and the numbers of the HTML report, which has no script to work them out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from probeboard.analysis.results import JsonNumber
from probeboard.analysis.views.profile import Point

WIDTH, HEIGHT = 1000, 170  # of the chart's plotting area

_MAX_DECADES = 10
_HEAT_DECADES = 5  # one for each colour, ending at 100%


class Chart(NamedTuple):
    dots: list[tuple[float, float, Point]]  # the causes last, so that they are on top
    band: str  # the points of an SVG polygon
    ticks: list[tuple[float, str]]


def number(value: JsonNumber | None) -> str:
    if value is None:
        return "–"
    return f"{float(value):.3g}".replace("nan", "NaN").replace("inf", "Inf")


def percent(value: JsonNumber | None) -> str:
    if value is not None and 1e-4 <= float(value) < 100:
        return f"{float(number(100 * float(value))):g}%"
    return number(value)


def heat(error: JsonNumber) -> str:
    """The class of a heatmap's cell."""
    if isinstance(error, str):
        return "inf"
    if not error:
        return "zero"
    decade = math.floor(math.log10(error)) + _HEAT_DECADES
    return f"heat-{min(max(decade, 0), _HEAT_DECADES - 1)}"


def chart(points: Sequence[Point]) -> Chart:
    """On a log axis with zero at its foot, and what is not finite at its head."""
    figures = [figure for point in points for figure in (point.value, point.bound)]
    exponents = [math.log10(one) for one in figures if isinstance(one, float) and one > 0] or [0]
    top = math.ceil(max(exponents))
    bottom = max(math.floor(min(exponents)), top - _MAX_DECADES) - 1

    def height(value: JsonNumber | None) -> float:
        if isinstance(value, str):
            return 0
        exponent = max(math.log10(value), bottom + 0.5) if value else bottom
        return round(HEIGHT * (top - exponent) / (top - bottom), 1)

    across = [round(WIDTH * (place + 0.5) / len(points), 1) for place in range(len(points))]
    placed = list(zip(across, points, strict=True))
    edge = " ".join(f"{x},{height(point.bound)}" for x, point in placed if point.bound is not None)
    dots = [(x, height(point.value), point) for x, point in placed]
    decades = [10.0**exponent for exponent in range(top, bottom, -1 - (top - bottom) // 6)]
    return Chart(
        dots=sorted(dots, key=lambda dot: dot[2].status == "born"),
        band=f"0,{HEIGHT} {edge} {WIDTH},{HEIGHT}",
        ticks=[(height(value), percent(value)) for value in (*decades, 0.0)],
    )
