"""Text from a dump is made safe to store and print once, as it is read."""

import codecs
import json
import re
from collections.abc import Sequence
from contextlib import suppress

from probeboard.core.errors import InputError
from probeboard.readers.limits import MAX_NAME_CHARS
from probeboard.readers.places import Place

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PRINTABLE_ASCII = bytes(range(0x20, 0x7F))
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def read_text(place: Place) -> str:
    """A file in any Unicode encoding, or in GBK as Chinese Windows saves it."""
    with place.reading() as path:
        data = path.read_bytes()
    if data.startswith(_WORKBOOKS):
        raise InputError(place, "it is a workbook or an archive, not text. Save a table as CSV")
    for encoding in (json.detect_encoding(data), "gb18030"):
        with suppress(UnicodeDecodeError):  # incrementally: a cut can fall within a character
            return codecs.getincrementaldecoder(encoding)().decode(data).rstrip("\0\x1a")
    return data.decode("latin-1")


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
