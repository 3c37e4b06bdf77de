"""The `probeboard` command where only the collector is installed.

The whole product's command hands `run` and `doctor` over to this one, so they are written once.
"""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module

from probeboard.core.errors import ProbeboardError

# Each command's module, which has `add_arguments(parser)` and `main(arguments)`, and its summary.
COMMANDS = {
    "run": ("probeboard.collector.launch.command", "Record a program, with no change to its code."),
    "doctor": ("probeboard.collector.doctor", "Check the collector on this machine's device."),
    "upload": ("probeboard.client.__main__", "Upload a dump to a server."),
}
_BAD_INPUT, _INTERRUPTED = 2, 130


def main(words: Sequence[str] | None = None) -> int:
    """Return the exit status."""
    words = sys.argv[1:] if words is None else words
    parser = argparse.ArgumentParser(
        "probeboard",
        description="The commands that run beside training.",
        epilog="To compare runs or to serve them, install probeboard on any machine.",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name in words[:1]:  # the others' imports would only slow this one
            import_module(module).add_arguments(command)
    arguments = parser.parse_args(words)
    try:
        return int(import_module(COMMANDS[words[0]][0]).main(arguments))
    except ProbeboardError as error:
        print(f"error: {error}", file=sys.stderr)
        return _BAD_INPUT
    except KeyboardInterrupt:
        return _INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
