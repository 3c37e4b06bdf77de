"""The commands that need no server."""

from contextlib import ExitStack
from pathlib import Path

import click

from probeboard.cli.output import finish, json_option, progress_bar

DUMP = click.Path(path_type=Path)
REPORT = click.Path(path_type=Path, dir_okay=False, readable=False)


@click.command()
@click.argument("target", type=DUMP)
@click.argument("golden", type=DUMP)
@click.option("--csv", type=REPORT, help="Write every row to this CSV file.")
@click.option("--xlsx", type=REPORT, help="Write every row to this workbook.")
@json_option
def compare(target: Path, golden: Path, csv: Path | None, xlsx: Path | None, as_json: bool) -> None:
    """Find where the TARGET run parts from the trusted GOLDEN run.

    Each is a dump's root, a step or rank folder, a dump.json, or an archive of one.
    """
    from probeboard.jobs.local import compare_dumps
    from probeboard.readers import open_dump
    from probeboard.reports.files import open_writer

    with ExitStack() as stack:
        dumps = [stack.enter_context(open_dump(path)) for path in (target, golden)]
        reports = {"csv": csv, "xlsx": xlsx}
        writers = [stack.enter_context(open_writer(f, path)) for f, path in reports.items() if path]
        progress = stack.enter_context(progress_bar("Comparing", "dump"))
        result = compare_dumps(dumps[0], dumps[1], writers, progress)
    finish(result, as_json)


@click.command()
@click.argument("path", type=DUMP)
@json_option
def overflow(path: Path, as_json: bool) -> None:
    """Find where NaN or Inf was born in the dump at PATH."""
    from probeboard.jobs.local import find_overflow
    from probeboard.readers import open_dump

    with open_dump(path) as dump, progress_bar("Scanning", "dump") as progress:
        result = find_overflow(dump, progress)
    finish(result, as_json)
