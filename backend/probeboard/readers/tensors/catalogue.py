"""For formats that record nothing but tensors: works out what a trace says about each."""

import math
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from probeboard.core.errors import InputError
from probeboard.core.pages import release_pages
from probeboard.core.warnings import Warn, warning_of
from probeboard.readers.places import Place
from probeboard.readers.tensors.bundle import Bundle
from probeboard.readers.tensors.files import load_from, open_bundle
from probeboard.readers.text import printable
from probeboard.trace import Role, SlotForm, ValueKind, dtypes
from probeboard.trace.arrays import Array
from probeboard.trace.builder import NO_STATISTICS, TraceBuilder

# Summing up a tensor's byte takes about this much of the time of parsing a byte of JSON.
BYTE_COST = 1 / 16

_BLOCK = 1 << 15  # elements; as float64 they stay in the cache
_RELEASE_EVERY = 128  # blocks
_OPEN_FILES = 16


class Summary(NamedTuple):
    """One tensor, as a slot describes it."""

    spelling: str  # of its dtype
    shape: tuple[int, ...]
    statistics: tuple[float | None, ...] = NO_STATISTICS
    location: str | None = None
    checksum: str | None = None

    @property
    def fingerprint(self) -> object:
        """Equal for tensors of the same values, however they are shaped."""
        return math.prod(self.shape), str(self.statistics)  # as text, NaN equals NaN

    def add_to(self, builder: TraceBuilder, role: Role, key: str, suffix: str) -> None:
        dtype = dtypes.normalise(self.spelling)
        form = SlotForm(role, key, suffix, ValueKind.TENSOR, dtype, self.spelling, self.shape)
        builder.add_slot(builder.intern(form), self.statistics, self.checksum, None, self.location)

    def add_as_number(
        self, builder: TraceBuilder, role: Role, key: str, suffix: str, number: float
    ) -> None:
        form = SlotForm(role, key, suffix, ValueKind.NUMBER, type(number).__name__, self.spelling)
        builder.add_slot(builder.intern(form), (number,) * 4, value=number)


class Catalogue:
    """A `TensorSource` of the files that were added to it."""

    def __init__(self) -> None:
        self.gaps: list[str] = []  # each tells of tensors that could not be read
        self.notes: list[str] = []
        self._entries: dict[str, tuple[Place, str] | InputError] = {}

    def add(self, file: Place) -> dict[str, Summary]:
        """Read and verify every tensor of a file. Raises InputError if it cannot be opened."""
        bundle = open_bundle(file, verify=True)
        summaries, failures = {}, []
        for key, stored in bundle.tensors.items():
            location = printable(f"{file}#{key}" if key else file.label)
            summary = Summary(printable(stored.dtype), stored.shape, location=location)
            try:
                summary = summary._replace(statistics=statistics_of(load_from(bundle, key, file)))
                self._entries[location] = file, key
            except InputError as error:
                self._entries[location] = error
                failures.append(printable(error.cause))
            summaries[printable(key)] = summary
        name = printable(file.label)
        self.gaps += [Warn.UNREADABLE.about(name, cause=printable(gap)) for gap in bundle.gaps]
        if len(failures) > 1:
            more = len(failures) - 1
            self.gaps.append(Warn.UNREADABLE_TENSORS.about(name, cause=failures[0], count=more))
        elif failures:
            self.gaps.append(Warn.UNREADABLE.about(name, cause=failures[0]))
        self.notes += [Warn.UNREADABLE.about(name, cause=printable(one)) for one in bundle.notes]
        return summaries

    def add_if_readable(self, file: Place) -> dict[str, Summary]:
        """Like `add`, but a file that cannot be opened is a gap."""
        try:
            return self.add(file)
        except InputError as error:
            self.gaps.append(printable(warning_of(error)))
            return {}

    def load(self, location: str) -> Array:
        entry = self._entries[location]
        if isinstance(entry, InputError):
            raise InputError(entry.file, entry.cause)
        file, key = entry
        array = load_from(self._open(file), key, file)
        release_pages(array)  # those of the file's earlier tensors
        return array

    def verify(self, location: str) -> None:
        self.load(location)  # `add` has seen the checksums

    @cached_property
    def _open(self) -> Callable[[Place], Bundle]:
        return lru_cache(_OPEN_FILES)(open_bundle)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_open"}


@np.errstate(all="ignore")
def statistics_of(array: Array) -> tuple[float | None, ...]:
    """The maximum, minimum, mean and norm, in float64 and bounded memory."""
    if not array.size:
        return NO_STATISTICS
    is_complex = array.dtype.kind == "c"
    blocks = np.nditer(
        array,
        flags=["external_loop", "buffered"],
        op_dtypes=[np.complex128 if is_complex else np.float64],
        casting="unsafe",
        buffersize=_BLOCK,
    )
    sums = []
    for count, block in enumerate(blocks, 1):
        values = np.abs(block) if is_complex else np.asarray(block)
        sums.append((values.max(), values.min(), values.sum(), values @ values))
        if count % _RELEASE_EVERY == 0:
            release_pages(array)
    release_pages(array)
    largest, lowest, total, squares = np.array(sums).T
    found = largest.max(), lowest.min(), total.sum() / array.size, np.sqrt(squares.sum())
    return tuple(map(float, found))
