"""Makes a trace of checks, so that they can be browsed like any other calls."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from probeboard.core.masking import mask_message, mask_value
from probeboard.core.opcheck.records import Check, Tensor
from probeboard.readers.tensors.buffers import check_shape
from probeboard.readers.text import printable
from probeboard.trace import Call, CallKind, Calls, Phase, Role, SlotForm, Slots, ValueKind
from probeboard.trace.builder import NO_STATISTICS, TraceBuilder
from probeboard.trace.checks import REFERENCE_SUFFIX

Locate = Callable[[str, str, Tensor], str | None]  # given a call's name and a slot's key

_INFIXES = {Role.INPUT: ".input", Role.OUTPUT: ".output"}


def safe_to_show(check: Check) -> Check:
    texts = {name: printable(text) for name, text in vars(check).items() if type(text) is str}
    texts["detail"] = mask_message(texts["detail"])
    outputs = [
        replace(one, key=printable(one.key), actual=_safe(one.actual)) for one in check.outputs
    ]
    return replace(check, **texts, outputs=outputs)  # type: ignore[arg-type]


def _safe(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype.isidentifier() else replace(tensor, dtype=printable(tensor.dtype))


def tables_of(checks: list[Check], locate: Locate) -> tuple[Calls, Slots]:
    """Raises ValueError or LookupError for a row that makes no sense."""
    builder = TraceBuilder()
    for check in checks:
        phase = Phase[check.phase.upper()]
        builder.add_call(
            Call(
                check.name,
                CallKind.OPERATOR,
                check.operator,
                phase,
                check.module,
                stack=check.stack,
            )
        )
        for role, key, value in _values(check):
            suffix = f"{_INFIXES[role]}.{key}"
            if isinstance(value, Tensor):
                dtype, shape = printable(value.dtype), check_shape(value.shape)
                form = SlotForm(role, key, suffix, ValueKind.TENSOR, dtype, f"torch.{dtype}", shape)
                form = form._replace(strides=value.strides, device=check.device)
                statistics, location = value.statistics, locate(check.name, key, value)
                builder.add_slot(
                    builder.intern(form), statistics or NO_STATISTICS, None, None, location
                )
            else:
                is_number = isinstance(value, int | float)
                kind = ValueKind.NUMBER if is_number else ValueKind.SETTING
                form = SlotForm(role, key, suffix, kind, type(value).__name__, str(type(value)))
                statistics = (value,) * 4 if is_number else NO_STATISTICS
                builder.add_slot(builder.intern(form), statistics, value=value)
    return builder.build()


def _values(check: Check) -> Iterator[tuple[Role, str, Any]]:
    yield from ((Role.INPUT, key, value) for key, value in _leaves(check.arguments))
    for output in check.outputs:
        yield Role.OUTPUT, output.key, output.actual
        if output.expected is not None and output.expected.statistics:
            yield Role.OUTPUT, output.key + REFERENCE_SUFFIX, output.expected


def _leaves(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Tensors, numbers, and text for the rest."""
    for key, value in values.items():
        if isinstance(value, list) and any(isinstance(member, dict) for member in value):
            yield from _leaves({f"{key}.{at}": member for at, member in enumerate(value)})
        elif isinstance(value, dict) and "tensor" in value:
            yield printable(key), _tensor_validator()(value["tensor"])
        elif isinstance(value, int | float):
            yield printable(key), value
        elif value is not None:
            shown = next(iter(value.values()), "") if isinstance(value, dict) else value
            yield printable(key), printable(mask_value(key, str(shown)))


@cache
def _tensor_validator() -> Callable[[object], Tensor]:
    from pydantic import TypeAdapter  # too slow to import for every dump

    return TypeAdapter(Tensor).validate_python
