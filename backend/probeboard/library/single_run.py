"""The analyses of one run.

Each takes the path that its command takes, calls `progress` with (done, total), and raises
InputError for input that cannot be used.
"""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from probeboard.analysis.agreement import RanksResult
from probeboard.analysis.health import HealthResult
from probeboard.analysis.opcheck import CheckResult
from probeboard.analysis.registry import HEALTH, OPERATORS, OVERFLOW, RANKS, Analysis, Runs
from probeboard.analysis.results import OverflowResult, Result
from probeboard.jobs.local import Progress, Tables, run
from probeboard.library.report import KeptRows, Report, StrPath, TabularReport
from probeboard.readers import open_dump
from probeboard.reports.opcheck import TABLES, describe_operators, open_tables


class Overflow(Report, OverflowResult):
    """The result of `find_overflow`."""


class RankCheck(Report, RanksResult):
    """The result of `check_ranks`."""


class HealthCheck(Report, HealthResult):
    """The result of `check_health`."""

    def _details(self) -> Iterator[str]:
        yield f"Steps: {self.steps:,}. Ranks: {self.ranks:,}."
        yield from (note.text for note in self.notes)


class OperatorCheck(TabularReport, CheckResult):
    """The result of `check_operators`. Its rows are those of msprobe's result table."""

    def _details(self) -> Iterator[str]:
        return describe_operators(self)


def find_overflow(path: StrPath, *, progress: Progress | None = None) -> Overflow:
    """Find where NaN or Inf was born in a dump, or which weights of a checkpoint hold it."""
    return Overflow(_analyse(OVERFLOW, path, progress))


def check_ranks(path: StrPath, *, progress: Progress | None = None) -> RankCheck:
    """Check that the ranks of one run agree with each other."""
    return RankCheck(_analyse(RANKS, path, progress))


def check_health(path: StrPath, *, progress: Progress | None = None) -> HealthCheck:
    """Find where a monitored run went wrong."""
    return HealthCheck(_analyse(HEALTH, path, progress))


def check_operators(
    path: StrPath,
    *,
    against: StrPath | None = None,
    csv: StrPath | None = None,
    progress: Progress | None = None,
    keep_rows: bool = True,
) -> OperatorCheck:
    """Judge an operator check. With another device's check `against` it, only what is worse fails.

    `csv` is a folder for msprobe's two tables.
    """
    rows = KeptRows() if keep_rows else None
    with ExitStack() as stack:
        checked = stack.enter_context(open_dump(Path(path)))
        other = None if against is None else stack.enter_context(open_dump(Path(against)))
        OPERATORS.check(runs := OPERATORS.choose(Runs(checked, other)))
        files = {} if csv is None else stack.enter_context(open_tables(Path(csv)))
        tables = [Tables(TABLES[name], [writer]) for name, writer in files.items()]
        if rows:
            tables.append(Tables(TABLES["result"], [rows]))
        return OperatorCheck(run(OPERATORS, runs, tables, progress), rows)


def _analyse(analysis: Analysis, path: StrPath, progress: Progress | None) -> Result:
    with open_dump(Path(path)) as dump:
        return run(analysis, Runs(dump), progress=progress)
