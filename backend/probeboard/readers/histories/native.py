"""The files that `Monitor` writes."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from probeboard.core import capture, history
from probeboard.core.capture import Chunk, DamageError
from probeboard.core.errors import InputError
from probeboard.core.history import ParameterTraits, Quantity, Signs
from probeboard.readers.capture.layout import environment_of, read_end
from probeboard.readers.capture.records import check_version, read_header
from probeboard.readers.histories.logs import check_one_run, log_of
from probeboard.readers.places import Place
from probeboard.readers.text import printable
from probeboard.trace import Content
from probeboard.trace.history import FORMATS, Columns, History, MonitoredDump, words_at_every_byte

_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_MAX_RANKS = 1 << 20


def describe(place: Place, files: list[Place]) -> MonitoredDump:
    check_one_run(place, files)
    by_rank = dict(sorted((int(re.findall(r"\d+", file.path.name)[0]), file) for file in files))
    header = next(filter(None, map(read_header, by_rank.values())), {})
    check_version(files[0], header)
    warnings: list[str] = []
    gaps = [
        read_end(_beside(file, capture.start_file(rank)), warnings)
        for rank, file in by_rank.items()
    ]
    absent = [] if place.path.is_file() else sorted(_expected_ranks(header) - by_rank.keys())
    if absent:
        warnings.append(
            f"{place}: it lacks {len(absent):,} of its ranks, such as rank {absent[0]}."
        )
    return MonitoredDump(
        place.label,
        FORMATS[0],
        printable(str(header["framework"])) if "framework" in header else None,
        frozenset({Content.STATISTICS}),
        [],
        warnings,
        complete=not absent and not any(gaps),
        environment=environment_of(header),
        logs=[log_of(rank, [one], partial(_read, one, rank)) for rank, one in by_rank.items()],
    )


def _beside(file: Place, name: str) -> Place:
    return file.parent / name.rpartition("/")[2]


def _expected_ranks(header: dict[str, Any]) -> set[int]:
    chosen, world_size = header.get("ranks"), header.get("world_size")
    if isinstance(chosen, list):
        return {rank for rank in chosen if isinstance(rank, int)}
    return set(range(min(world_size, _MAX_RANKS) if isinstance(world_size, int) else 0))


def _chunks(place: Place, warnings: list[str]) -> Iterator[tuple[Chunk, int]]:
    """Each whole chunk, with the offset of its data."""
    with place.reading() as path, path.open("rb") as file:
        try:
            for chunk in capture.read_chunks(file):
                yield chunk, file.tell() - len(chunk.data)
        except DamageError as error:
            warnings.append(f"{place}: {error}. What comes before that was read.")


class _Index:
    """Where each row of a file lies, and what its columns mean."""

    def __init__(self) -> None:
        self.columns: Columns = defaultdict(dict)
        self.rows: list[tuple[int, int, int]] = []  # step, offset, width
        self.notes: dict[str, Any] = {}
        self._width = 0

    def add(self, chunk: Chunk, offset: int) -> None:
        if chunk.tag == capture.ROWS:
            steps = chunk.fields["steps"]
            size = len(chunk.data) // (len(steps) or 1)
            self.rows += [(int(s), offset + row * size, size // 4) for row, s in enumerate(steps)]
        elif chunk.tag == history.COLUMNS:
            for quantity, statistic, name in chunk.fields["columns"]:
                self.columns[Quantity(quantity), printable(statistic)][printable(name)] = (
                    self._width
                )
                self._width += 1
        elif chunk.tag == history.NOTES:
            self.notes.update(chunk.fields)


def _read(place: Place, rank: int) -> History:
    index, warnings = _Index(), list[str]()
    try:
        for chunk, offset in _chunks(place, warnings):
            index.add(chunk, offset)
        steps, offsets, widths = np.array(sorted(index.rows), np.int64).reshape(-1, 3).T.copy()
        parameters = {
            printable(name): ParameterTraits(str(dtype), tuple(map(int, shape)), *rest[:2])
            for name, (dtype, shape, *rest) in index.notes.get("parameters", {}).items()
        }
        uncalled, dtypes = (frozenset(index.notes.get(key, ())) for key in ("uncalled", "dtypes"))
    except _MALFORMED as error:
        raise InputError(place, f"it is not as `Monitor` writes it ({error!r})") from None
    with place.reading() as path:
        data = np.memmap(path, np.uint8, "r") if len(steps) else np.zeros(4, np.uint8)
    return History(
        label=place.label,
        rank=rank,
        steps=steps,
        columns=dict(index.columns),
        cells=words_at_every_byte(data),
        offsets=offsets,
        widths=widths,
        parameters=parameters,
        uncalled=uncalled,
        dtypes=dtypes | {str(traits.dtype) for traits in parameters.values()},
        signs=partial(_signs, _beside(place, history.signs_file(rank))),
        warnings=warnings,
        complete=not warnings,
    )


def _signs(place: Place, warnings: list[str]) -> Iterator[tuple[int, dict[str, Signs]]]:
    if not place.is_readable_file():
        warnings.append(f"{place}: the file is missing.")
        return
    spans: dict[str, tuple[int, int, int]] = {}
    width = 0
    try:
        for chunk, _ in _chunks(place, warnings):
            if chunk.tag == history.COLUMNS:
                spans, width = {}, 0
                for name, (size, length) in chunk.fields["sizes"].items():
                    spans[printable(name)] = int(size), width, width + length
                    width += length
            for row, step in enumerate(chunk.fields["steps"] if chunk.tag == capture.ROWS else ()):
                bits = chunk.data[row * width : (row + 1) * width]
                yield int(step), {name: Signs(n, bits[a:b]) for name, (n, a, b) in spans.items()}
    except _MALFORMED as error:
        raise InputError(place, f"it is not as `Monitor` writes it ({error!r})") from None
