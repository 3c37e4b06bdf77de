"""An operator check as terminal text, and as msprobe's two tables."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from probeboard.analysis.opcheck import CheckResult
from probeboard.analysis.opcheck.explain import ratio_of, reason_of
from probeboard.analysis.opcheck.results import OperatorGroup
from probeboard.core.errors import InputError
from probeboard.core.opcheck.records import (
    DETAILS_COLUMNS,
    OUR_STATUS_COLUMN,
    RESULT_COLUMNS,
    Check,
    Figures,
    Output,
    Status,
)
from probeboard.reports.files import open_writer
from probeboard.reports.table import Numbers, Table, TableWriter
from probeboard.trace.arrays import objects
from probeboard.trace.checks import CheckedTrace

_OUR_COLUMNS = (OUR_STATUS_COLUMN, "Bound Ratio", "Step", "Rank", "Module")
_PASSING_SHOWN = 8
_NOT_RUN = "N/A"


def describe_operators(result: CheckResult) -> Iterator[str]:
    """Every operator that did not pass, and those that came nearest to their bounds."""
    shown = sum(group.status is not Status.PASSED for group in result.operators) + _PASSING_SHOWN
    rows = [_operator_row(group) for group in result.operators[:shown]]
    rows.insert(
        0, ("Operator", "Times run", "Failed", "Unchecked", "Error / bound", "msprobe fails", "")
    )
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield ""
    for name, *figures, note in rows if result.operators else ():
        cells = (figure.rjust(width) for figure, width in zip(figures, widths[1:], strict=False))
        yield "  ".join([name.ljust(widths[0]), *cells, note]).rstrip()
    if rest := len(result.operators[shown:]):
        yield f"{rest:,} more operators pass."
    calls = result.calls
    skipped = ", ".join(f"{cause} {count:,}" for cause, count in sorted(calls.skipped.items()))
    yield (
        f"Calls: {calls.passed:,} passed, {calls.failed:,} failed, {calls.unchecked:,} unchecked."
        + f" Skipped: {skipped}." * bool(skipped)
    )


def _operator_row(group: OperatorGroup) -> tuple[str, ...]:
    call, note = group.worst[0], ""
    if group.status is Status.UNCHECKED and call.reason:
        note = call.reason.text + f" ({call.detail})" * bool(call.detail)
    ratio = "" if group.ratio is None else f"{float(group.ratio):.3g}"
    counts = (f"{count:,}" for count in (group.calls, group.failed, group.unchecked))
    return group.operator, *counts, ratio, f"{group.msprobe_failed:,}", note


def result_table(trace: CheckedTrace) -> Table:
    rows = []
    for check in trace.checks:
        verdict = "SKIP" if check.passes_msprobe is None else str(check.passes_msprobe)
        verdicts = (_NOT_RUN, verdict) if check.phase == "backward" else (verdict, _NOT_RUN)
        ours = _our_cells(trace, check, check.status, ratio_of(check))
        rows.append((_name(check), *verdicts, _message(check), *ours))
    return _table((*RESULT_COLUMNS, *_OUR_COLUMNS), rows)


def details_table(trace: CheckedTrace) -> Table:
    rows = [
        _details_row(trace, check, output)
        for check in trace.checks
        for output in [*check.outputs] or (None,)
    ]
    return _table((*DETAILS_COLUMNS, *_OUR_COLUMNS), rows)


TABLES = {"result": result_table, "details": details_table}


def file_name(table: str) -> str:
    return f"accuracy_checking_{table}.csv"


@contextmanager
def open_tables(folder: Path) -> Iterator[dict[str, TableWriter]]:
    """A writer for each of `TABLES`."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(folder, f"it cannot be made ({error.strerror})") from None
    with ExitStack() as stack:
        yield {
            name: stack.enter_context(open_writer("csv", folder / file_name(name)))
            for name in TABLES
        }


def _details_row(trace: CheckedTrace, check: Check, output: Output | None) -> tuple[Any, ...]:
    name = f"{_name(check)}.{'backward' if check.phase == 'backward' else 'forward'}"
    if output is None:
        ours = _our_cells(trace, check, check.status, None)
        return name, *[None] * 10, "SKIP", _message(check), *ours
    passes, *figures = astuple(output.figures or Figures(False))
    status = output.measure.status if check.status is not Status.UNCHECKED else check.status
    return (
        f"{name}.output.{output.key}",
        output.expected and f"torch.{output.expected.dtype}",
        f"torch.{output.actual.dtype}",
        str(output.actual.shape),
        *figures,
        str(passes) if output.figures else "SKIP",
        "" if status is Status.PASSED else _message(check),
        *_our_cells(trace, check, status, output.measure.ratio),
    )


def _name(check: Check) -> str:
    return check.name.removesuffix(".backward").removesuffix(".forward")


def _message(check: Check) -> str:
    reason = reason_of(check)
    return "" if reason is None else reason.text + f" ({check.detail})" * bool(check.detail)


def _our_cells(
    trace: CheckedTrace, check: Check, status: Status, ratio: float | None
) -> tuple[Any, ...]:
    return status.value, ratio, trace.step, trace.rank, check.module


def _table(headings: Sequence[str], rows: list[tuple[Any, ...]]) -> Table:
    table: Table = {}
    for at, heading in enumerate(headings):
        cells = [row[at] for row in rows]
        if any(isinstance(cell, int | float) for cell in cells):
            shown = np.array([cell is not None for cell in cells])
            table[heading] = Numbers(np.array([cell or 0 for cell in cells]), shown, "")
        else:
            table[heading] = objects([cell or "" for cell in cells])
    return table
