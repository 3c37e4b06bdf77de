"""Reads a large JSON object member by member, keeping what is whole in a file cut short.

jiter parses runs of members: it takes bare NaN and Infinity, as other fast parsers do not. The
standard decoder takes the rest, since it can stop at a value's end and says where a fault is.
"""

import codecs
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

import jiter

from probeboard.core.errors import InputError
from probeboard.core.warnings import Clause
from probeboard.readers.limits import MAX_RECORD_CHARS, MAX_RECORD_VALUES, MAX_VALUE_DEPTH
from probeboard.readers.places import Place
from probeboard.readers.text import json_encoding

_CHUNK_BYTES, _MAX_CHUNK_BYTES = 1 << 18, 1 << 22
_SPACE = re.compile(r"[ \t\r\n]*")
_RUN_CHARS = 1 << 16  # the objects parsed from it stay in the cache
_NEXT_LINE = re.compile(r',\r?\n[ \t]*"')
# The start of a number, literal or escape. A crash can also leave NULs after the cut.
_UNFINISHED_TOKEN = re.compile(r"[\w.+\-\\]{0,32}[\s\0]*\Z")
_decode = json.JSONDecoder().raw_decode


class CutOffError(Exception):
    """The file ends before its JSON does."""


@contextmanager
def stream_json(place: Place) -> Iterator["JsonStream"]:
    with place.reading() as path, path.open("rb") as file:
        yield JsonStream(file, place)


class JsonStream:
    def __init__(self, file: BinaryIO, place: Place) -> None:
        self._file = file
        self._place = place
        self._encoding = json_encoding(file)
        if not file.read(1):
            raise InputError(place, Clause.IS_EMPTY())
        file.seek(0)
        self._decoder = codecs.getincrementaldecoder(self._encoding)()
        self._text = ""
        self._at = 0
        self._run_from = 0  # before this, members are parsed one by one
        self._dropped = 0  # characters before `_text`

    def keys(self) -> Iterator[str]:
        """Walk the object that starts here. Follow each key with `value()` or `keys()`."""
        self._expect("{", "an object")
        if self._peek() == "}":
            self._at += 1
            return
        yield self._key()
        while self._expect(",}", "',' or '}'") == ",":
            yield self._key()

    def items(self) -> Iterator[tuple[str, Any]]:
        """The members of the object that starts here."""
        return chain.from_iterable(map(dict.items, self.runs()))

    def runs(self) -> Iterator[dict[str, Any]]:
        """The same, many at a time."""
        for key in self.keys():
            yield {key: self.value()}
            while run := self._run_of_members():
                yield run

    def _run_of_members(self) -> dict[str, Any]:
        """Indentation suggests where a member ends, and parsing up to there proves it."""
        if len(self._text) - self._at < _RUN_CHARS:
            with suppress(CutOffError):  # whoever needs more than there is will say so
                self._read_more()
        separator = self._at >= self._run_from and _NEXT_LINE.match(self._text, self._at)
        end = (
            self._text.rfind(separator[0], self._at + 1, self._at + _RUN_CHARS) if separator else -1
        )
        if end < 0:
            return {}
        try:
            run: dict[str, Any] = jiter.from_json(f"{{{self._text[self._at + 1 : end]}}}".encode())
        except ValueError:
            self._run_from = end
            return {}
        self._at = end
        return run

    def value(self) -> Any:
        self._peek()
        while True:
            try:
                value, end = _decode(self._text, self._at)
            except json.JSONDecodeError as error:
                unfinished = error.msg.startswith("Unterminated string") or (
                    error.msg.startswith("Invalid control") and self._text[error.pos] == "\0"
                )
                if not unfinished and not _UNFINISHED_TOKEN.match(self._text, error.pos):
                    raise self._malformed(error.msg.lower(), error.pos) from None
                self._read_more()
            except RecursionError:
                too_deep = f"values nest more than {MAX_VALUE_DEPTH} deep"
                raise self._malformed(too_deep, self._at) from None
            except ValueError:
                raise self._malformed("a number is too long", self._at) from None
            else:
                if type(value) in (int, float) and _UNFINISHED_TOKEN.match(self._text, end):
                    self._read_more()  # its digits may go on in the next chunk
                    continue
                self._at = end
                return value

    def finish(self) -> None:
        """Refuse anything but white space after the document."""
        try:
            self._peek()
        except CutOffError:
            return
        raise self._malformed("more text follows the end of the document", self._at)

    def _key(self) -> str:
        if self._peek() != '"':
            raise self._malformed("expected a name in double quotes", self._at)
        key: str = self.value()
        self._expect(":", "':'")
        return key

    def _expect(self, allowed: str, description: str) -> str:
        found = self._peek()
        if found not in allowed:
            raise self._malformed(f"expected {description}, found {found!r}", self._at)
        self._at += 1
        return found

    def _peek(self) -> str:
        """Move to the next character that is not white space, and return it."""
        while True:
            space = _SPACE.match(self._text, self._at)
            self._at = space.end() if space else self._at
            found = self._text[self._at : self._at + 1]
            if found and (found != "\0" or self._text[self._at :].strip("\0")):
                return found
            self._read_more()

    def _read_more(self) -> None:
        pending = self._text[self._at :]
        is_large = len(pending) > _CHUNK_BYTES
        if len(pending) > MAX_RECORD_CHARS or (
            is_large and sum(map(pending.count, ",[{")) > MAX_RECORD_VALUES
        ):
            too_long = (
                f"a record is longer than {MAX_RECORD_CHARS >> 20} MiB, "
                f"or holds more than {MAX_RECORD_VALUES:,} values"
            )
            raise self._malformed(too_long, self._at)
        # What is read gets parsed before it can be measured, so it may not go far past a limit.
        room = min(_MAX_CHUNK_BYTES, MAX_RECORD_CHARS + 1 - len(pending))
        chunk = self._file.read(min(len(pending), room) if is_large else _CHUNK_BYTES)
        if not chunk:
            raise CutOffError
        self._dropped += self._at
        try:
            self._text, self._at, self._run_from = pending + self._decoder.decode(chunk), 0, 0
        except UnicodeDecodeError:
            raise InputError(self._place, f"it is not {self._encoding.upper()} text") from None

    def _malformed(self, cause: str, position: int) -> InputError:
        self._file.seek(0)  # counting lines all along would slow every sound file
        chunks = iter(partial(self._file.read, _CHUNK_BYTES), b"")
        line, left = 1, self._dropped + position
        for text in codecs.iterdecode(chunks, self._encoding, "replace"):
            line += text.count("\n", 0, left)
            if (left := left - len(text)) <= 0:
                break
        return InputError(self._place, f"cannot read the JSON at line {line}: {cause}")
