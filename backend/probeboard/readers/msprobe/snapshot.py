"""Reads one rank's folder into a trace."""

from collections.abc import Iterable
from typing import Any

from probeboard.core.errors import InputError
from probeboard.core.warnings import Warn
from probeboard.readers.json_stream import CutOffError, stream_json
from probeboard.readers.msprobe import communication
from probeboard.readers.msprobe.names import parse_name
from probeboard.readers.msprobe.side_files import Construct, read_construct, read_stacks
from probeboard.readers.msprobe.tree import link_calls
from probeboard.readers.msprobe.values import SlotWriter
from probeboard.readers.places import Place
from probeboard.readers.tensors import TensorFolder
from probeboard.readers.text import printable
from probeboard.trace import Call, Trace
from probeboard.trace.builder import TraceBuilder
from probeboard.trace.calls import FORWARD, OPERATOR, SAVED
from probeboard.trace.garbage import collection_paused


def read_trace(file: Place, step: int, rank: int) -> Trace:
    with collection_paused():
        return _SnapshotReader(file).read(step, rank)


class _SnapshotReader:
    def __init__(self, file: Place) -> None:
        self._file = file
        self._builder = TraceBuilder()
        self._slots = SlotWriter(self._builder)
        self._header: dict[str, object] = {}
        self._flagged_recomputed: set[int] = set()
        self._gaps: list[str] = []  # each tells of records or values that the dump lacks

    def read(self, step: int, rank: int) -> Trace:
        folder = self._file.parent
        self._read_records()
        self._note_gaps()
        warnings: list[str] = []
        if self._is_sorted_by_name():
            warnings.append(Warn.SORTED_BY_NAME.about(self._file))
        log = folder / "dump_error_info.log"
        if log.path.is_file() and log.path.stat().st_size:
            warnings.append(Warn.MSPROBE_FAILED.about(log))
        stacks = read_stacks(folder / "stack.json", warnings)
        construct = read_construct(folder / "construct.json", warnings)
        if self._header.get("task") == "structure" and not self._builder.calls:
            self._add_structure(construct)
        try:
            order = link_calls(self._builder, construct, stacks, self._flagged_recomputed)
        except ValueError as error:
            raise InputError(folder / "construct.json", str(error)) from None
        try:
            calls, slots = self._builder.build(order)
        except ValueError as error:
            raise InputError(self._file, str(error)) from None
        if not len(calls) and not self._gaps:
            self._gaps.append(Warn.FILE_EMPTY.about(self._file))
        tensors = TensorFolder(folder / "dump_tensor_data")
        warnings = self._gaps + warnings
        return Trace(
            self._file.label,
            step,
            rank,
            calls,
            slots,
            stacks.distinct,
            tensors,
            warnings,
            not self._gaps,
        )

    def _read_records(self) -> None:
        try:
            with stream_json(self._file) as stream:
                for key in stream.keys():  # noqa: SIM118
                    if key == "data":
                        self._header[key] = self._read_data(stream.items())
                    elif parse_name(key):  # the API checker's samples are bare records
                        self._header["data"] = self._read_data([(key, stream.value())])
                    else:
                        self._header[key] = stream.value()
                stream.finish()
        except CutOffError:
            self._gaps.append(Warn.CUT_RECORDS.about(self._file, count=len(self._builder.calls)))
            return
        if "data" not in self._header:
            raise InputError(self._file, 'it has no "data" object, so it is not an msprobe dump')

    def _read_data(self, records: Iterable[tuple[str, Any]]) -> int:
        is_version_1 = "task" in self._header and "framework" not in self._header
        self._slots.widens_bfloat16 = is_version_1
        for key, record in records:
            name = printable(key)
            call = parse_name(name) or Call(name, OPERATOR, name)
            call.artefact = is_version_1 and call.operator == "Tensor.view_as"
            number = self._builder.add_call(call)
            try:
                self._slots.add(call, record)
            except ValueError as error:
                raise InputError(self._file, f"the record {name} is wrong: {error}") from None
            if call.kind is SAVED or call.phase is not FORWARD:
                continue
            if record.get("is_recompute") is True:
                self._flagged_recomputed.add(number)
            if name.startswith(communication.PREFIXES):
                call.communication = communication.read_communication(call.operator, record)
        return len(self._builder.calls)

    def _is_sorted_by_name(self) -> bool:
        if next(iter(self._header), None) != "data" or "task" not in self._header:
            return False
        names = [call.name for call in self._builder.calls]
        return len(names) > 3 and names == sorted(names)

    def _note_gaps(self) -> None:
        if self._slots.unfilled:
            self._gaps.append(Warn.VALUES_UNWRITTEN.about(self._file, count=self._slots.unfilled))
        if self._header.get("task") == "overflow_check":
            self._gaps.append(Warn.OVERFLOW_TASK.about(self._file))

    def _add_structure(self, construct: Construct) -> None:
        """construct.json lists calls as they begin; a trace lists them as they end."""
        children: dict[str | None, list[str]] = {}
        for name, parent in construct.parent.items():
            children.setdefault(parent if parent in construct.parent else None, []).append(name)
        pending, ending_last_first = list(children.get(None, ())), []
        while pending:
            ending_last_first.append(pending.pop())
            pending += children.get(ending_last_first[-1], ())
        for call in filter(None, map(parse_name, reversed(ending_last_first))):
            self._builder.add_call(call)
