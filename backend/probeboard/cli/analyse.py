"""The commands that need no server."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import click

from probeboard.cli.monitored import compare_monitored
from probeboard.cli.output import finish, json_option, progress_bar

if TYPE_CHECKING:
    from probeboard.analysis.options import CompareOptions, OptionFile
    from probeboard.analysis.results import ComparisonResult, Result
    from probeboard.trace import Dump

SOURCE = click.Path(path_type=Path)
REPORT = click.Path(path_type=Path, dir_okay=False, readable=False)


def _tolerance(_: click.Context, __: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter("it must be a finite number, 0 or more.")
    return value


@click.command()
@click.argument("target", type=SOURCE)
@click.argument("golden", type=SOURCE)
@click.option(
    "--mapping",
    "mappings",
    type=SOURCE,
    metavar="FILE",
    multiple=True,
    help="A YAML file of names to pair, of any of msprobe's kinds. May be repeated.",
)
@click.option("--baseline", type=SOURCE, help="A known-good run at the target's precision.")
@click.option("--rules", type=SOURCE, metavar="FILE", help="Tolerances and ignore rules.")
@click.option("--layout", type=SOURCE, metavar="FILE", help="What a parallel layout does not show.")
@click.option("--atol", type=float, callback=_tolerance, help="Absolute, for two tensor files.")
@click.option("--rtol", type=float, callback=_tolerance, help="Relative, for two tensor files.")
@click.option("--csv", type=REPORT, help="Write every row to this CSV file.")
@click.option("--xlsx", type=REPORT, help="Write every row to this workbook.")
@click.option("--html", type=REPORT, help="Write a report that needs no server to this file.")
@click.option("--export-mapping", type=REPORT, help="Write the names that were paired, as YAML.")
@click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")
@json_option
def compare(
    target: Path,
    golden: Path,
    mappings: tuple[Path, ...],
    baseline: Path | None,
    rules: Path | None,
    layout: Path | None,
    atol: float | None,
    rtol: float | None,
    csv: Path | None,
    xlsx: Path | None,
    html: Path | None,
    export_mapping: Path | None,
    scheduler: str | None,
    as_json: bool,
) -> None:
    """Find where the TARGET run parts from the trusted GOLDEN run.

    Each is a dump's root, a step or rank folder, a dump.json or an archive of one; a checkpoint;
    a tensor file, or a folder of them; or a monitored run.
    """
    from probeboard.jobs import local
    from probeboard.readers import open_dump
    from probeboard.reports.files import open_writer, replacing
    from probeboard.trace.history import MonitoredDump

    options = _read_options(mappings, rules, layout)
    with ExitStack() as stack:
        ours, theirs, *known_good = (
            stack.enter_context(open_dump(path.absolute() if scheduler else path))
            for path in (target, golden, baseline)
            if path
        )
        if isinstance(ours, MonitoredDump) or isinstance(theirs, MonitoredDump):
            compare_monitored(ours, theirs, csv, as_json)
        are_tensors = ours.format == theirs.format == "tensor"
        if not are_tensors and (atol, rtol) != (None, None):
            raise click.UsageError("--atol and --rtol are for two tensor files. Use --rules.")
        if export_mapping:
            with replacing(export_mapping) as draft:
                draft.write_text(local.export_alignment(ours, theirs, options), encoding="utf-8")
        report = None
        if html:
            from probeboard.web.report import HtmlReport

            report, page = (
                HtmlReport(ours.label, theirs.label),
                stack.enter_context(replacing(html)),
            )
        tables = {"csv": csv, "xlsx": xlsx}
        result = local.compare_dumps(
            ours,
            theirs,
            [stack.enter_context(open_writer(f, path)) for f, path in tables.items() if path],
            stack.enter_context(progress_bar("Comparing", "dump")),
            options=options,
            baseline=known_good[0] if known_good else None,
            observer=report,
            scheduler=scheduler,
        )
        details: list[str] = []
        if are_tensors:
            result, details = _with_elements(result, ours, theirs, atol, rtol)
        if report:
            page.write_text(report.text(result), encoding="utf-8")
    finish(result, as_json, details)


@click.command()
@click.argument("path", type=SOURCE)
@json_option
def overflow(path: Path, as_json: bool) -> None:
    """Find where NaN or Inf was born in the dump at PATH."""
    from probeboard.jobs.local import find_overflow

    _scan(path, find_overflow, as_json)


@click.command()
@click.argument("path", type=SOURCE)
@json_option
def ranks(path: Path, as_json: bool) -> None:
    """Check that the ranks of the run at PATH agree with each other."""
    from probeboard.jobs.local import check_ranks

    _scan(path, check_ranks, as_json)


def _scan(path: Path, analyse: Callable[..., "Result"], as_json: bool) -> None:
    from probeboard.readers import open_dump

    with open_dump(path) as dump, progress_bar("Scanning", "dump") as progress:
        result = analyse(dump, progress)
    finish(result, as_json)


def _with_elements(
    result: "ComparisonResult",
    target: "Dump",
    golden: "Dump",
    atol: float | None,
    rtol: float | None,
) -> tuple["ComparisonResult", list[str]]:
    from probeboard.analysis.elements import Tolerances, compare_tensors
    from probeboard.reports.tensors import describe_elements

    given = None if (atol, rtol) == (None, None) else Tolerances(atol or 0.0, rtol or 0.0)
    judged = compare_tensors(result, target.snapshots[0].read(), golden.snapshots[0].read(), given)
    return judged, list(describe_elements(judged.elements)) if judged.elements else []


def _read_options(mappings: Sequence[Path], *files: Path | None) -> "CompareOptions":
    from probeboard.analysis.options import CompareOptions

    return CompareOptions.parse(
        map(_read_file, mappings), *(_read_file(one) if one else None for one in files)
    )


def _read_file(path: Path) -> "OptionFile":
    from probeboard.analysis.options import OptionFile
    from probeboard.readers.places import Place
    from probeboard.readers.text import read_text

    return OptionFile(str(path), read_text(Place(path, str(path))))
