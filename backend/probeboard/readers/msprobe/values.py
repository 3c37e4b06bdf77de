"""Flattens the nested values of a record into slots."""

from typing import Any

from probeboard.readers.limits import MAX_TENSOR_ELEMENTS, MAX_VALUE_DEPTH
from probeboard.readers.text import printable
from probeboard.trace import Call, CallKind, Role, SlotForm, ValueKind, dtypes
from probeboard.trace.builder import TraceBuilder

_SECTIONS = (
    ("input_args", Role.INPUT, ".input"),
    ("input_kwargs", Role.INPUT, ".input"),
    ("input", Role.INPUT, ".input"),
    ("parameters", Role.PARAMETER, ".parameters"),
    ("output", Role.OUTPUT, ".output"),
)
_SECTION_NAMES = frozenset(section for section, _, _ in _SECTIONS)
_CONTEXT_TYPES = ("dtype", "device", "memory_format", "layout")
_MAX_DIMENSIONS = 64


class SlotWriter:
    """Adds records' slots to a builder. Raises ValueError for a value that makes no sense."""

    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._forms: dict[tuple[object, ...], int] = {}
        self._record = ""
        self._role = Role.INPUT
        self._infix = ""
        self.widens_bfloat16 = False  # 1.1 takes the checksum of a float32 copy
        self.unfilled = 0  # tensors whose statistics were due at a flush that never came

    def add(self, call: Call, record: Any) -> None:
        self._record = call.name
        if call.kind is CallKind.SAVED:
            self._role, self._infix = Role.OUTPUT, ""
            self._add_value("", record, 0)
        elif type(record) is not dict:
            raise ValueError("it is not an object")
        elif call.kind is CallKind.GRADIENTS:
            self._role, self._infix = Role.OUTPUT, ""
            for name, gradient in record.items():
                if name != "is_recompute":
                    is_wrapped = type(gradient) is list and len(gradient) == 1
                    self._add_value(f".{name}", gradient[0] if is_wrapped else gradient, 1)
        else:
            self._add_sections(record)

    def _add_sections(self, record: dict[str, Any]) -> None:
        for section, role, infix in _SECTIONS:
            if section in record and (values := record[section]):
                self._role, self._infix = role, infix
                self._add_value("", values, 0)
        if record and _SECTION_NAMES.isdisjoint(record):
            raise ValueError("it has neither inputs nor outputs")

    def _add_value(self, path: str, value: Any, depth: int) -> None:
        if type(value) is dict:
            type_name = value.get("type")
            if type(type_name) is str:
                if "shape" in value:
                    self._add_tensor(path, value)
                else:
                    self._add_plain(path, type_name, value)
                return
            children = value.items()
        elif type(value) is list:
            children = enumerate(value)  # type: ignore[assignment]
        else:  # null, or a bare field of a point-to-point operation
            self._add_plain(path, type(value).__name__, {"value": value})
            return
        if depth > MAX_VALUE_DEPTH:
            raise ValueError(f"its values nest more than {MAX_VALUE_DEPTH} deep")
        for key, child in children:
            if type(child) is dict and "shape" in child and type(child.get("type")) is str:
                self._add_tensor(f"{path}.{key}", child)  # the usual case, spared a call
            else:
                self._add_value(f"{path}.{key}", child, depth + 1)

    def _add_tensor(self, path: str, leaf: dict[str, Any]) -> None:
        get = leaf.get
        location, checksum, suffix = get("data_name"), get("md5"), None
        if location is not None:
            location, suffix = self._file_and_suffix(location)
        try:
            signature = (
                self._infix,
                path,
                suffix,
                get("dtype"),
                get("requires_grad"),
                *leaf["shape"],
            )
            form = self._forms.get(signature)
        except TypeError:
            raise ValueError(f"the dtype or shape of {self._infix[1:]}{path} is wrong") from None
        if form is None:
            form = self._forms[signature] = self._tensor_form(path, suffix, leaf)
        if checksum is not None:
            checksum = self._name_scheme(str(checksum), leaf)
        elif "Max" not in leaf and ("tensor_stat_index" in leaf or "md5_index" in leaf):
            self.unfilled += 1
        statistics = (get("Max"), get("Min"), get("Mean"), get("Norm"))
        self._builder.add_slot(form, statistics, checksum, None, location)

    def _file_and_suffix(self, data_name: object) -> tuple[str | None, str | None]:
        """A saved tensor's slot is named after its file."""
        name = printable(str(data_name))
        if name in ("", "-1"):
            return None, None
        stem = name.rpartition(".")[0]
        return name, stem[len(self._record) :] if stem.startswith(self._record) else None

    def _tensor_form(self, path: str, suffix: str | None, leaf: dict[str, Any]) -> int:
        shape, spelling = leaf["shape"], printable(str(leaf.get("dtype")))
        size = 1
        for length in shape:
            size *= max(length, 1) if type(length) is int and length >= 0 else 0
        if not 0 < size <= MAX_TENSOR_ELEMENTS or len(shape) > _MAX_DIMENSIONS:
            raise ValueError(f"the shape of {self._infix[1:]}{path} is {printable(str(shape))}")
        requires_grad = leaf.get("requires_grad")
        form = self._form(path, ValueKind.TENSOR, dtypes.normalise(spelling), spelling)._replace(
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

    def _add_plain(self, path: str, type_name: str, leaf: dict[str, Any]) -> None:
        value = leaf.get("value", leaf.get("group_ranks", leaf.get("format")))
        signature = (self._infix, path, type_name, type(value))
        form = self._forms.get(signature)
        if form is None:
            form = self._forms[signature] = self._plain_form(path, printable(type_name), value)
        if type(value) in (int, float, bool):
            self._builder.add_slot(form, (value, value, value, value), None, value)
        else:
            self._builder.add_slot(form, value=None if value is None else printable(str(value)))

    def _plain_form(self, path: str, type_name: str, value: object) -> int:
        spelling = str(type(value)) if not isinstance(value, list) else type_name
        if type(value) in (int, float, bool):
            form = self._form(path, ValueKind.NUMBER, type(value).__name__, spelling)
        elif type_name.endswith(_CONTEXT_TYPES):
            form = self._form(path, ValueKind.CONTEXT, type_name, spelling)
        elif value is None:
            form = self._form(path, ValueKind.NONE, "None", "N/A")
        else:
            form = self._form(path, ValueKind.SETTING, type_name, spelling)
        return self._builder.intern(form)

    def _form(self, path: str, kind: ValueKind, dtype: str, spelling: str) -> SlotForm:
        path = printable(path)
        return SlotForm(self._role, path[1:], self._infix + path, kind, dtype, spelling)
