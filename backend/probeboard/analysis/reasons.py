"""Why a call is a suspect. A reason is a code with parameters, so that it can be translated."""

import string
from collections.abc import Mapping
from enum import Enum, unique
from typing import Any, TypeAlias

Parameter: TypeAlias = int | float | str


@unique
class Reason(Enum):
    """A member's name in lower case is the code. Its value is the English sentence."""

    ARGUMENT_CHANGED = "argument {name} is {target} in the target and {golden} in the golden run"
    PARAMETER_DIFFERS = (
        "parameter {name} differs by {error:percent}; rounding explains {bound:percent}"
    )
    PARAMETER_BITS_DIFFER = "parameter {name} has the same dtype in both runs, but other values"
    INPUT_DIFFERS = (
        "input {name} differs by {error:percent} on arrival, so its data or the unrecorded code "
        "that made it differs; rounding explains {bound:percent}"
    )
    INPUT_BITS_DIFFER = "input {name} has another checksum on arrival"
    OUTPUT_DIFFERS = (
        "output {name} differs by {error:percent} while the inputs agree; "
        "rounding explains {bound:percent}"
    )
    OUTPUT_BITS_DIFFER = (
        "output {name} has another checksum while the inputs agree; "
        "checksums cannot tell whether rounding explains it"
    )
    VALUE_DIFFERS = "{name} differs by {error:percent}; rounding explains {bound:percent}"
    GRADIENT_DIFFERS = (
        "the gradient of {name} differs by {error:percent}; rounding explains {bound:percent}"
    )
    RECEIVED_DIFFERS = (
        "what it received differs by {error:percent}, though no peer in the dump sent a difference"
    )
    SHAPE_DIFFERS = "{name} has shape {target} in the target and {golden} in the golden run"
    TARGET_NONFINITE = "{name} holds NaN or Inf in the target, but not in the golden run"
    GOLDEN_NONFINITE = "{name} holds NaN or Inf in the golden run, but not in the target"
    ONLY_IN_TARGET = "{name} runs only in the target"
    ONLY_IN_GOLDEN = "{name} runs only in the golden run"

    BORN = "{value} is born here, in {dtype}, from finite inputs"
    BORN_TOO_LARGE = (
        "{value} is born here: the result of inputs up to {largest:number} "
        "does not fit in {dtype}, whose maximum is {limit:number}"
    )
    BORN_FROM_MASK = "{value} is born here from a -inf mask, as when a whole row is masked"
    BORN_UNRECORDED = (
        "{value} is born in unrecorded code just before this call, and arrives in {name}"
    )
    ARRIVES_IN_INPUT = "input {name} already holds {value}, and no recorded call made it"
    ARRIVES_IN_PARAMETER = "parameter {name} already holds {value}"
    ARRIVES_FROM_PEER = "{value} is received here, though no peer in the dump is seen to send it"
    SATURATED = (
        "values sit at {limit:number}, the maximum of {dtype}, "
        "as on a device that saturates instead of giving Inf"
    )
    MASK_ESCAPES = "this -inf mask is not absorbed: it reaches the loss or a gradient"
    HARMLESS_MASK = "a deliberate -inf mask"
    HARMLESS_UNINITIALISED = "{value} in a buffer that has not been written yet"
    HARMLESS_GONE = "{value} is gone before it reaches an output, the loss or a gradient"


class _Formatter(string.Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, str) or not format_spec:
            return str(value)
        if format_spec == "percent":
            return f"{value * 100:,.0f}%" if 1 <= value < 1e4 else f"{value * 100:.3g}%"
        return f"{value:.5g}"


def render(reason: Reason | str, parameters: Mapping[str, Parameter]) -> str:
    """Fill in a reason's English sentence, or a translation of it."""
    template = reason.value if isinstance(reason, Reason) else reason
    return _Formatter().vformat(template, (), parameters)
