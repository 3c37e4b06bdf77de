"""The commands that start a server."""

from typing import Any

import click

from probeboard.cli.flags import load_settings, setting_flags
from probeboard.trace.garbage import kept_for_good


@click.command()
@setting_flags()
def serve(**flags: Any) -> None:
    """Run the dashboard and the REST API.

    Each flag can also be a variable: PROBEBOARD_ALLOW_HOST stands for --allow-host.
    """
    with kept_for_good():
        from probeboard.cli.serving import run_server

    run_server(load_settings(flags))


@click.command()
@click.option(
    "--data",
    metavar="FOLDER",
    default="probeboard-demo",
    show_default=True,
    help="The data folder.",
)
@setting_flags("host", "port", "allow_host", "require_tokens", "root_path")
def demo(**flags: Any) -> None:
    """Run the dashboard with sample runs already compared."""
    with kept_for_good():
        from probeboard.cli.samples import load_samples
        from probeboard.cli.serving import run_server

    # The samples must not land in a database that the environment names for `serve`.
    settings = load_settings(flags).model_copy(update={"database": None, "scheduler": None})
    run_server(settings, prepare=load_samples)
