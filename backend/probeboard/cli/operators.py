"""The commands for operator checks."""

from importlib.util import find_spec
from pathlib import Path

import click

import probeboard
from probeboard.cli.analyse import SOURCE
from probeboard.cli.output import finish, json_option, progress_bar
from probeboard.core.errors import ProbeboardError
from probeboard.core.opcheck.records import PERTURBATIONS

FOLDER = click.Path(path_type=Path, file_okay=False)


@click.command()
@click.argument("path", type=SOURCE)
@click.option("--against", type=SOURCE, help="Another device's check. Only what is worse fails.")
@click.option(
    "--csv", type=FOLDER, metavar="FOLDER", help="Write msprobe's result and details tables here."
)
@json_option
def ops(path: Path, against: Path | None, csv: Path | None, as_json: bool) -> None:
    """Judge the operator check at PATH.

    That is the folder of an OpCheck or a replay, or msprobe's online dispatch output, its
    accuracy_checking tables or a free_benchmark.csv.
    """
    finish(probeboard.check_operators(path, against=against, csv=csv, keep_rows=False), as_json)


@click.command()
@click.argument("dump", type=SOURCE)
@click.argument("report", type=FOLDER)
@click.option(
    "--device", metavar="DEVICE", default="cpu", show_default=True, help="Such as npu:0 or cuda."
)
@click.option("--include", multiple=True, metavar="PATTERN", help="Only these calls or modules.")
@click.option("--exclude", multiple=True, metavar="PATTERN", help="Not these calls or modules.")
@click.option("--perturb", type=click.Choice(PERTURBATIONS), help="Test sensitivity instead.")
@click.option("--server", metavar="URL", help="Follow the run there whose id or name is DUMP.")
@click.option("--follow", is_flag=True, help="Follow the folder DUMP while it is being written.")
@json_option
def replay(
    dump: Path,
    report: Path,
    device: str,
    include: tuple[str, ...],
    exclude: tuple[str, ...],
    perturb: str | None,
    server: str | None,
    follow: bool,
    as_json: bool,
) -> None:
    """Run the operators of DUMP again, and check each of them.

    The results go into the folder REPORT. Inputs that were not saved are made to match their
    statistics. The same command carries on after an interruption.
    """
    _require_torch()
    from probeboard import replay as replaying
    from probeboard.readers import open_dump

    if server or follow:
        run = replaying.ServerRun(server, str(dump)) if server else replaying.FolderRun(dump)
        replaying.follow(run, report, device, include, exclude, perturb, _say)
    else:
        with open_dump(dump) as opened, progress_bar("Replaying", "call") as progress:
            replaying.replay(opened, report, device, include, exclude, perturb, progress)
    finish(probeboard.check_operators(report, keep_rows=False), as_json)


@click.command()
@click.argument("path", type=SOURCE)
@click.argument("folder", type=FOLDER)
@click.option("--call", metavar="NAME", help="A call or an operator.  [default: the first failure]")
@click.option(
    "--step", type=click.IntRange(0), metavar="N", help="[default: the first with the call]"
)
@click.option(
    "--rank", type=click.IntRange(0), metavar="N", help="[default: the lowest with the call]"
)
def reproduce(
    path: Path, folder: Path, call: str | None, step: int | None, rank: int | None
) -> None:
    """Write one call as a standalone script with its inputs.

    PATH is an operator check, or a dump with tensors. The script goes into FOLDER.
    """
    _require_torch()
    from probeboard.readers import open_dump
    from probeboard.replay import export_reproducer

    with open_dump(path) as dump:
        click.echo(export_reproducer(dump, folder, call, step, rank))


def _say(text: str) -> None:
    click.echo(text, err=True)


def _require_torch() -> None:
    if find_spec("torch") is None:
        raise ProbeboardError("This command needs PyTorch. Install probeboard[torch].")
