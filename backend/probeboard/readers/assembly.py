"""What the readers of folders share: steps and ranks from folder names, and the last steps."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from probeboard.core.errors import InputError
from probeboard.core.folder_names import Position, is_numbered, position_of
from probeboard.readers.places import Place
from probeboard.readers.tensors.catalogue import BYTE_COST, Catalogue
from probeboard.trace import Snapshot, Stack, Trace
from probeboard.trace.builder import TraceBuilder

_T = TypeVar("_T")


def split_numbered(folder: Place) -> tuple[tuple[str, ...], Position]:
    """The path above the step and rank folders that `folder` ends in, and their numbers."""
    parts = folder.path.resolve().parts
    root = len(parts)
    while is_numbered(parts[root - 1]):
        root -= 1
    return parts[:root], position_of(parts[root:])


def refuse_several(place: Place, examples: Sequence[Place], noun: str = "dumps") -> None:
    if len(examples) > 1:
        raise InputError(
            place,
            f"it holds {len(examples)} {noun}, such as {examples[0]} and {examples[1]}. "
            "Give one at a time",
        )


def list_snapshots(
    sources: Mapping[Position, _T],
    read: Callable[[_T, Position], Trace],
    files: Callable[[_T], Iterable[Place]],
) -> list[Snapshot]:
    return [
        Snapshot(
            *position, _cost(files(sources[position])), partial(read, sources[position], position)
        )
        for position in sorted(sources)
    ]


def _cost(files: Iterable[Place]) -> int:
    sizes = ((file.path.stat().st_size, file.path.suffix) for file in files if file.path.is_file())
    return int(sum(size if kind in (".csv", ".pkl") else size * BYTE_COST for size, kind in sizes))


def finish_trace(
    label: object,
    position: Position,
    builder: TraceBuilder,
    catalogue: Catalogue,
    stacks: Iterable[Stack] = (),
    statistics_roundoff: float = 0.0,
) -> Trace:
    calls, slots = builder.build()
    return Trace(
        label=str(label),
        step=position.step,
        rank=position.rank,
        calls=calls,
        slots=slots,
        stacks=list(stacks),
        tensors=catalogue,
        warnings=catalogue.gaps + catalogue.notes,
        complete=not catalogue.gaps,
        statistics_roundoff=statistics_roundoff,
    )
