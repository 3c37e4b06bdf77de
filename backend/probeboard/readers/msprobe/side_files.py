"""stack.json and construct.json. A dump can do without either."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from typing import Any, NamedTuple

from probeboard.core.errors import InputError
from probeboard.core.masking import mask_source
from probeboard.core.warnings import Warn
from probeboard.readers.json_stream import CutOffError, stream_json
from probeboard.readers.places import Place
from probeboard.readers.text import are_printable, printable
from probeboard.trace import Frame, Stack
from probeboard.trace.arrays import ABSENT

FRAME = re.compile(r"File (.*?), line (\d{1,9}), in (.*?),(?: *\n(.*))?", re.DOTALL)
_MAX_MICRO_STEP = 1 << 30


class Stacks(NamedTuple):
    distinct: list[Stack]
    of_call: dict[str, int]


class Construct(NamedTuple):
    parent: dict[str, str | None]  # in the order in which calls began
    micro_step: dict[str, int]


def read_stacks(place: Place, warnings: list[str]) -> Stacks:
    indices: dict[Stack, int] = {}
    of_call: dict[str, int] = {}
    for key, entry in chain.from_iterable(map(dict.items, _runs(place, warnings))):
        match entry:
            case [list(names), list(frames)]:  # grouped, from 8.x on
                pass
            case list(frames):
                names = [key]
            case None:
                continue
            case _:
                raise InputError(place, f"the entry {printable(key)} is not a list of frames")
        index = indices.setdefault(tuple(map(_frame, map(str, frames))), len(indices))
        of_call.update(dict.fromkeys(map(printable, map(str, names)), index))
    return Stacks(list(indices), of_call)


def read_construct(place: Place, warnings: list[str]) -> Construct:
    construct = Construct({}, {})
    for run in _runs(place, warnings):
        run.pop("megatron_micro_step_number", None)
        if _holds_only_names(run):
            construct.parent.update(run)
        else:
            for key, entry in run.items():
                _add_entry(construct, printable(key), entry, place)
    return construct


def _holds_only_names(run: dict[str, Any]) -> bool:
    parents = [parent for parent in run.values() if parent is not None]
    return set(map(type, parents)) <= {str} and all(parents) and are_printable([*run, *parents])


def _add_entry(construct: Construct, name: str, entry: Any, place: Place) -> None:
    parent, micro_step = entry, ABSENT
    if type(entry) is list and len(entry) == 2 and type(entry[1]) is int:
        parent, micro_step = entry
    if parent is not None and type(parent) is not str:
        raise InputError(place, f"the parent of {name} is not a name")
    construct.parent[name] = printable(parent) if parent else None
    if 0 <= micro_step < _MAX_MICRO_STEP:
        construct.micro_step[name] = micro_step


def _runs(place: Place, warnings: list[str]) -> Iterator[dict[str, Any]]:
    if not place.path.is_file():
        return
    try:
        if not place.path.stat().st_size:
            raise CutOffError
        with stream_json(place) as stream:
            yield from stream.runs()
            stream.finish()
    except CutOffError:
        warnings.append(Warn.CUT_ENTRIES.about(place))


@lru_cache(maxsize=1 << 14)
def _frame(text: str) -> Frame:
    if found := FRAME.fullmatch(text):
        file, line, function, code = found.groups("")
        code = mask_source(code.strip())
        return Frame(printable(file), int(line), printable(function), printable(code))
    return Frame("", 0, "", printable(mask_source(text)))
