"""The commands that talk to a server."""

import json
import sys
from pathlib import Path

import click

from probeboard.cli.output import json_option, progress_bar
from probeboard.client import Client
from probeboard.client.answers import describe_answers, exit_status

server_option = click.option(
    "--server",
    metavar="URL",
    required=True,
    envvar="PROBEBOARD_SERVER",
    help="The server. Its token, if it needs one, comes from PROBEBOARD_TOKEN.",
)


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@server_option
@click.option("--name", metavar="NAME", help="The run's name.  [default: the folder's]")
@click.option(
    "--project",
    metavar="NAME",
    envvar="PROBEBOARD_PROJECT",
    help="The run's project. It is compared with the run pinned there.",
)
@click.option("--no-tensors", is_flag=True, help="Leave saved tensors out.")
@click.option("--wait", is_flag=True, help="Wait for the run's verdict, and exit with it.")
@json_option
def upload(
    path: Path,
    server: str,
    name: str | None,
    project: str | None,
    no_tensors: bool,
    wait: bool,
    as_json: bool,
) -> None:
    """Upload the dump at PATH, and wait until it is ready.

    If an upload of it was cut short, live or not, this sends only what is missing.
    """
    notices: list[str] = []  # shown once the progress bar has gone
    client = Client(server)
    with progress_bar("Uploading", "B") as progress:
        run = client.upload(
            path,
            name,
            project=project,
            tensors=not no_tensors,
            progress=progress,
            notify=notices.append,
        )
    for notice in notices:
        click.echo(notice, err=True)
    for warning in run["warnings"]:
        click.echo(f"warning: {warning}", err=True)
    if not as_json:
        click.echo(f"Run {run['id']} is ready: {run['name']}")
    if wait:
        run = client.judged(run)
    if as_json:
        click.echo(json.dumps(run, indent=2))
    elif wait:
        click.echo("\n".join(describe_answers(run, server)))
    sys.exit(exit_status(run) if wait else 0)


@click.command()
@click.argument("run", type=int)
@click.argument("archive", type=click.Path(path_type=Path, dir_okay=False))
@server_option
def export(run: int, archive: Path, server: str) -> None:
    """Save the files of a run as a tar ARCHIVE.

    RUN is its id on the server. `upload` takes the archive.
    """
    if archive.suffix != ".tar":
        raise click.BadParameter("its name must end in .tar", param_hint="ARCHIVE")
    Client(server).export_run(run, archive)
