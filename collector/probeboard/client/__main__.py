"""`python -m probeboard.client`: uploads from a machine that has only the collector."""

from __future__ import annotations

import argparse
import json
import os
import sys

from probeboard.client import Client
from probeboard.client.answers import describe_answers, exit_status
from probeboard.core.errors import ProbeboardError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", help="a dump's folder, or an archive of it")
    server = os.environ.get("PROBEBOARD_SERVER")
    parser.add_argument("--server", default=server, required=not server, help="its address")
    parser.add_argument("--name", help="the run's name; by default the folder's")
    parser.add_argument(
        "--project", default=os.environ.get("PROBEBOARD_PROJECT") or None, help="the run's project"
    )
    parser.add_argument("--no-tensors", action="store_true", help="leave saved tensors out")
    parser.add_argument(
        "--wait", action="store_true", help="wait for its verdict, and exit with it"
    )
    parser.add_argument("--json", action="store_true", help="print the run as JSON")


def main(options: argparse.Namespace) -> int:
    try:
        client = Client(options.server)
        run = client.upload(
            options.path,
            options.name,
            project=options.project,
            tensors=not options.no_tensors,
            progress=_show_progress,
            notify=lambda text: print(text, file=sys.stderr),
        )
        run = client.judged(run) if options.wait else run
    except ProbeboardError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    for warning in run["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    print(json.dumps(run, indent=2) if options.json else f"Run {run['id']} is ready: {run['name']}")
    if options.wait and not options.json:
        print(*describe_answers(run, options.server), sep="\n")
    return exit_status(run) if options.wait else 0


def _show_progress(sent: int, total: int) -> None:
    end = "\n" if sent == total else ""
    print(f"\rUploaded {sent / 1e6:,.1f} of {total / 1e6:,.1f} MB", end=end, file=sys.stderr)


if __name__ == "__main__":
    _parser = argparse.ArgumentParser("python -m probeboard.client", description="Upload a dump.")
    add_arguments(_parser)
    sys.exit(main(_parser.parse_args(sys.argv[2:] if sys.argv[1:2] == ["upload"] else None)))
