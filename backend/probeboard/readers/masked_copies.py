"""Copies of a dump's files that hold no more than the readers show of them.

msprobe, and the first release, wrote credentials and users' text as they were. A copy reads as its
original does. What cannot be parsed cannot be masked, so the copy of a damaged file ends there.
"""

import csv
import io
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, TypeVar

from probeboard.core import capture
from probeboard.core.capture import Chunk, Tables
from probeboard.core.errors import InputError
from probeboard.core.masking import (
    mask_environment,
    mask_key,
    mask_message,
    mask_source,
    mask_stored_value,
    mask_value,
)
from probeboard.readers.graph.side_files import FRAME as IR_FRAME
from probeboard.readers.json_stream import CutOffError, JsonStream, stream_json
from probeboard.readers.msprobe.side_files import FRAME as MSPROBE_FRAME
from probeboard.readers.places import Place
from probeboard.readers.text import read_text

_T = TypeVar("_T")

_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, csv.Error)
_BAD_FRAME = bytes(16)  # its checksum is wrong


def write_masked_copy(file: Path, copy: IO[bytes]) -> bool:
    """False if the file has nothing to hide, and so can go out as it is."""
    write = next((write for name, write in _WRITERS if re.fullmatch(name, file.name, re.I)), None)
    if write is None:
        return False
    masker = _Masker(Place(file, file.name), copy)
    try:
        write(masker)
    except (InputError, CutOffError, *_MALFORMED) as error:
        if isinstance(error.__context__, OSError):  # such as a full disk, which is no damage
            raise error.__context__ from None
        return True
    return masker.has_masked


class _Masker:
    def __init__(self, place: Place, copy: IO[bytes]) -> None:
        self._place, self._copy = place, copy
        self.has_masked = False

    def chunks(self) -> None:
        """A capture, an operator check or a monitored run."""
        slots = _SlotMasker()
        self._copy.write(capture.MAGIC)
        with self._place.path.open("rb") as file:
            try:
                for chunk in capture.read_chunks(file):
                    masked = chunk._replace(fields=_masked_fields(chunk.fields))
                    if "slots" in chunk.fields:
                        masked = slots.mask(masked)
                    self.has_masked |= masked != chunk
                    self._copy.write(masked.encode())
            except capture.DamageError as error:
                is_cut_off = isinstance(error, capture.CutOffError)
                self._copy.write(_BAD_FRAME[:1] if is_cut_off else _BAD_FRAME)
                raise

    def run_file(self) -> None:
        self._write(json.dumps(self._noting(_masked_fields, json.loads(read_text(self._place)))))

    def msprobe_records(self) -> None:
        with stream_json(self._place) as stream:
            self._write_object(self._members_of_dump(stream))
            stream.finish()

    def msprobe_stacks(self) -> None:
        with stream_json(self._place) as stream:
            self._write_object(
                (key, self._noting(_masked_frames, entry)) for key, entry in stream.items()
            )
            stream.finish()

    def legacy_records(self) -> None:
        for line in read_text(self._place).split("\n"):
            try:
                record = line.strip() and self._noting(_masked_legacy_record, json.loads(line))
            except _MALFORMED:
                self._write("[")  # as cut off as the original
                raise
            self._write(f"{json.dumps(record)}\n" if record else "")

    def graph(self) -> None:
        for line in read_text(self._place).splitlines():
            self._write(self._noting(_masked_graph_line, line) + "\n")

    def log(self) -> None:
        self._write(self._noting(_masked_log, read_text(self._place)))

    def table(self) -> None:
        text = read_text(self._place)
        if mask_message(text) != text:
            dialect, masked = csv.Sniffer().sniff(text.partition("\n")[0], ",;\t"), io.StringIO()
            rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=dialect.delimiter))
            csv.writer(masked).writerows(self._noting(_masked_messages, rows))
            self._write(masked.getvalue())

    def _members_of_dump(self, stream: JsonStream) -> Iterator[tuple[str, Any]]:
        def masked(record: Any) -> Any:
            return self._noting(_masked_value, record)

        for key in stream.keys():  # noqa: SIM118
            if key == "data":
                yield key, ((name, masked(record)) for name, record in stream.items())
            else:  # the header, or one of the API checker's bare records
                value = stream.value()
                yield key, masked(value) if isinstance(value, dict) else value

    def _write_object(self, members: Iterator[tuple[str, Any]]) -> None:
        """A member to a line, which readers parse fastest. An iterator is an object in turn."""
        self._write("{")
        for place, (key, value) in enumerate(members):
            self._write(f"{',' if place else ''}\n{json.dumps(key)}: ")
            if isinstance(value, Iterator):
                self._write_object(value)
            else:
                self._write(json.dumps(value))
        self._write("\n}")

    def _noting(self, mask: Callable[[_T], _T], value: _T) -> _T:
        masked = mask(value)
        self.has_masked |= masked != value
        return masked

    def _write(self, text: str) -> None:
        self._copy.write(text.encode())


# The first that matches a file's name holds. Any lone JSON file is taken for msprobe's.
_WRITERS: list[tuple[str, Callable[[_Masker], None] | None]] = [
    (r".*\.probe", _Masker.chunks),
    (r"rank\d+\.(\w+\.)?(start|end)\.json", _Masker.run_file),
    (r"(construct|data_dump|.*\.index)\.json", None),
    (r"stack\.json", _Masker.msprobe_stacks),
    (r".*\.json", _Masker.msprobe_records),
    (r".*\.pkl", _Masker.legacy_records),
    (r".*\.ir", _Masker.graph),
    (r".*\.log", _Masker.log),
    (r"accuracy_checking_.*\.csv", _Masker.table),
]


class _SlotMasker:
    """A capture's string is masked by the name of its slot, and slots may share one constant.

    So where two slots disagree on a constant, the copy gets another, and later ones move up.
    """

    def __init__(self) -> None:
        self._forms: list[dict[str, Any]] = []
        self._constants: list[Any] = []
        self._index: dict[tuple[int, str | None], int] = {}  # in the copy

    def mask(self, chunk: Chunk) -> Chunk:
        fields, tables = chunk.fields, Tables.of(chunk)
        self._forms += fields.get("forms", ())
        self._constants += fields.get("constants", ())
        slots, constants = tables.slots.copy(), []
        for row, (_, form, constant, _) in enumerate(slots.tolist()):
            kind, key = self._forms[form]["kind"], self._forms[form]["key"]
            if kind == "tensor" or constant == capture.NONE:
                continue
            value = self._constants[constant]
            masked = str(mask_stored_value(key, str(value))) if kind == "setting" else str(value)
            variant = constant, None if masked == str(value) else masked
            if variant not in self._index:
                self._index[variant] = len(self._index)
                constants.append(variant[1] or value)
            slots[row, capture.SLOT_COLUMNS.index("value")] = self._index[variant]
        lists = {"constants": constants, "forms": [*map(_masked_form, fields.get("forms", ()))]}
        lists = {name: rows for name, rows in lists.items() if rows or name in fields}
        return tables._replace(slots=slots).chunk(fields | lists)


def _masked_form(form: dict[str, Any]) -> dict[str, Any]:
    key = mask_key(form["key"])
    alias = {"alias": mask_key(form["alias"])} if form.get("alias") else {}
    return {**form, "key": key, "suffix": form["suffix"].replace(form["key"], key), **alias}


def _masked_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Of a chunk, a `start.json` or an `end.json`."""
    masks: dict[str, Callable[[Any], Any]] = {
        "environment": lambda facts: mask_environment({k: str(v) for k, v in facts.items()}),
        "warnings": _masked_messages,
        "stacks": _masked_stacks,
        "checks": lambda checks: [*map(_masked_check, checks)],
    }
    return {name: masks[name](one) if name in masks else one for name, one in fields.items()}


def _masked_stacks(rows: Any) -> Any:
    """At any depth, a frame is a list that begins with a file's name."""
    match rows:
        case [str(file), line, function, str(code), *rest]:
            return [file, line, function, mask_source(code), *rest]
        case list():
            return [*map(_masked_stacks, rows)]
    return rows


def _masked_check(check: dict[str, Any]) -> dict[str, Any]:
    def masked(key: str, value: Any) -> Any:
        if isinstance(value, list):
            return [masked(f"{key}.{at}", member) for at, member in enumerate(value)]
        return mask_value(key, value) if isinstance(value, str) else value

    arguments = {name: masked(name, value) for name, value in check["arguments"].items()}
    return {**check, "detail": mask_message(check["detail"]), "arguments": arguments}


def _masked_messages(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _masked_messages(member) for key, member in value.items()}
    if isinstance(value, list):
        return [*map(_masked_messages, value)]
    return mask_message(value) if isinstance(value, str) else value


def _masked_value(value: Any, name: str = "") -> Any:
    """Any part of one of msprobe's records."""
    if type(value) is list:
        return [_masked_value(member, f"{name}.{at}") for at, member in enumerate(value)]
    if type(value) is str:
        return mask_value(name, value)
    if type(value) is not dict:
        return value
    if type(value.get("type")) is not str:
        return {mask_key(key): _masked_value(one, f"{name}.{key}") for key, one in value.items()}
    if value["type"] == "str" and "value" in value:
        return {**value, "value": _masked_value(value["value"], name)}
    return value


def _masked_frames(entry: Any) -> Any:
    """An entry of stack.json: frames, or from 8.x on the names of calls and their frames."""
    match entry:
        case [list(names), list(frames)]:
            return [names, _masked_frames(frames)]
        case list(frames):
            return [_masked_code(MSPROBE_FRAME.fullmatch(text), text) for text in map(str, frames)]
    return entry


def _masked_code(frame: re.Match[str] | None, text: str) -> str:
    """Both tools' patterns have the source line as their fourth group."""
    if frame is None:
        return mask_source(text)
    start, end = frame.span(4)
    return text[:start] + mask_source(frame[4]) + text[end:] if frame[4] else text


def _masked_graph_line(line: str) -> str:
    return _masked_code(frame, line) if (frame := IR_FRAME.match(line)) else line


def _masked_legacy_record(record: list[Any]) -> list[Any]:
    if not record[0].endswith("stack_info"):
        return record
    frames = [[*frame[:3], frame[3] and mask_source(frame[3])] for frame in record[1]]
    return [record[0], frames, *record[2:]]


def _masked_log(text: str) -> str:
    """Its tracebacks quote source lines, indented by four."""
    return re.sub(r"(?m)^ {4}.*", lambda line: mask_source(line[0]), mask_message(text))
