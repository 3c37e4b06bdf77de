"""Plain folders of tensor files, and single such files. Each tensor is a saved value."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import PurePosixPath
from typing import NamedTuple

from probeboard.core.folder_names import Position, is_numbered, position_of
from probeboard.readers.assembly import finish_trace, list_snapshots, split_numbered
from probeboard.readers.places import Place
from probeboard.readers.tensors.catalogue import Catalogue
from probeboard.readers.tensors.files import SUFFIXES
from probeboard.readers.text import natural_order, printable
from probeboard.trace import Call, CallKind, Content, Dump, Role, Trace
from probeboard.trace.builder import TraceBuilder

# MindSpore's TensorDump appends a dtype and a running number, which two runs do not share.
_COUNTED = re.compile(r"(.+)_(?:b?float|u?int|bool|complex)\d*_(\d{1,30})", re.IGNORECASE)
_KEYED = re.compile(r"(.+)_[^_]+_\d+")  # msprobe's key is a name less its last two parts
_LONE_NAME = "tensor"


class _File(NamedTuple):
    place: Place
    name: str  # pairs first
    key: str  # pairs what is left, in order
    is_counted: bool = False  # a running number says when it was written


class _Folder(NamedTuple):
    label: str
    files: list[_File]
    is_one_file: bool


def recognise(place: Place) -> Dump | None:
    is_one_file = place.path.is_file()
    paths = [
        ((folder.path / name).relative_to(place.path).parts or (name,), folder / name)
        for folder, names in place.walk()
        for name in names
        # Many files that are not torch's are named .bin.
        if name.lower().endswith(SUFFIXES) and (is_one_file or not name.lower().endswith(".bin"))
    ]
    if not paths:
        return None
    step, rank = split_numbered(place.parent if is_one_file else place)[1]
    wrappers = _count_wrappers([parts for parts, _ in paths])
    named: dict[Position, list[tuple[str, Place]]] = defaultdict(list)
    for parts, file in paths:
        folders = [part for part in parts[wrappers:-1] if not is_numbered(part)]
        name = _LONE_NAME if is_one_file else "/".join([*folders, PurePosixPath(parts[-1]).stem])
        named[position_of([f"step{step}", f"rank{rank}", *parts[:-1]])].append((name, file))
    sources = {at: _Folder(place.label, _in_order(named[at]), is_one_file) for at in named}
    snapshots = list_snapshots(sources, _read, lambda folder: (one.place for one in folder.files))
    content = frozenset({Content.STATISTICS, Content.TENSORS})
    return Dump(place.label, "tensor" if is_one_file else "folder", None, content, snapshots)


def _count_wrappers(paths: list[tuple[str, ...]]) -> int:
    """How many leading folders all the files share, as they do in an archive."""
    levels = list(zip(*(parts[:-1] for parts in paths), strict=False))
    return next((depth for depth, names in enumerate(levels) if len(set(names)) > 1), len(levels))


def _in_order(named: list[tuple[str, Place]]) -> list[_File]:
    """By running number where files have one, and by name otherwise."""

    def order(name: str) -> tuple[int, list[str | int]]:
        counted = _COUNTED.fullmatch(name)
        return int(counted[2]) if counted else -1, natural_order(name)

    files, seen = [], Counter[str]()
    for name, place in sorted(named, key=lambda one: order(one[0])):
        if counted := _COUNTED.fullmatch(name):
            key = counted[1]
            files.append(_File(place, f"{key}_{seen[key]}", key, is_counted=True))
            seen[key] += 1
        else:
            keyed = _KEYED.fullmatch(name)
            files.append(_File(place, name, keyed[1] if keyed else name))
    return files


def _read(folder: _Folder, position: Position) -> Trace:
    catalogue, builder = Catalogue(), TraceBuilder()
    add = catalogue.add if folder.is_one_file else catalogue.add_if_readable
    for file in folder.files:
        summaries = add(file.place)
        for inner in sorted(summaries, key=natural_order):
            tail = f".{inner}" if inner else ""
            name, key = printable(file.name + tail), printable(file.key + tail)
            builder.add_call(Call(name, CallKind.SAVED, key))
            summaries[inner].add_to(builder, Role.OUTPUT, "", "")
    trace = finish_trace(folder.label, position, builder, catalogue)
    return replace(trace, is_ordered=all(file.is_counted for file in folder.files))
