"""The commands that run beside training. The collector holds them, and parses their flags."""

import sys

import click

from probeboard.collector import command


class _CollectorCommand(click.Command):
    def __init__(self, name: str) -> None:
        super().__init__(name, help=command.COMMANDS[name][1], add_help_option=False)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.args = args  # untouched, since click would drop the `--` before a program
        return args

    def invoke(self, ctx: click.Context) -> None:
        sys.exit(command.main([str(self.name), *ctx.args]))


run = _CollectorCommand("run")
doctor = _CollectorCommand("doctor")
