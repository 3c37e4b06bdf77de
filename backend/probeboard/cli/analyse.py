"""The commands that need no server."""

import os
from pathlib import Path
from typing import Any

import click

import probeboard
from probeboard.cli.output import finish, json_option, progress_bar

SOURCE = click.Path(path_type=Path)
REPORT = click.Path(path_type=Path, dir_okay=False, readable=False)


@click.command()
@click.argument("target", type=SOURCE)
@click.argument("golden", type=SOURCE)
@click.option(
    "--mapping",
    type=SOURCE,
    metavar="FILE",
    multiple=True,
    help="A YAML file of names to pair, of any of msprobe's kinds. May be repeated.",
)
@click.option("--baseline", type=SOURCE, help="A known-good run at the target's precision.")
@click.option("--rules", type=SOURCE, metavar="FILE", help="Tolerances and ignore rules.")
@click.option("--layout", type=SOURCE, metavar="FILE", help="What a parallel layout does not show.")
@click.option("--steps", metavar="LIST", help="Only these steps, such as 0,4-7.")
@click.option("--ranks", metavar="LIST", help="Only these ranks.")
@click.option("--atol", type=float, help="Absolute, for two tensor files.")
@click.option("--rtol", type=float, help="Relative, for two tensor files.")
@click.option("--csv", type=REPORT, help="Write every row to this CSV file.")
@click.option("--xlsx", type=REPORT, help="Write every row to this workbook.")
@click.option("--html", type=REPORT, help="Write a report that needs no server to this file.")
@click.option("--export-mapping", type=REPORT, help="Write the names that were paired, as YAML.")
@click.option("--scheduler", metavar="ADDRESS", help="Work on this Dask cluster.")
@json_option
def compare(as_json: bool, **flags: Any) -> None:
    """Find where the TARGET run parts from the trusted GOLDEN run.

    Each is a dump's root, a step or rank folder, a dump.json or an archive of one; a checkpoint;
    a tensor file, or a folder of them; or a monitored run.
    """
    # The cores share whole files, and starting BLAS's threads is a tenth of a small comparison.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with progress_bar("Comparing", "dump") as progress:
        result = probeboard.compare(**flags, progress=progress, keep_rows=False)
    finish(result, as_json)


@click.command()
@click.argument("path", type=SOURCE)
@json_option
def overflow(path: Path, as_json: bool) -> None:
    """Find where NaN or Inf was born in the dump at PATH."""
    with progress_bar("Scanning", "dump") as progress:
        result = probeboard.find_overflow(path, progress=progress)
    finish(result, as_json)


@click.command()
@click.argument("path", type=SOURCE)
@json_option
def ranks(path: Path, as_json: bool) -> None:
    """Check that the ranks of the run at PATH agree with each other."""
    with progress_bar("Scanning", "dump") as progress:
        result = probeboard.check_ranks(path, progress=progress)
    finish(result, as_json)


@click.command()
@click.argument("path", type=SOURCE)
@json_option
def health(path: Path, as_json: bool) -> None:
    """Find where the monitored run at PATH went wrong."""
    with progress_bar("Scanning", "rank") as progress:
        result = probeboard.check_health(path, progress=progress)
    finish(result, as_json)
