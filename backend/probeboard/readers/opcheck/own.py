"""Reads one step of what `OpCheck` or a replay wrote."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from pydantic import TypeAdapter

from probeboard.core import capture
from probeboard.core.errors import InputError
from probeboard.core.folder_names import Position
from probeboard.core.masking import mask_source
from probeboard.core.messages import about
from probeboard.core.opcheck.records import KIND, VERSION, Check, Tensor
from probeboard.core.warnings import Clause, Warn
from probeboard.readers.capture.records import check_version, read_header
from probeboard.readers.capture.tensors import TensorFile, location_of
from probeboard.readers.coverage import notices
from probeboard.readers.opcheck.assembly import safe_to_show, tables_of
from probeboard.readers.places import Place
from probeboard.readers.text import printable
from probeboard.trace import Frame
from probeboard.trace.arrays import ABSENT
from probeboard.trace.checks import CheckedTrace
from probeboard.trace.garbage import collection_paused

_CHECKS = TypeAdapter(list[Check])
_COUNTS = TypeAdapter(dict[str, int])


def checked_header(file: Place) -> dict[str, Any]:
    header = read_header(file)
    check_version(file, header)
    version = header.get("checks_version", VERSION)
    if type(version) is not int or version > VERSION:
        raise InputError(
            file,
            f"it is an operator check of version {printable(str(version))}, and this Probeboard "
            f"reads up to version {VERSION}. Upgrade Probeboard",
        )
    return header


def read_trace(file: Place, at: Position) -> CheckedTrace:
    try:
        with collection_paused():
            return _read_trace(file, at)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        cause = printable(f"{type(error).__name__}: {error}".partition("\n")[0])
        raise InputError(file, f"its records make no sense ({cause})") from None


def _read_trace(file: Place, at: Position) -> CheckedTrace:
    lists, skipped, damage = _read_chunks(file)
    stacks = [
        tuple(
            Frame(printable(f[0]), int(f[1]), printable(f[2]), printable(mask_source(f[3])))
            for f in frames
        )
        for frames in lists["stacks"]
    ]
    checks = [
        safe_to_show(check if 0 <= check.stack < len(stacks) else replace(check, stack=ABSENT))
        for check in _CHECKS.validate_python(lists["checks"])
    ]
    tensors = TensorFile.beside(file, KIND)
    has_tensors = tensors.place.path.is_file()  # an upload may leave them out

    def locate(_call: str, _key: str, tensor: Tensor) -> str | None:
        if tensor.saved is None or not has_tensors:
            return None
        return location_of(tensor.saved[0], tensor.dtype, list(tensor.shape), tensor.saved[1])

    found = notices(lists["warnings"])
    if damage:
        found.insert(0, (Warn.CUT_CALLS(cause=damage, count=len(checks)), True))
    return CheckedTrace(
        file.label,
        *at,
        *tables_of(checks, locate),
        stacks,
        tensors,
        [about(file, text) for text, _ in found],
        complete=not any(is_gap for _, is_gap in found),
        checks=checks,
        skipped={printable(cause): count for cause, count in skipped.items()},
    )


def _read_chunks(file: Place) -> tuple[dict[str, list[Any]], Counter[str], str | None]:
    """Also return why the step is not whole, if it is not."""
    lists: dict[str, list[Any]] = defaultdict(list)
    skipped: Counter[str] = Counter()
    last_tag = b""
    with file.reading() as path, path.open("rb") as stream:
        try:
            for last_tag, fields, _ in capture.read_chunks(stream):
                if last_tag != capture.HEAD:
                    skipped.update(_COUNTS.validate_python(fields.get("skipped", {})))
                    for name in ("checks", "stacks", "warnings"):
                        lists[name] += fields.get(name, ())
        except capture.DamageError as error:
            if not last_tag and not isinstance(error, capture.CutOffError):
                raise InputError(file, str(error)) from None
            return lists, skipped, error.args[0]
    is_whole = last_tag == capture.END
    return lists, skipped, None if is_whole else Clause.IS_UNFINISHED()
