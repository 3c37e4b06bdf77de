"""The `probeboard` command. Each command imports what it needs itself, to start quickly."""

from importlib import import_module

import click

from probeboard.cli.output import Commands
from probeboard.core.process import owning_process

# The module of this package that defines each command, under the command's name.
_MODULES = {
    "run": "training",
    "doctor": "training",
    "compare": "analyse",
    "overflow": "analyse",
    "ranks": "analyse",
    "inspect": "inspect",
    "health": "analyse",
    "ops": "operators",
    "replay": "operators",
    "reproduce": "operators",
    "serve": "server",
    "demo": "server",
    "upload": "remote",
    "export": "remote",
    "token": "admin",
    "backup": "admin",
    "restore": "admin",
}


class _LazyCommands(Commands):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _MODULES:
            return None
        command: click.Command = vars(import_module(f"{__name__}.{_MODULES[cmd_name]}"))[cmd_name]
        return command


@click.group(
    cls=_LazyCommands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 nothing wrong, 1 a finding, 2 bad usage or input, 3 inconclusive.",
)
@click.version_option(package_name="probeboard")
@click.pass_context
def main(context: click.Context) -> None:
    """Find the module at fault when a model's numbers go wrong."""
    context.with_resource(owning_process())
