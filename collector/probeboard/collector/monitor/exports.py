"""Copies of the rows for other tools."""

from __future__ import annotations

import csv
import io
import time
from importlib import import_module
from typing import Any, Protocol

from probeboard.collector.files import AppendFile
from probeboard.collector.monitor.reading import Row
from probeboard.collector.run import Run
from probeboard.core import capture, history
from probeboard.core.history import Quantity


class Export(Protocol):
    def add(self, row: Row) -> None: ...

    def close(self) -> None: ...


def open_export(kind: str, run: Run) -> Export:
    """Its name begins as those of the rank's other files, so a later run sets it aside too."""
    stem = f"{capture.RUN_FOLDER}/rank{run.process.rank}"
    return _Csv(run, f"{stem}.csv") if kind == "csv" else _TensorBoard(run, f"{stem}.tensorboard")


class _Csv:
    def __init__(self, run: Run, name: str) -> None:
        self._file = AppendFile(run.folder / name, run.notices)
        self._file.carry_on()
        if not self._file.size:
            self._file.append(b"step,quantity,name,statistic,value\r\n")

    def add(self, row: Row) -> None:
        text = io.StringIO()
        csv.writer(text).writerows(
            (row.step, quantity.value, name, statistic, f"{value:.10g}")
            for (quantity, statistic, name), value in row.whole().items()
        )
        self._file.append(text.getvalue().encode())

    def close(self) -> None:
        self._file.close()


class _TensorBoard:
    def __init__(self, run: Run, name: str) -> None:
        writers = import_module("tensorboard.summary.writer.event_file_writer")
        self._event: Any = import_module("tensorboard.compat.proto.event_pb2").Event
        self._writer = writers.EventFileWriter(str(run.folder / name), flush_secs=10)

    def add(self, row: Row) -> None:
        event = self._event(step=row.step, wall_time=time.time())
        for (quantity, statistic, name), value in row.whole().items():
            if statistic not in history.INTEGER_STATISTICS:
                is_scalar = quantity is Quantity.SCALAR
                tag = name if is_scalar else f"{quantity.value}.{statistic}/{name}"
                event.summary.value.add(tag=tag, simple_value=value)
        self._writer.add_event(event)

    def close(self) -> None:
        self._writer.close()
