"""The CSV files of msprobe's `TrainerMon`: `<time>-rank<N>-<id>/<kind>_<first>-<last>.csv`."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from probeboard.core.history import Quantity
from probeboard.core.warnings import Warn
from probeboard.readers.histories.sheet import Sheet, describe_csvs, statistics_by_row
from probeboard.readers.places import Place
from probeboard.readers.tables import Table, read_table
from probeboard.trace.history import FORMATS, History, MonitoredDump

_KINDS = {
    "actv": Quantity.ACTIVATION,
    "actv_grad": Quantity.ACTIVATION_GRADIENT,
    "grad_unreduced": Quantity.LOCAL_GRADIENT,
    "grad_reduced": Quantity.GRADIENT,
    "param": Quantity.WEIGHT,
    "param_origin": Quantity.WEIGHT,
    "param_updated": Quantity.UPDATED_WEIGHT,
    "exp_avg": Quantity.FIRST_MOMENT,
    "exp_avg_sq": Quantity.SECOND_MOMENT,
}
_OF_MODULES = (Quantity.ACTIVATION, Quantity.ACTIVATION_GRADIENT)
# How the micro steps of a step are joined.
_STATISTICS: dict[str, Callable[[list[float]], Any]] = {
    "norm": np.linalg.norm,
    "max": np.max,
    "min": np.min,
    "mean": np.mean,
    "zeros": np.mean,
    "nans": np.sum,
}
_RESOLUTION = 1e-6  # its default `ndigits`


def describe(place: Place, files: list[Place]) -> MonitoredDump:
    return describe_csvs(place, files, FORMATS[1], _read)


def _read(files: list[Place], rank: int) -> History:
    sheet = Sheet()
    if len(folders := sorted({file.path.parent.name for file in files})) > 1:
        sheet.warnings.append(
            Warn.FOLDERS_MERGED.about(
                files[0].parent.parent, rank=rank, count=len(folders), last=folders[-1]
            )
        )
    sheet.fill((file for file in files if _kind(file) in _KINDS), partial(_add, sheet))
    return sheet.history(files, rank, resolution=_RESOLUTION)


def _kind(file: Place) -> str:
    return file.path.name.rpartition("_")[0]


def _add(sheet: Sheet, file: Place) -> Table:
    quantity = _KINDS[_kind(file)]
    table = read_table(file, ("name", "step"), {"module_name": "name", "param_name": "name"})
    rows = statistics_by_row(table, {name: name for name in _STATISTICS if name in table})
    calls: dict[tuple[int, str], list[dict[str, float]]] = defaultdict(list)
    names, dtypes, shapes = map(table.texts, ("name", "dtype", "shape"))
    for step, values, stage, written, dtype, shape in zip(
        table.integers("step"), rows, table.numbers("vpp_stage"), names, dtypes, shapes, strict=True
    ):
        if shape.lower() == "nan":  # there was no tensor, as for the gradient of token ids
            continue
        name = re.sub(r"(^|\.)output(_0)?$", "", written) if quantity in _OF_MODULES else written
        name = f"{stage:g}.{name}" if stage else name
        sheet.describe(None if quantity in _OF_MODULES else name, dtype, shape)
        calls[step, name].append(values)
    for (step, name), parts in calls.items():
        sheet.put(quantity, step, name, _joined(parts) if len(parts) > 1 else parts[0])
    return table


def _joined(parts: list[dict[str, float]]) -> dict[str, float]:
    with np.errstate(all="ignore"):
        return {
            name: float(join(values))
            for name, join in _STATISTICS.items()
            if (values := [part[name] for part in parts if name in part])
        }
