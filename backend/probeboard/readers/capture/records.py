"""Joins the chunks of a step's file into whole lists and tables."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from probeboard.core import capture
from probeboard.core.capture import DamageError, Tables
from probeboard.core.errors import InputError
from probeboard.core.tokens import TOKEN_LISTS
from probeboard.core.warnings import Clause
from probeboard.readers.places import Place
from probeboard.readers.text import printable

_LISTS = ("calls", "order", "forms", "constants", "stacks", "checksums", "digests", "tensors",
          "fingerprints", "warnings", "substituted", "experiments", *TOKEN_LISTS)  # fmt: skip
_NO_TABLES = Tables.of(capture.Chunk(capture.ROWS, {"slots": 0, "summaries": 0}))


@dataclass(frozen=True)
class Records:
    header: dict[str, Any]
    lists: dict[str, list[Any]]
    tables: Tables
    damage: str | None  # why the step is not whole


def read_records(place: Place) -> Records:
    header: dict[str, Any] = {}
    lists: dict[str, list[Any]] = defaultdict(list)
    tables, last_tag, damage = [_NO_TABLES], b"", None
    with place.reading() as path, path.open("rb") as file:
        try:
            for chunk in capture.read_chunks(file):
                last_tag = chunk.tag
                if chunk.tag == capture.HEAD:
                    check_version(place, header := chunk.fields)
                elif chunk.tag == capture.ROWS:
                    tables.append(Tables.of(chunk))
                    for name in _LISTS:
                        lists[name] += chunk.fields.get(name, ())
        except DamageError as error:
            if not last_tag and not isinstance(error, capture.CutOffError):
                raise InputError(place, str(error)) from None
            damage = error.args[0]
    if damage is None and last_tag != capture.END:
        damage = Clause.IS_UNFINISHED()
    return Records(header, lists, Tables(*map(np.concatenate, zip(*tables, strict=True))), damage)


def read_header(place: Place) -> dict[str, Any]:
    """Empty if there is none to read. Reading the step then says why."""
    with place.reading() as path, path.open("rb") as file:
        try:
            first = next(capture.read_chunks(file), None)
        except DamageError:
            return {}
    return first.fields if first and first.tag == capture.HEAD else {}


def check_version(place: Place, header: dict[str, Any]) -> None:
    version = header.get("version", capture.VERSION)
    if type(version) is not int or version > capture.VERSION:
        raise InputError(
            place,
            f"it is a capture of version {printable(str(version))}, and this Probeboard reads "
            f"up to version {capture.VERSION}. Upgrade Probeboard",
        )
