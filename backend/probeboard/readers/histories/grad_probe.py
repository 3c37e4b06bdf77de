"""What msprobe's task `grad_probe` writes: `rank<N>/grad_summary_<step>.csv`, and sign files."""

import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from probeboard.core.errors import InputError
from probeboard.core.history import Quantity, Signs
from probeboard.core.warnings import warning_of
from probeboard.readers.histories.sheet import Sheet, describe_csvs, statistics_by_row
from probeboard.readers.places import Place
from probeboard.readers.tables import Table, read_table
from probeboard.readers.tensors import load_tensor
from probeboard.readers.text import printable
from probeboard.trace.history import FORMATS, History, MonitoredDump

_STATISTICS = {"norm": "norm", "max": "max", "min": "min", "=0": "zeros"}
_CHECKSUM = re.compile(r"[0-9a-f]{8}")


def describe(place: Place, files: list[Place]) -> MonitoredDump:
    return describe_csvs(place, sorted(files, key=_step), FORMATS[2], _read)


def _step(file: Place) -> int:
    return int(file.path.stem.rpartition("_")[2])


def _read(files: list[Place], rank: int) -> History:
    sheet = Sheet()
    sheet.fill(files, partial(_add, sheet))
    return sheet.history(files, rank, signs=partial(_signs, files))


def _add(sheet: Sheet, file: Place) -> Table:
    table = read_table(file, ("param_name", "norm"))
    intervals = {one: printable(one) for one in table.headings if one.startswith("(")}
    rows = statistics_by_row(table, _STATISTICS | intervals)
    texts = map(table.texts, ("param_name", "MD5", "shape"))
    for values, name, checksum, shape in zip(rows, *texts, strict=True):
        if digits := _CHECKSUM.match(checksum):
            values["checksum"] = int(digits[0], 16)
        sheet.describe(name, "", shape)
        sheet.put(Quantity.GRADIENT, _step(file), name, values)
    return table


def _signs(files: list[Place], warnings: list[str]) -> Iterator[tuple[int, dict[str, Signs]]]:
    for file in files:
        folder, signs = file.parent / f"step{_step(file)}", {}
        for name in folder.entries()[1] if folder.path.is_dir() else ():
            try:
                positive = load_tensor(folder / name).reshape(-1) > 0
            except InputError as error:
                warnings.append(warning_of(error))
            else:
                bits = np.packbits(positive).tobytes()
                signs[printable(name.removesuffix(".npy"))] = Signs(positive.size, bits)
        yield _step(file), signs
