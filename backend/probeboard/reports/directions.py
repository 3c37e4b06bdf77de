"""The agreement of two runs' gradient signs, as text and as msprobe's similarities.csv."""

import codecs
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from probeboard.analysis.curves.comparison import ComparedRank
from probeboard.analysis.curves.directions import Directions
from probeboard.reports.csv_file import CsvWriter
from probeboard.reports.files import replacing
from probeboard.reports.table import Numbers, Table
from probeboard.trace.arrays import objects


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


class Similarities:
    """Observes a comparison of monitored runs."""

    def __init__(self) -> None:
        self._ranks: dict[int, Directions] = {}

    @staticmethod
    def digest(compared: ComparedRank) -> tuple[int, Directions]:
        return compared.rank, compared.directions

    def collect(self, digest: tuple[int, Directions]) -> None:
        self._ranks.update([digest])

    def tables(self) -> Iterator[Table]:
        """One for each rank, with a column for each step. Several ranks' names hold the rank."""
        for rank, directions in self._ranks.items():
            shares, prefix = directions.shares, f"rank{rank}/" if len(self._ranks) > 1 else ""
            names = objects([prefix + name for name in (*shares.names, "summary")])
            by_step = np.column_stack([shares.values, directions.overall()])
            columns = (Numbers(values, ~np.isnan(values), "") for values in by_step)
            yield {"step": names, **dict(zip(map(str, shares.steps), columns, strict=True))}

    def write(self, path: Path) -> None:
        with replacing(path) as draft, draft.open("wb") as file:
            file.write(codecs.BOM_UTF8)  # as msprobe's has
            for table in self.tables():
                CsvWriter(file).write(table)
