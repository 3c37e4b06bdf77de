"""msprobe's tables of checked operators: results, details and `free_benchmark.csv`."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from probeboard.core import dtypes
from probeboard.core.errors import InputError
from probeboard.core.folder_names import Position
from probeboard.core.opcheck.records import (
    DETAILS_COLUMNS,
    OUR_STATUS_COLUMN,
    RESULT_COLUMNS,
    Check,
    Excuse,
    Figures,
    Flaw,
    Measure,
    Output,
    Status,
    Tensor,
    worst_status,
)
from probeboard.readers.opcheck.names import DETAILS, FREE_BENCHMARK, RESULTS, reports_among
from probeboard.readers.places import Place
from probeboard.readers.tables import Table, read_table
from probeboard.readers.text import read_text

# Version 1.1 writes no header, so the rows' own look must also do.
_IS_DETAILS = re.compile(r"(?i)error.?balance|device dtype|output\.\d+\W+torch\.")
_IS_RESULTS = re.compile(r"(?im)forward.?test.?success|\A\W*[\w.]+_\d+\w*\W+(true|false)\W+\w+\W*$")
_IS_FREE_BENCHMARK = re.compile(r"(?i)pert.?mode")
_ALIASES = {"API Name": "Npu Name", "DEVICE Dtype": "NPU Dtype"}
_ROW_NAME = re.compile(
    r"(?P<call>.+?)(?:_output)?(?:\.(?P<phase>forward|backward))?(?:\.output\.(?P<key>.+))?"
)
_NUMBERING = re.compile(r"[._]\d+(?:\.(?:forward|backward))?$")
_WORDS = {
    **dict.fromkeys(("true", "pass", "passed", "warning"), Status.PASSED),
    **dict.fromkeys(("false", "error", "failed"), Status.FAILED),
    **dict.fromkeys(("", "skip", "nan", "n/a", "space", "none", "unchecked"), Status.UNCHECKED),
}


def is_report(file: Place) -> bool:
    if reports_among([file.path.name]):
        return True
    start = read_text(file)[:4096]
    return any(kind.search(start) for kind in (_IS_FREE_BENCHMARK, _IS_DETAILS, _IS_RESULTS))


def check_of(name: str, outputs: list[Output], excuse: Excuse, detail: str = "") -> Check:
    """`excuse` applies if no output has a verdict."""
    status = worst_status(output.measure.status for output in outputs)
    return Check(
        name,
        _NUMBERING.sub("", name),
        status,
        phase="backward" if "backward" in name else "forward",
        method="msprobe",
        excuse=excuse if status is Status.UNCHECKED else None,
        detail=detail,
        outputs=outputs,
    )


@dataclass
class Reported:
    checks: dict[Position, dict[str, Check]] = field(default_factory=lambda: defaultdict(dict))
    gaps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def read(self, file: Place, folder: Position) -> None:
        start, name = read_text(file)[:4096], file.path.name
        if name == FREE_BENCHMARK or _IS_FREE_BENCHMARK.search(start):
            table = read_table(file, ("api_name", "pert_mode", "max_rel"))
            rows = _unstable_calls(table)
        elif name.startswith(DETAILS) or (_IS_DETAILS.search(start) and RESULTS not in name):
            table = read_table(file, ("Npu Name", "Status"), _ALIASES, DETAILS_COLUMNS)
            rows = _details(table)
        else:
            table = read_table(file, RESULT_COLUMNS[:2], None, RESULT_COLUMNS)
            rows = _results(table)
        self.gaps += table.gaps
        self.warnings += table.warnings
        steps, ranks = _places(table, "step", folder.step), _places(table, "rank", folder.rank)
        for row, check in rows:
            if not check.name:
                raise InputError(file, f"line {table.lines[row]} names no call")
            self._add(Position(steps[row], ranks[row]), check)

    def _add(self, at: Position, check: Check) -> None:
        if earlier := self.checks[at].get(check.name):
            worst = min(earlier, check, key=lambda one: list(Status).index(one.status))
            check = replace(worst, outputs=earlier.outputs + check.outputs)
        self.checks[at][check.name] = check


def _places(table: Table, heading: str, default: int) -> list[int]:
    numbers = [default if number is None else number for number in table.numbers(heading)]
    for row, number in enumerate(numbers):
        if not 0 <= number < 1 << 31 or number % 1:
            raise table.wrong_cell(heading, row, "is not a whole number from 0 up")
    return list(map(int, numbers))


def _details(table: Table) -> Iterator[tuple[int, Check]]:
    columns = [table.numbers(heading) for heading in DETAILS_COLUMNS[4:11]]
    texts = zip(
        *map(table.texts, (*DETAILS_COLUMNS[:4], "Status", "Message", OUR_STATUS_COLUMN)),
        strict=True,
    )
    for row, (name, _, dtype, shape, word, message, ours) in enumerate(texts):
        balance, absolute, at_absolute, relative, at_relative, *limits = (c[row] for c in columns)
        status = _status(table, row, word)
        figures = Figures(
            status is Status.PASSED,
            *(balance, absolute, _index(at_absolute), relative, _index(at_relative)),
            *(limits[0], limits[1]),
        )
        measure = _measure(_status(table, row, ours)) if ours else _mended(status, figures, message)
        found = _ROW_NAME.fullmatch(name)
        if found is None:
            raise table.wrong_cell("Npu Name", row, "is not a name")
        output = Output(found["key"] or "0", _tensor(dtype, shape), measure, None, figures)
        call = found["call"] + ".backward" * (found["phase"] == "backward")
        yield row, check_of(call, [output], Excuse.NO_EVIDENCE, message)


def _mended(status: Status, figures: Figures, message: str) -> Measure:
    """What can be mended from the figures alone: a negative bias, and a pass by default."""
    balance, limit = figures.balance, figures.balance_limit
    if status is not Status.UNCHECKED and balance and limit and abs(balance) > limit:
        return Measure(Status.FAILED, Flaw.BALANCE, abs(balance) / limit, bias=balance)
    if status is Status.PASSED and balance is None and re.search("(?i)nan", message):
        return Measure(Status.UNCHECKED)
    return _measure(status)


def _status(table: Table, row: int, word: str) -> Status:
    if word.lower() not in _WORDS:
        raise InputError(table.place, f'line {table.lines[row]}: "{word}" is not a verdict')
    return _WORDS[word.lower()]


def _measure(status: Status) -> Measure:
    return Measure(status, Flaw.REPORTED if status is Status.FAILED else None)


def _results(table: Table) -> Iterator[tuple[int, Check]]:
    texts = zip(*map(table.texts, (*RESULT_COLUMNS, OUR_STATUS_COLUMN)), strict=True)
    for row, (name, forward, backward, message, ours) in enumerate(texts):
        name = name.removesuffix("_output")
        words = {name: forward, f"{name}.backward": backward}
        given = {
            call: word
            for call, word in words.items()
            if _status(table, row, word) is not Status.UNCHECKED
        }
        for call, word in (given or {name: forward}).items():
            measure = _measure(_status(table, row, ours or word))
            yield (
                row,
                check_of(call, [Output("0", Tensor("", ()), measure)], Excuse.NO_EVIDENCE, message),
            )


def _unstable_calls(table: Table) -> Iterator[tuple[int, Check]]:
    headings = ("api_name", "pert_mode", "stage", "max_rel", "dtype", "shape", "output_index")
    for row, cells in enumerate(zip(*map(table.texts, headings), strict=True)):
        name, mode, stage, change, dtype, shape, key = cells
        # Swapping two input values changes a sound operator's result too.
        status = Status.UNCHECKED if mode == "change_value" else Status.FAILED
        output = Output(key or "0", _tensor(dtype, shape), _measure(status), None, Figures(False))
        call = re.sub(r"\.forward$", ".backward", name) if stage == "backward" else name
        yield row, check_of(call, [output], Excuse.SWAPPED, f"{mode}: {change}")


def _index(number: float | None) -> int | None:
    return int(number) if number is not None and number.is_integer() else None


def _tensor(dtype: str, shape: str) -> Tensor:
    return Tensor(dtypes.normalise(dtype), tuple(map(int, re.findall(r"\d{1,9}", shape))))
