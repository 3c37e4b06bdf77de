"""The commands that start a server or talk to one."""

import json
from pathlib import Path
from typing import Any

import click

from probeboard.cli.output import json_option, progress_bar

FOLDER = click.Path(path_type=Path, file_okay=False)
port_option = click.option(
    "--port", type=int, help="The port; 0 picks a free one.  [default: 8000]"
)


@click.command()
@click.option("--data", type=FOLDER, help="The data folder.  [default: probeboard-data]")
@click.option("--host", help="The address to listen on.  [default: 127.0.0.1]")
@port_option
@click.option(
    "--database", metavar="URL", help="The database.  [default: SQLite in the data folder]"
)
@click.option(
    "--workers", type=int, help="Worker processes.  [default: one for each core, up to 8]"
)
@click.option(
    "--allow-folder",
    type=FOLDER,
    multiple=True,
    help="Let users import dumps below this folder in place. May be repeated.",
)
def serve(**flags: Any) -> None:
    """Run the dashboard and the REST API."""
    from probeboard.cli.serving import load_settings, run_server

    run_server(load_settings(flags))


@click.command()
@click.option(
    "--data", type=FOLDER, default="probeboard-demo", show_default=True, help="The data folder."
)
@port_option
def demo(**flags: Any) -> None:
    """Run the dashboard with sample runs already compared."""
    from probeboard.cli.samples import load_samples
    from probeboard.cli.serving import load_settings, run_server

    run_server(load_settings(flags), prepare=load_samples)


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "--server", metavar="URL", required=True, envvar="PROBEBOARD_SERVER", help="The server."
)
@click.option("--name", help="The run's name.  [default: the folder's]")
@click.option("--no-tensors", is_flag=True, help="Leave saved tensors out.")
@json_option
def upload(path: Path, server: str, name: str | None, no_tensors: bool, as_json: bool) -> None:
    """Upload the dump at PATH, and wait until it is ready.

    If the upload is cut short, the same command sends only what is missing.
    """
    from probeboard.client import Client

    with progress_bar("Uploading", "B") as progress:
        run = Client(server).upload(path, name, tensors=not no_tensors, progress=progress)
    for warning in run["warnings"]:
        click.echo(f"warning: {warning}", err=True)
    click.echo(json.dumps(run, indent=2) if as_json else f"Run {run['id']} is ready: {run['name']}")
