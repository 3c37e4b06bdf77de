"""The agreement of two runs' gradient signs, as text and as msprobe's similarities.csv."""

import csv
import math
from collections.abc import Mapping
from pathlib import Path

from probeboard.analysis.curves.directions import Directions


def describe_agreement(agreement: Mapping[str, float]) -> list[str]:
    if not agreement:
        return []
    mean, least = (
        sum(agreement.values()) / len(agreement),
        min(agreement, key=agreement.__getitem__),
    )
    return [
        f"Gradient signs that agree: {mean:.1%} in the average parameter, "
        f"and {agreement[least]:.1%} in {least}, which has the fewest."
    ]


def write_similarities(path: Path, ranks: Mapping[int, Directions]) -> None:
    """A column for each step. With several ranks, a table for each, whose names hold the rank."""
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        for rank, directions in ranks.items():
            shares, prefix = directions.shares, f"rank{rank}/" if len(ranks) > 1 else ""
            writer.writerow(["step", *shares.steps.tolist()])
            lines = [
                *zip(shares.names, shares.values.T, strict=True),
                ("summary", directions.overall()),
            ]
            for name, line in lines:
                writer.writerow(
                    [prefix + name, *("" if math.isnan(v) else v for v in line.tolist())]
                )
