"""Flattens the nested values of a record into slots."""

from collections.abc import Iterable
from typing import Any, TypeAlias

from probeboard.readers.limits import MAX_TENSOR_ELEMENTS, MAX_VALUE_DEPTH
from probeboard.readers.text import printable
from probeboard.trace import Call, CallKind, Role, SlotForm, ValueKind, dtypes
from probeboard.trace.builder import TraceBuilder

_SECTIONS = {
    "input_args": ".input",
    "input_kwargs": ".input",
    "input": ".input",
    "parameters": ".parameters",
    "output": ".output",
}
_BARE = ""  # the infix of gradients and saved values
_ROLES = {
    ".input": Role.INPUT,
    ".parameters": Role.PARAMETER,
    ".output": Role.OUTPUT,
    _BARE: Role.OUTPUT,
}
_CONTEXT_TYPES = ("dtype", "device", "memory_format", "layout")
_MAX_DIMENSIONS = 64

_Path: TypeAlias = tuple[str | int, ...]  # an infix, then the keys that lead to a value


class SlotWriter:
    """Adds records' slots to a builder. Raises ValueError for a value that makes no sense."""

    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._forms: dict[tuple[object, ...], int] = {}
        self._record = ""
        self.widens_bfloat16 = False  # 1.1 takes the checksum of a float32 copy
        self.unfilled = 0  # tensors whose statistics were due at a flush that never came

    def add(self, call: Call, record: Any) -> None:
        self._record = call.name
        if call.kind is CallKind.SAVED:
            self._add_value((_BARE,), record)
        elif type(record) is not dict:
            raise ValueError("it is not an object")
        elif call.kind is CallKind.GRADIENTS:
            for name, gradient in record.items():
                if name != "is_recompute":
                    is_wrapped = type(gradient) is list and len(gradient) == 1
                    self._add_value((_BARE, name), gradient[0] if is_wrapped else gradient)
        elif record and _SECTIONS.keys().isdisjoint(record):
            raise ValueError("it has neither inputs nor outputs")
        else:
            for section, infix in _SECTIONS.items():
                if values := record.get(section):
                    self._add_value((infix,), values)

    def _add_value(self, path: _Path, value: Any) -> None:
        if type(value) is list:
            self._add_members(path, enumerate(value))
        elif type(value) is not dict:  # null, or a bare field of a point-to-point operation
            self._add_plain(path, type(value).__name__, value)
        elif type(value.get("type")) is not str:
            self._add_members(path, value.items())
        elif "shape" in value:
            self._add_tensor(path, value)
        else:
            plain = value.get("value", value.get("group_ranks", value.get("format")))
            self._add_plain(path, value["type"], plain)

    def _add_members(self, path: _Path, members: Iterable[tuple[str | int, Any]]) -> None:
        if len(path) - 1 > MAX_VALUE_DEPTH:
            raise ValueError(f"its values nest more than {MAX_VALUE_DEPTH} deep")
        for key, member in members:
            self._add_value((*path, key), member)

    def _add_tensor(self, path: _Path, leaf: dict[str, Any]) -> None:
        location, checksum, suffix = leaf.get("data_name"), leaf.get("md5"), None
        if location is not None:
            location, suffix = self._file_and_suffix(location)
        try:
            signature = (path, suffix, leaf.get("dtype"), leaf.get("requires_grad"), *leaf["shape"])
            form = self._forms.get(signature)
        except TypeError:
            raise ValueError(f"the dtype or shape of {_spelled(path)[1:]} is wrong") from None
        if form is None:
            form = self._forms[signature] = self._tensor_form(path, suffix, leaf)
        if checksum is not None:
            checksum = self._name_scheme(str(checksum), leaf)
        elif "Max" not in leaf and ("tensor_stat_index" in leaf or "md5_index" in leaf):
            self.unfilled += 1
        statistics = (leaf.get("Max"), leaf.get("Min"), leaf.get("Mean"), leaf.get("Norm"))
        self._builder.add_slot(form, statistics, checksum, None, location)

    def _file_and_suffix(self, data_name: object) -> tuple[str | None, str | None]:
        """A saved tensor's slot is named after its file."""
        name = printable(str(data_name))
        if name in ("", "-1"):
            return None, None
        stem = name.rpartition(".")[0]
        return name, stem[len(self._record) :] if stem.startswith(self._record) else None

    def _tensor_form(self, path: _Path, suffix: str | None, leaf: dict[str, Any]) -> int:
        shape, spelling = leaf["shape"], printable(str(leaf.get("dtype")))
        size = 1
        for length in shape:
            size *= max(length, 1) if type(length) is int and length >= 0 else 0
        if not 0 < size <= MAX_TENSOR_ELEMENTS or len(shape) > _MAX_DIMENSIONS:
            raise ValueError(f"the shape of {_spelled(path)[1:]} is {printable(str(shape))}")
        requires_grad = leaf.get("requires_grad")
        form = _form(path, ValueKind.TENSOR, dtypes.normalise(spelling), spelling)._replace(
            shape=tuple(shape),
            requires_grad=None if requires_grad is None else requires_grad in (True, "True"),
        )
        return self._builder.intern(form if suffix is None else form._replace(suffix=suffix))

    def _name_scheme(self, digits: str, leaf: dict[str, Any]) -> str | None:
        if not digits:
            return None
        if digits.startswith("0x"):
            return f"xor:{printable(digits)}"
        widened = self.widens_bfloat16 and dtypes.normalise(str(leaf.get("dtype"))) == "bfloat16"
        return f"{'crc32-widened' if widened else 'crc32'}:{printable(digits)}"

    def _add_plain(self, path: _Path, type_name: str, value: object) -> None:
        signature = (path, type_name, type(value))
        form = self._forms.get(signature)
        if form is None:
            form = self._forms[signature] = self._plain_form(path, printable(type_name), value)
        if type(value) in (int, float, bool):
            self._builder.add_slot(form, (value, value, value, value), None, value)
        else:
            self._builder.add_slot(form, value=None if value is None else printable(str(value)))

    def _plain_form(self, path: _Path, type_name: str, value: object) -> int:
        spelling = str(type(value)) if not isinstance(value, list) else type_name
        if type(value) in (int, float, bool):
            form = _form(path, ValueKind.NUMBER, type(value).__name__, spelling)
        elif type_name.endswith(_CONTEXT_TYPES):
            form = _form(path, ValueKind.CONTEXT, type_name, spelling)
        elif value is None:
            form = _form(path, ValueKind.NONE, "None", "N/A")
        else:
            form = _form(path, ValueKind.SETTING, type_name, spelling)
        return self._builder.intern(form)


def _form(path: _Path, kind: ValueKind, dtype: str, spelling: str) -> SlotForm:
    infix = str(path[0])
    keys = printable(_spelled(path).removeprefix(infix))
    return SlotForm(_ROLES[infix], keys[1:], infix + keys, kind, dtype, spelling)


def _spelled(path: _Path) -> str:
    return ".".join(map(str, path))
