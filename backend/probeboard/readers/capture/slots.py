"""A capture's rows of slots, as columns."""

import math
from collections.abc import Hashable
from functools import cache, cached_property
from typing import Any

import numpy as np

from probeboard.core.masking import mask_key, mask_stored_value
from probeboard.readers.capture.records import Records
from probeboard.readers.capture.tensors import location_of
from probeboard.readers.limits import MAX_TENSOR_ELEMENTS
from probeboard.readers.text import printable
from probeboard.trace import Role, Sharding, SlotForm, Slots, ValueKind
from probeboard.trace.arrays import ABSENT, Ints, Objects, objects, take
from probeboard.trace.slots import Quantization

_ROLES = {role.name.lower(): role for role in Role}
_KINDS = {kind.name.lower(): kind for kind in ValueKind}
_SPELLING_PREFIXES = {"pytorch": "torch."}
_STATISTICS, _PLAIN_NORM, _COUNTS = slice(0, 4), 4, slice(5, None)


class SlotRows:
    """In the file's order. Raises ValueError, TypeError or LookupError for rows that do not fit."""

    def __init__(self, records: Records) -> None:
        self._records = records
        prefix = _SPELLING_PREFIXES.get(str(records.header.get("framework")), "")
        self._forms = [_form(fields, prefix) for fields in records.lists["forms"]]
        rows = records.tables.slots.astype(np.int64)
        if (rows < [0, 0, ABSENT, ABSENT]).any():
            raise ValueError("a slot holds a negative index")
        self._call, self._form, value, self._source = rows.T
        self._role = np.array([form.role for form in self._forms], np.int8)[self._form]
        self._kind = np.array([form.kind for form in self._forms], np.int8)[self._form]
        is_tensor = self._kind == ValueKind.TENSOR
        self._summary = np.where(is_tensor, value, ABSENT)
        constants = objects([*map(_constant, records.lists["constants"]), None])
        self._value = constants[np.where(is_tensor, ABSENT, value)]
        is_setting = self._kind == ValueKind.SETTING
        self._value[is_setting] = _settings(records, self._form[is_setting], value[is_setting])
        self._checksum = self._by_slot(
            (slot, f"crc32:{checksum:08x}") for slot, checksum, *_ in records.lists["checksums"]
        )

    def first_value(self, call: int) -> Hashable:
        """Equal for two calls if their first slots hold the same value."""
        slot = self._first_slot.get(call)
        if slot is None:
            return None
        summary = self._summary[slot]
        statistics = summary != ABSENT and self._records.tables.summaries[summary].tobytes()
        return statistics, self._checksum[slot], self._value[slot]

    @cached_property
    def _first_slot(self) -> dict[int, int]:
        calls, slots = np.unique(self._call, return_index=True)
        return dict(zip(calls.tolist(), slots.tolist(), strict=True))

    def build(self, new_call: Ints) -> tuple[Slots, Ints]:
        """Also return the place of each row among the slots."""
        call = new_call[self._call]
        if (call == ABSENT).any():
            raise ValueError("a call that was filtered out has a slot")
        order = np.lexsort((self._role, call))
        _, summaries, sketches, _ = self._records.tables
        summary, value = self._summary[order], self._value[order]
        table = take(summaries, summary, np.nan)
        statistics = table[:, _STATISTICS].copy()
        is_number = self._kind[order] == ValueKind.NUMBER
        statistics[is_number] = value[is_number].astype(np.float64)[:, None]
        is_spelled = is_number & np.array([type(one) is str for one in value], bool)  # inf, nan
        value[is_spelled] = statistics[is_spelled, 0].tolist()
        has_sketch = take(np.asarray(np.isfinite(sketches).all(axis=1)), summary, False)
        counts = np.nan_to_num(table[:, _COUNTS], nan=ABSENT).clip(ABSENT, MAX_TENSOR_ELEMENTS)
        producer, parameter = self._edges(order)
        slots = Slots(
            forms=self._forms,
            form=self._form[order].astype(np.int32),
            call=call[order],
            statistics=statistics,
            known=np.repeat((is_number | (summary != ABSENT))[:, None], 4, axis=1),
            checksum=self._checksum[order],
            value=value,
            location=self._by_slot(
                (slot, location_of(*fields[:4])) for slot, *fields in self._records.lists["tensors"]
            )[order],
            counts=counts.astype(np.int64),
            plain_norm=table[:, _PLAIN_NORM],
            digest=self._by_summary("digests")[summary],
            fingerprint=self._by_summary("fingerprints")[summary],
            sketch=np.where(has_sketch, summary, ABSENT),
            sketches=sketches,
            producer=producer,
            parameter=parameter,
        )
        return slots, np.argsort(order)

    def _by_summary(self, name: str) -> Ints:
        """With one more entry, for ABSENT to index."""
        column = np.full(len(self._records.tables.summaries) + 1, ABSENT)
        for number, value, *_ in self._records.lists[name]:
            column[number] = value
        return column

    def _edges(self, order: Ints) -> tuple[Ints, Ints]:
        source = self._source[order]
        is_parameter = take(self._role, source, Role.OUTPUT) == Role.PARAMETER
        source = take(np.argsort(order), source, ABSENT)
        is_earlier = source < np.arange(len(order))
        is_taken = self._role[order] != Role.OUTPUT
        return (
            np.where(~is_parameter & is_earlier, source, ABSENT),
            np.where(is_parameter & is_taken, source, ABSENT),
        )

    def _by_slot(self, pairs: Any) -> Objects:
        column = np.full(len(self._call), None, object)
        for slot, text in pairs:
            column[slot] = text
        return column


def _settings(records: Records, forms: Ints, constants: Ints) -> Objects:
    """Masked here too, as the first release wrote them as they were."""

    @cache
    def masked(form: int, constant: int) -> str:
        key, text = records.lists["forms"][form]["key"], records.lists["constants"][constant]
        return printable(mask_stored_value(key, str(text)))

    return objects([*map(masked, forms.tolist(), constants.tolist())])


def _constant(value: object) -> object:
    return value if value is None or type(value) in (bool, int, float) else printable(str(value))


def _form(fields: dict[str, Any], prefix: str) -> SlotForm:
    kind, dtype = _KINDS[fields["kind"]], printable(fields["dtype"])
    spellings = {ValueKind.TENSOR: prefix + dtype, ValueKind.NONE: "N/A"}
    shape = _integers(fields.get("shape")) or ()
    if min(shape, default=0) < 0 or math.prod(n or 1 for n in shape) > MAX_TENSOR_ELEMENTS:
        raise ValueError(f"a tensor has the shape {shape}")
    requires_grad = fields.get("requires_grad")
    key, alias = mask_key(fields["key"]), fields.get("alias")
    return SlotForm(
        _ROLES[fields["role"]],
        printable(key),
        printable(fields["suffix"].replace(fields["key"], key)),
        kind,
        dtype,
        spellings.get(kind, f"<class '{dtype}'>"),
        shape,
        None if requires_grad is None else bool(requires_grad),
        strides=_integers(fields.get("strides")),
        device=_text(fields.get("device")),
        layout=_text(fields.get("layout")),
        sharding=_sharding(fields["sharding"]) if "sharding" in fields else None,
        alias=_text(alias and mask_key(alias)),
        quantization=_quantization(*fields["quantization"]) if "quantization" in fields else None,
    )


def _quantization(roundoff: float, levels: int | None, per_token: bool, *_: object) -> Quantization:
    return Quantization(float(roundoff), levels and int(levels), bool(per_token))


def _sharding(fields: dict[str, Any]) -> Sharding:
    return Sharding(
        tuple(map(printable, fields["placements"])),
        tuple(map(int, fields["mesh_shape"])),
        tuple(map(int, fields["mesh_ranks"])),
        _integers(fields.get("global_shape")),
        _integers(fields.get("offset")),
    )


def _integers(items: list[int] | None) -> tuple[int, ...] | None:
    return None if items is None else tuple(map(int, items))


def _text(text: str | None) -> str | None:
    return None if text is None else printable(text)
