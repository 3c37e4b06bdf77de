"""The commands on monitored runs."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from probeboard.cli.output import finish, json_option, progress_bar

if TYPE_CHECKING:
    from probeboard.trace import Dump

_COMPARE_OPTIONS = ("target", "golden", "csv", "as_json")


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@json_option
def health(path: Path, as_json: bool) -> None:
    """Find where the monitored run at PATH went wrong."""
    from probeboard.analysis.health import conclude, tasks
    from probeboard.readers import open_dump

    with open_dump(path) as dump, progress_bar("Scanning", "rank") as progress:
        scans, summaries = tasks(dump), []
        for scan in scans:
            summaries.append(scan())
            if progress:
                progress(len(summaries), len(scans))
        result = conclude(dump, summaries)
    extent = f"Steps: {result.steps:,}. Ranks: {result.ranks:,}."
    finish(result, as_json, [extent, *(note.text for note in result.notes)])


def compare_monitored(target: "Dump", golden: "Dump", csv: Path | None, as_json: bool) -> NoReturn:
    """What `compare` does when it is given monitored runs."""
    from probeboard.analysis.curves.comparison import compare_runs
    from probeboard.reports.directions import describe_agreement, write_similarities
    from probeboard.reports.files import replacing

    context = click.get_current_context()
    for option in context.command.params:
        given = context.params.get(option.name or "")
        if option.name not in _COMPARE_OPTIONS and given not in (None, (), False):
            raise click.UsageError(f"{option.opts[0]} is not for monitored runs.")
    result, directions = compare_runs(target, golden)
    if csv:
        with replacing(csv) as draft:
            write_similarities(draft, directions)
    finish(result, as_json, describe_agreement(result.agreement))
