"""The files that `Monitor` writes."""

import math
import re
import weakref
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np

from probeboard.core import capture, history
from probeboard.core.capture import Chunk, DamageError
from probeboard.core.errors import InputError
from probeboard.core.history import ParameterTraits, Quantity, Signs
from probeboard.core.warnings import Warn
from probeboard.readers.capture.layout import environment_of
from probeboard.readers.capture.records import check_version, read_header
from probeboard.readers.coverage import Coverage, choice_of, read_starts
from probeboard.readers.histories.logs import check_one_run, log_of
from probeboard.readers.places import Place
from probeboard.readers.text import printable
from probeboard.trace import Content
from probeboard.trace.arrays import Array, Ints
from probeboard.trace.dump import Choice
from probeboard.trace.history import FORMATS, Columns, History, MonitoredDump, words_at_every_byte

_MAX_OPEN_FILES = 64  # macOS allows a process 256
_MALFORMED = (KeyError, TypeError, ValueError, AttributeError, OverflowError)


def describe(place: Place, files: list[Place]) -> MonitoredDump:
    check_one_run(place, files)
    by_rank = dict(sorted((int(re.findall(r"\d+", file.path.name)[0]), file) for file in files))
    header = next(filter(None, map(read_header, by_rank.values())), {})
    check_version(files[0], header)
    folder, coverage = files[0].parent, Coverage(place)
    names = [name for name in folder.entries()[1] if (folder / name).is_readable_file()]
    starts = read_starts((folder / name for name in names), history.KIND)
    latest = next((start.header for start in starts if start.header), header)  # if it was resumed
    if place.path.is_file():
        starts = [start for start in starts if start.rank in by_rank]
    else:
        coverage.check_ranks(latest, by_rank)
        coverage.check_started(starts, by_rank)
    recorded = {start.rank: coverage.check_end(start) or () for start in starts}
    return MonitoredDump(
        place.label,
        FORMATS[0],
        printable(str(header["framework"])) if "framework" in header else None,
        frozenset({Content.STATISTICS}),
        [],
        coverage.warnings,
        complete=not coverage.gaps,
        environment=environment_of(header),
        gaps=coverage.gaps,
        choice=choice_of(latest),
        logs=[
            log_of(rank, [one], partial(_read, one, rank, recorded.get(rank, ())))
            for rank, one in by_rank.items()
        ],
    )


def _beside(file: Place, name: str) -> Place:
    return file.parent / name.rpartition("/")[2]


def _chunks(place: Place, warnings: list[str]) -> Iterator[tuple[Chunk, int]]:
    """Each whole chunk, with the offset of its data."""
    with place.reading() as path, path.open("rb") as file:
        try:
            for chunk in capture.read_chunks(file):
                yield chunk, file.tell() - len(chunk.data)
        except DamageError as error:
            warnings.append(Warn.CUT_HISTORY.about(place, cause=error))


class _MappedWords:
    """A map holds its file open, so only the latest few are kept, however many ranks are read."""

    _mapped: ClassVar[deque[weakref.ref["_MappedWords"]]] = deque()

    def __init__(self, place: Place) -> None:
        self._place = place
        self._words: Array | None = None

    def __getitem__(self, offsets: Ints) -> Array:
        if (words := self._words) is None:
            with self._place.reading() as path:
                words = self._words = words_at_every_byte(np.memmap(path, np.uint8, "r"))
            self._mapped.append(weakref.ref(self))
            if len(self._mapped) > _MAX_OPEN_FILES and (oldest := self._mapped.popleft()()):
                oldest._words = None
        found: Array = words[offsets]
        return found


class _Index:
    """Where each row of a file lies, and what its columns mean."""

    def __init__(self) -> None:
        self.columns: Columns = defaultdict(dict)
        self.rows: list[tuple[int, int, int]] = []  # step, offset, width
        self.notes: dict[str, Any] = {}
        self.choices: list[Choice] = []  # of the run, and of each that resumed it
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
        elif chunk.tag == capture.HEAD:
            self.choices.append(choice := choice_of(chunk.fields))
            self.rows = [row for row in self.rows if row[0] < choice.first_step]
        elif chunk.tag == history.NOTES:
            self.notes.update(chunk.fields)


def _read(place: Place, rank: int, recorded: tuple[range, ...]) -> History:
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
    coverage = Coverage(place, warnings)
    if not warnings:
        coverage.check_steps(rank, recorded, set(steps.tolist()))
    resumed_at = [choice.first_step for choice in index.choices[1:]]
    return History(
        label=place.label,
        rank=rank,
        steps=steps,
        columns=dict(index.columns),
        cells=_MappedWords(place),
        offsets=offsets,
        widths=widths,
        parameters=parameters,
        uncalled=uncalled,
        dtypes=dtypes | {str(traits.dtype) for traits in parameters.values()},
        signs=partial(_signs, _beside(place, history.signs_file(rank)), resumed_at),
        warnings=warnings,
        complete=not warnings,
        choice=index.choices[0] if index.choices else Choice(),
    )


def _signs(
    place: Place, resumed_at: list[int], warnings: list[str]
) -> Iterator[tuple[int, dict[str, Signs]]]:
    if not place.is_readable_file():
        warnings.append(Warn.FILE_MISSING.about(place))
        return
    spans: dict[str, tuple[int, int, int]] = {}
    width = attempts = 0
    try:
        for chunk, _ in _chunks(place, warnings):
            attempts += chunk.tag == capture.HEAD
            replaced_from = min(resumed_at[attempts - 1 :], default=math.inf)
            if chunk.tag == history.COLUMNS:
                spans, width = {}, 0
                for name, (size, length) in chunk.fields["sizes"].items():
                    spans[printable(name)] = int(size), width, width + length
                    width += length
            for row, step in enumerate(chunk.fields["steps"] if chunk.tag == capture.ROWS else ()):
                bits = chunk.data[row * width : (row + 1) * width]
                if step < replaced_from:
                    yield int(step), {k: Signs(n, bits[a:b]) for k, (n, a, b) in spans.items()}
    except _MALFORMED as error:
        raise InputError(place, f"it is not as `Monitor` writes it ({error!r})") from None
