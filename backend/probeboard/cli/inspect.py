"""The command that prints a tensor file, or the calls of a dump."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from probeboard.cli.output import json_option
from probeboard.core.errors import InputError

if TYPE_CHECKING:
    from probeboard.trace import Dump, Trace


@click.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.argument("name", required=False)
@click.option("--step", type=click.IntRange(0), metavar="N", help="The step.  [default: the first]")
@click.option(
    "--rank", type=click.IntRange(0), metavar="N", help="The rank.  [default: the lowest]"
)
@click.option(
    "--export",
    type=click.Path(path_type=Path, dir_okay=False),
    help="Write the tensor to this .npy, .txt or .csv file.",
)
@json_option
def inspect(
    path: Path,
    name: str | None,
    step: int | None,
    rank: int | None,
    export: Path | None,
    as_json: bool,
) -> None:
    """Print a tensor file, or calls of a dump.

    PATH is the file or the dump. NAME is a call's or a value's name, a module's path, or a
    pattern such as '*softmax*'. Without it, a dump's calls are listed.
    """
    from probeboard.analysis.elements import tensor_at
    from probeboard.analysis.inspection import describe_call, find
    from probeboard.analysis.registry import RunKind
    from probeboard.readers import open_dump
    from probeboard.reports.tensors import describe_values, export_tensor

    with open_dump(path) as dump:
        trace = _read(dump, step, rank)
        for warning in (*dump.warnings, *trace.warnings):
            click.echo(f"warning: {warning}", err=True)
        if name is None and RunKind.of(dump.format) is RunKind.TENSOR:
            name = trace.slot_name(0)
        if name is None and export is None:
            click.echo(json.dumps(trace.calls.name) if as_json else "\n".join(trace.calls.name))
            return
        calls, slot = find(trace, "*" if name is None else name)
        described = [describe_call(trace, call, slot) for call in calls]
        if export:
            if export.exists() and export.samefile(path):
                raise InputError(export, "it is the file being read")
            export_tensor(tensor_at(trace, _saved_slot(trace, calls, slot)), export)
    if as_json:
        click.echo(json.dumps([asdict(call) for call in described], indent=2, allow_nan=False))
    else:
        click.echo("\n\n".join("\n".join(describe_values(call)) for call in described))


def _read(dump: "Dump", step: int | None, rank: int | None) -> "Trace":
    from probeboard.analysis.registry import require_calls
    from probeboard.analysis.snapshots import listing

    require_calls(dump)
    for snapshot in dump.snapshots:
        if step in (None, snapshot.step) and rank in (None, snapshot.rank):
            return snapshot.read()
    if not dump.snapshots:
        raise InputError(dump.label, " ".join(["it holds no step.", *dump.warnings]))
    raise InputError(dump.label, f"it has only {listing(dump.snapshots)}")


def _saved_slot(trace: "Trace", calls: list[int], slot: int | None) -> int:
    """The one tensor that is meant: that named, or the only one that the call gave."""
    from probeboard.trace import Role

    slots = [one for call in calls for one in trace.slots_of(call)] if slot is None else [slot]
    saved = [one for one in slots if trace.slots.location[one]]
    if not saved:
        cause = "it holds no elements for that. Capture with tensors=True, or msprobe's tensor task"
        raise InputError(trace.label, cause)
    chosen = [one for one in saved if trace.slots.role[one] == Role.OUTPUT] or saved
    if len(chosen) > 1:
        cause = f"name one of the {len(saved):,} tensors, such as {trace.slot_name(chosen[0])}"
        raise InputError(trace.label, cause)
    return chosen[0]
