"""Flattens the nested values of a record into slots."""

from typing import Any, TypeAlias

from probeboard.core.masking import mask_key, mask_value
from probeboard.readers.limits import MAX_TENSOR_ELEMENTS, MAX_VALUE_DEPTH
from probeboard.readers.text import printable
from probeboard.trace import Call, Role, SlotForm, ValueKind, dtypes
from probeboard.trace.builder import TraceBuilder
from probeboard.trace.calls import GRADIENTS, SAVED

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
_NUMBERS = (int, float, bool)

_Key: TypeAlias = str | int


class _Site(dict[_Key, "_Site"]):
    """A place in a record, holding the places inside it. Few forms are ever seen at each."""

    __slots__ = ("forms", "infix", "path")

    def __init__(self, infix: str, path: tuple[_Key, ...] = ()) -> None:
        self.infix, self.path = infix, path
        self.forms: dict[tuple[object, ...], int] = {}

    def __missing__(self, key: _Key) -> "_Site":
        if len(self.path) > MAX_VALUE_DEPTH:
            raise ValueError(f"its values nest more than {MAX_VALUE_DEPTH} deep")
        inner = self[key] = _Site(self.infix, (*self.path, key))
        return inner

    @property
    def suffix(self) -> str:
        return ".".join(map(str, (self.infix, *self.path)))

    def form(self, kind: ValueKind, dtype: str, spelling: str) -> SlotForm:
        key = printable(".".join(mask_key(str(part)) for part in self.path))
        suffix = f"{self.infix}.{key}" if self.path else self.infix
        return SlotForm(_ROLES[self.infix], key, suffix, kind, dtype, spelling)


class SlotWriter:
    """Adds records' slots to a builder. Raises ValueError for a value that makes no sense."""

    def __init__(self, builder: TraceBuilder) -> None:
        self._builder = builder
        self._sections = {section: _Site(infix) for section, infix in _SECTIONS.items()}
        self._bare = _Site(_BARE)
        self._record = ""
        self.widens_bfloat16 = False  # 1.1 takes the checksum of a float32 copy
        self.unfilled = 0  # tensors whose statistics were due at a flush that never came

    def add(self, call: Call, record: Any) -> None:
        self._record = call.name
        if call.kind is SAVED:
            self._add_value(self._bare, record)
        elif type(record) is not dict:
            raise ValueError("it is not an object")
        elif call.kind is GRADIENTS:
            self._add_gradients(record)
        else:
            self._add_sections(record)

    def _add_sections(self, record: dict[str, Any]) -> None:
        has_sections = False
        for section, site in self._sections.items():
            if section in record:
                has_sections = True
                if values := record[section]:
                    self._add_value(site, values)
        if record and not has_sections:
            raise ValueError("it has neither inputs nor outputs")

    def _add_gradients(self, record: dict[str, Any]) -> None:
        for name, gradient in record.items():
            if name != "is_recompute":
                is_wrapped = type(gradient) is list and len(gradient) == 1
                self._add_value(self._bare[name], gradient[0] if is_wrapped else gradient)

    def _add_value(self, site: _Site, value: Any) -> None:
        if type(value) is list:
            for place, member in enumerate(value):
                self._add_value(site[place], member)
        elif type(value) is not dict:  # null, or a bare field of a point-to-point operation
            self._add_plain(site, type(value).__name__, value)
        elif type(value.get("type")) is not str:
            for key, member in value.items():
                self._add_value(site[key], member)
        elif "shape" in value:
            self._add_tensor(site, value)
        else:
            plain = value.get("value", value.get("group_ranks", value.get("format")))
            self._add_plain(site, value["type"], plain)

    def _add_tensor(self, site: _Site, leaf: dict[str, Any]) -> None:
        location, checksum, suffix = leaf.get("data_name"), leaf.get("md5"), None
        if location is not None:
            location, suffix = self._file_and_suffix(location)
        try:
            signature = (suffix, leaf.get("dtype"), leaf.get("requires_grad"), *leaf["shape"])
            form = site.forms.get(signature)
        except TypeError:
            raise ValueError(f"the dtype or shape of {site.suffix[1:]} is wrong") from None
        if form is None:
            form = site.forms[signature] = self._tensor_form(site, suffix, leaf)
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

    def _tensor_form(self, site: _Site, suffix: str | None, leaf: dict[str, Any]) -> int:
        shape, spelling = leaf["shape"], printable(str(leaf.get("dtype")))
        size = 1
        for length in shape:
            size *= max(length, 1) if type(length) is int and length >= 0 else 0
        if not 0 < size <= MAX_TENSOR_ELEMENTS or len(shape) > _MAX_DIMENSIONS:
            raise ValueError(f"the shape of {site.suffix[1:]} is {printable(str(shape))}")
        requires_grad = leaf.get("requires_grad")
        form = site.form(ValueKind.TENSOR, dtypes.normalise(spelling), spelling)._replace(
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

    def _add_plain(self, site: _Site, type_name: str, value: object) -> None:
        signature = (type_name, type(value))
        form = site.forms.get(signature)
        if form is None:
            form = site.forms[signature] = self._plain_form(site, printable(type_name), value)
        if type(value) in _NUMBERS:
            self._builder.add_slot(form, (value, value, value, value), None, value)
        elif type_name == "str" and type(value) is str:
            self._builder.add_slot(form, value=printable(mask_value(site.suffix, value)))
        else:
            self._builder.add_slot(form, value=None if value is None else printable(str(value)))

    def _plain_form(self, site: _Site, type_name: str, value: object) -> int:
        spelling = str(type(value)) if not isinstance(value, list) else type_name
        if type(value) in _NUMBERS:
            form = site.form(ValueKind.NUMBER, type(value).__name__, spelling)
        elif type_name.endswith(_CONTEXT_TYPES):
            form = site.form(ValueKind.CONTEXT, type_name, spelling)
        elif value is None:
            form = site.form(ValueKind.NONE, "None", "N/A")
        else:
            form = site.form(ValueKind.SETTING, type_name, spelling)
        return self._builder.intern(form)
