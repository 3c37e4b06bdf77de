"""Bytes become text here, and text from a dump is made safe to store and print."""

import json
import math
import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, BinaryIO

from probeboard.core.errors import InputError
from probeboard.readers.limits import MAX_NAME_CHARS
from probeboard.readers.places import Place

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

# Unicode, and what Chinese and Western Windows save.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "gb18030", "cp1252"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def decode(data: bytes) -> str | None:
    """None for what is not text."""
    from charset_normalizer import from_bytes

    # Names and numbers are no prose, so no language is looked for, and sound UTF-8 always wins.
    readings = from_bytes(
        data,
        cp_isolation=_ENCODINGS,
        threshold=math.inf,
        language_threshold=1.0,
        preemptive_behaviour=False,
    )
    best = max(readings, key=_is_utf8, default=None)
    return None if best is None else str(best)


def _is_utf8(reading: "CharsetMatch") -> bool:
    """UTF-16 can pass for it, but for its NULs."""
    return reading.encoding == "utf_8" and "\0" not in str(reading).rstrip("\0")


def read_text(place: Place) -> str:
    with place.reading() as path:
        return text_of(path.read_bytes(), place)


def text_of(data: bytes, label: object) -> str:
    """Raises InputError, which names the label, for what is not text."""
    if data.startswith(_WORKBOOKS):
        raise InputError(label, "it is a workbook or an archive, not text. Save a table as CSV")
    if (text := decode(data)) is None:
        raise InputError(label, "it is not text. Save it as UTF-8")
    return text.rstrip("\0\x1a")  # a crash leaves the first, and DOS the second


def json_encoding(file: BinaryIO) -> str:
    """JSON is Unicode, and its first four bytes tell which. The file is left at its start."""
    start = file.read(4)
    file.seek(0)
    return json.detect_encoding(start)


def start_of_json(place: Place, size: int) -> str:
    with place.reading() as path, path.open("rb") as file:
        encoding = json_encoding(file)
        return file.read(size).decode(encoding, "replace")


def printable(text: str) -> str:
    """Spell out control characters and lone surrogates, and cut what is absurdly long."""
    if len(text) > MAX_NAME_CHARS:
        text = text[:MAX_NAME_CHARS] + "…"
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def are_printable(texts: Sequence[str]) -> bool:
    """A quick test that `printable` would change none of them. Only ASCII passes it."""
    joined = "".join(texts)
    is_clean = joined.isascii() and not joined.encode().translate(None, _PRINTABLE_ASCII)
    return is_clean and max(map(len, texts), default=0) <= MAX_NAME_CHARS


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts `layer2` before `layer10`."""
    return [
        int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d{1,30})", name))
    ]
