"""The `.pkl` dumps of msprobe's forerunner. They are JSON lines, not pickles."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NamedTuple

from probeboard.core.errors import InputError
from probeboard.core.folder_names import Position
from probeboard.core.masking import mask_source
from probeboard.core.warnings import Warn
from probeboard.readers.assembly import finish_trace, list_snapshots, refuse_several, split_numbered
from probeboard.readers.limits import MAX_RECORD_CHARS
from probeboard.readers.places import Place
from probeboard.readers.tensors.buffers import check_shape
from probeboard.readers.tensors.bundle import UNNAMED
from probeboard.readers.tensors.catalogue import Catalogue, Summary
from probeboard.readers.text import printable, read_text, start_of_json
from probeboard.trace import (
    Call,
    CallKind,
    Content,
    Dump,
    Frame,
    Phase,
    Role,
    Stack,
    Trace,
)
from probeboard.trace.arrays import ABSENT
from probeboard.trace.builder import TraceBuilder

_NAME = re.compile(
    r"(?P<call>(?P<stem>.+)[_.]\d+[_.](?P<phase>forward|backward))"
    r"(?P<suffix>[_.](?P<section>input|output|stack_info)(?:\.(?P<key>.+))?)"
)
_START = re.compile(r'\s*\[\s*"')
_NUMBER_TYPES = {"<class 'int'>": int, "<class 'float'>": float, "<class 'bool'>": bool}


class _Line(NamedTuple):
    name: re.Match[str]
    value: Summary | Stack


def recognise(place: Place) -> Dump | None:
    candidates = (f / name for f, names in place.walk() for name in names if name.endswith(".pkl"))
    files = list(filter(_is_json_lines, candidates))
    if not files:
        if place.path.is_file() and place.path.suffix == ".pkl":
            raise InputError(place, "it is not a dump of JSON lines, and pickles are never loaded")
        return None
    located = [(*split_numbered(file.parent), file) for file in files]
    refuse_several(place, list({root: file for root, _, file in located}.values()))
    by_position: dict[Position, list[Place]] = defaultdict(list)
    for _, position, file in located:
        by_position[position].append(file)
    refuse_several(place, max(by_position.values(), key=len))
    snapshots = list_snapshots(
        {at: one[0] for at, one in by_position.items()}, _read, lambda f: [f]
    )
    has_tensors = files[0].path.with_suffix("").is_dir()
    content = frozenset(
        {Content.STATISTICS, Content.TENSORS} if has_tensors else {Content.STATISTICS}
    )
    return Dump(place.label, "legacy", "pytorch", content, snapshots)


def _is_json_lines(file: Place) -> bool:
    return _START.match(start_of_json(file, 64)) is not None


def _read(file: Place, position: Position) -> Trace:
    catalogue, builder = Catalogue(), TraceBuilder()
    stacks: dict[Stack, int] = {}
    forward: dict[str, int] = {}
    for name, group in groupby(_lines(file, catalogue.gaps), lambda line: line.name["call"]):
        lines = sorted(group, key=lambda line: line.name["section"] == "output")
        call = Call(
            name, CallKind.OPERATOR, re.sub(r"^([A-Za-z]+)_", r"\1.", lines[0].name["stem"])
        )
        number = builder.add_call(call)
        if lines[0].name["phase"] == "forward":
            forward[name.removesuffix("forward")] = number
        else:
            call.phase, call.partial = Phase.BACKWARD, True
            call.twin = forward.get(name.removesuffix("backward"), ABSENT)
        for found, value in lines:
            if isinstance(value, Summary):
                _add_slot(builder, found, _with_tensor(value, file, found[0], catalogue))
            else:
                call.stack = stacks.setdefault(value, len(stacks))
    return finish_trace(file, position, builder, catalogue, stacks)


def _lines(file: Place, gaps: list[str]) -> Iterator[_Line]:
    lines = read_text(file).split("\n")
    for number, line in enumerate(lines, 1):
        try:
            if len(line) > MAX_RECORD_CHARS:
                raise InputError(file, f"line {number} is longer than {MAX_RECORD_CHARS >> 20} MiB")
            if line.strip():
                yield _parse(json.loads(line))
        except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
            if number < len(lines):
                raise InputError(file, f"line {number} is not a record ({error})") from None
            gaps.append(Warn.CUT_LINES.about(file))


def _parse(record: list[Any]) -> _Line:
    name = _NAME.fullmatch(printable(record[0]))
    if not name:
        raise ValueError("its name is not like Torch_relu_0_forward_input.0")
    if name["section"] == "stack_info":
        frames = [[printable(str(field or "")) for field in frame] for frame in record[1]]
        return _Line(
            name, tuple(Frame(f[0], int(f[1] or 0), f[2], mask_source(f[3])) for f in frames)
        )
    dtype, shape, statistics = record[3:6]
    numbers = [None if number in (None, []) else float(number) for number in statistics]
    numbers += [None] * 4  # the norm came late
    return _Line(name, Summary(printable(dtype), check_shape(shape), tuple(numbers[:4])))


def _with_tensor(summary: Summary, file: Place, name: str, catalogue: Catalogue) -> Summary:
    """Tensors, if they were saved, lie in a folder named like the file."""
    saved = file.parent / file.path.stem / f"{name}.npy"
    if "/" in name or not saved.is_readable_file():
        return summary
    tensor = catalogue.add_if_readable(saved).get(UNNAMED)
    return summary._replace(location=tensor.location) if tensor else summary


def _add_slot(builder: TraceBuilder, name: re.Match[str], summary: Summary) -> None:
    role = Role.OUTPUT if name["section"] == "output" else Role.INPUT
    key, suffix, value = name["key"] or "0", name["suffix"], summary.statistics[0]
    if (kind := _NUMBER_TYPES.get(summary.spelling)) and value is not None:
        summary.add_as_number(
            builder, role, key, suffix, kind(value) if value.is_integer() else value
        )
    else:
        summary.add_to(builder, role, key, suffix)
