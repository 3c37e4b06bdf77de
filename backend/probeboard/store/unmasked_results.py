"""The first release stored results that quote a dump's strings as they were.

They are masked as they are read. `Source` and `Setting` mask their own text.
"""

import re
from typing import Any

from probeboard.core.masking import mask_key, mask_message, mask_value

_QUOTING = ("argument_changed", "setting_changed", "given_otherwise")  # codes of reasons
_SHAPE = re.compile(r"\w*\[[\d, ]*\]")


def masked_result(result: dict[str, Any]) -> dict[str, Any]:
    """Results have had `coded_warnings` for as long as they have been masked."""
    return result if "coded_warnings" in result else _masked(result)


def _masked(part: Any) -> Any:
    if isinstance(part, list):
        return [*map(_masked, part)]
    if not isinstance(part, dict):
        return part
    masked = {name: _masked(member) for name, member in part.items()}
    if part.get("code") in _QUOTING:
        masked["parameters"], masked["text"] = _requoted(part["parameters"], part["text"])
    if "reason_code" in part:
        reason = part["reason"]
        for before, after in zip(part.get("details", ()), masked.get("details", ()), strict=True):
            reason = reason.replace(before["text"], after["text"])
        if part["reason_code"] in _QUOTING:
            masked["reason_parameters"], reason = _requoted(part["reason_parameters"], reason)
        masked["reason"] = reason
    if "inputs" in part:  # a call of an operator check
        inputs = (text.partition(": ") for text in part["inputs"])
        masked["inputs"] = [f"{name}: {_value(name, text)}" for name, _, text in inputs]
        masked["detail"] = mask_message(part["detail"])
    if "warnings" in part:
        masked["warnings"] = [*map(mask_message, part["warnings"])]
    return masked


def _requoted(parameters: dict[str, str], text: str) -> tuple[dict[str, str], str]:
    name = parameters["name"]
    masked = {side: _value(name, parameters[side]) for side in ("target", "golden")}
    for side, value in masked.items():
        text = text.replace(f" {parameters[side]} in the {side}", f" {value} in the {side}", 1)
    return {"name": mask_key(name), **masked}, text.replace(name, mask_key(name))


def _value(name: str, text: str) -> str:
    return text if _SHAPE.fullmatch(text) else mask_value(name, text)
