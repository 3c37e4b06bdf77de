"""The commands that talk to a server."""

import json
from pathlib import Path

import click

from probeboard.cli.output import json_option, progress_bar
from probeboard.client import Client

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
@json_option
def upload(
    path: Path, server: str, name: str | None, project: str | None, no_tensors: bool, as_json: bool
) -> None:
    """Upload the dump at PATH, and wait until it is ready.

    If an upload of it was cut short, live or not, this sends only what is missing.
    """
    notices: list[str] = []  # shown once the progress bar has gone
    with progress_bar("Uploading", "B") as progress:
        run = Client(server).upload(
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
    click.echo(json.dumps(run, indent=2) if as_json else f"Run {run['id']} is ready: {run['name']}")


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
