"""A folder's record of kernel inputs and outputs: a `.npy` file each, or `statistic.csv`."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

from probeboard.core.warnings import Warn
from probeboard.readers.places import Place
from probeboard.readers.tables import Table, read_rows, read_table
from probeboard.readers.tensors.buffers import check_shape
from probeboard.readers.tensors.bundle import UNNAMED
from probeboard.readers.tensors.catalogue import Catalogue, Summary
from probeboard.readers.text import printable

STATISTICS_ROUNDOFF = 5e-6  # statistic.csv has six digits

# After the time, Ascend may add a task type, context, thread and device.
KERNEL = r"(?P<type>[^.]+)\.(?P<name>.+?)(?P<numbers>(?:\.\d{1,20}){2,7})"
_TENSOR = re.compile(
    KERNEL + r"\.(?P<io>input|output)\.(?P<slot>\d{1,9})(?P<tail>(?:\.[^.]+)*)\.npy"
)
_SHORTENED = re.compile(r"\d+(\.(input|output)\.\d+.*)?\.npy")
_DTYPE = re.compile(r"(b?float|u?int|complex)\d+|bool", re.IGNORECASE)
_STATISTICS, _MAPPING = "statistic.csv", "mapping.csv"
_REQUIRED = ("Op Type", "Op Name", "IO", "Slot")
_FIGURES = ("Max Value", "Min Value", "Avg Value", "L2Norm Value")
_COUNTS = ("NaN Count", "Positive Inf Count", "Negative Inf Count")
_ALIASES = {
    "Input/Output": "IO",
    "Index": "Slot",
    "Mean Value": "Avg Value",
    "L2 Norm": "L2Norm Value",
}
_ASCEND_DTYPES = {"float": "float32", "double": "float64", "bf16": "bfloat16"}


class Value(NamedTuple):
    operator: str
    kernel: str  # its name, with its scope
    task: str  # tells apart the parts of a kernel that was split
    time: int
    is_output: bool
    slot: int
    summary: Summary


class Folder(NamedTuple):
    """One graph's step."""

    place: Place
    tensors: list[str]  # file names. They win over the table
    table: str | None

    def files(self) -> list[Place]:
        return [self.place / name for name in self.tensors or [self.table or ""]]

    def read(self, catalogue: Catalogue) -> Iterator[Value]:
        if self.tensors:
            return _tensor_values(self.place, self.tensors, catalogue)
        return _table_values(self.files()[0], catalogue)


def find_values(folder: Place, names: list[str]) -> Folder | None:
    tensors = [name for name in names if _TENSOR.fullmatch(name)]
    if tensors or _MAPPING in names:
        tensors += filter(_SHORTENED.fullmatch, names)
    table = next((name for name in names if name.lower().endswith(_STATISTICS)), None)
    return Folder(folder, tensors, table) if tensors or table else None


def read_mapping(folder: Place) -> dict[str, str]:
    """Names too long for the file system are replaced by digits."""
    file = folder / _MAPPING
    return {row[0]: row[1] for row in read_rows(file, 2)} if file.is_readable_file() else {}


def _tensor_values(folder: Place, names: list[str], catalogue: Catalogue) -> Iterator[Value]:
    # The converter's output lies one folder below the binaries and their mapping.
    real_names = read_mapping(folder.parent) | read_mapping(folder)
    for name in names:
        digits, _, rest = name.partition(".")
        found = _TENSOR.fullmatch(
            real_names.get(name) or f"{real_names.get(digits, digits)}.{rest}"
        )
        if not found:
            catalogue.gaps.append(Warn.KERNEL_UNKNOWN.about(folder / name, mapping=_MAPPING))
            continue
        summary = catalogue.add_if_readable(folder / name).get(UNNAMED)
        if summary is None:
            continue
        if dtype := _DTYPE.fullmatch(found["tail"].rpartition(".")[2]):  # bf16 is saved widened
            summary = summary._replace(spelling=dtype[0])
        *task, time = found["numbers"][1:].split(".")[:3]
        operator, kernel = printable(found["type"]), printable(found["name"])
        is_output, slot = found["io"] == "output", int(found["slot"])
        yield Value(operator, kernel, ".".join(task), int(time), is_output, slot, summary)


def _table_values(file: Place, catalogue: Catalogue) -> Iterator[Value]:
    table = read_table(file, _REQUIRED, _ALIASES)
    catalogue.gaps += table.gaps if len(table) else [Warn.FILE_EMPTY.about(file)]
    catalogue.notes += table.warnings
    sides = [side.lower() for side in table.texts("IO")]
    for row, side in enumerate(sides):
        if side not in ("input", "output"):
            raise table.wrong_cell("IO", row, "is neither input nor output")
    times = table.integers("Timestamp") if "Timestamp" in table else range(len(table))
    yield from map(
        Value,
        table.texts("Op Type"),
        table.texts("Op Name"),
        table.texts("Task ID"),
        times,
        [side == "output" for side in sides],
        table.integers("Slot"),
        _summaries(table),
    )


def _summaries(table: Table) -> Iterator[Summary]:
    numbers = zip(*map(table.numbers, _FIGURES + _COUNTS), strict=True)
    scheme = next((name for name in ("MD5", "SHA1", "Hash") if name in table), "")
    texts = zip(*map(table.texts, ("Data Type", "Shape", scheme)), strict=True)
    for row, (dtype, lengths, digest) in enumerate(texts):
        try:  # a spreadsheet takes (16) for -16
            shape = check_shape([int(length) for length in re.findall(r"\d+", lengths)])
        except ValueError:
            raise table.wrong_cell("Shape", row, "is not a shape") from None
        largest, lowest, mean, norm, nans, highs, lows = next(numbers)
        # Where these are counted, the extremes leave them out.
        largest = math.nan if nans else math.inf if highs else largest
        lowest = math.nan if nans else -math.inf if lows else lowest
        dtype = dtype.lower().removeprefix("dt_")
        checksum = f"{scheme.lower()}:{digest}" if digest not in ("", "null") else None
        statistics = (largest, lowest, mean, norm)
        yield Summary(_ASCEND_DTYPES.get(dtype, dtype), shape, statistics, checksum=checksum)
