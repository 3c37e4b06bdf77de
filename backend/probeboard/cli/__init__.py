"""The `probeboard` command. Each command imports what it needs itself, to start quickly."""

import click

from probeboard.cli.analyse import compare, overflow
from probeboard.cli.output import Commands
from probeboard.cli.server import demo, serve, upload


@click.group(
    cls=Commands,
    commands=[serve, demo, upload, compare, overflow],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 nothing wrong, 1 a finding, 2 bad usage or input, 3 inconclusive.",
)
@click.version_option(package_name="probeboard")
def main() -> None:
    """Find the module at fault when a model's numbers go wrong."""
