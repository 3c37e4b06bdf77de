"""CSV files, as their writer left them or as a spreadsheet saved them again."""

import csv
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import islice

from probeboard.core.errors import InputError
from probeboard.core.warnings import Clause, Warn
from probeboard.readers.places import Place
from probeboard.readers.text import printable, read_text

_DELIMITERS = ",;\t|"
_SNIFFED = 1000  # characters of a line; the sniffer's time grows with their square
_LINES_ABOVE_HEADER = 50
_WORDS: dict[str, float | None] = {
    **dict.fromkeys(("", "null", "none", "n/a", "#n/a", "na", "-")),
    "true": 1.0,
    "false": 0.0,
    "-nan(ind)": float("nan"),
}
_PADDING = str.maketrans({" ": "", "\xa0": "", "\u202f": "", "'": "", "’": "", "−": "-"})
_NUMBER = re.compile(r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?")
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(?:[{mark}]\d{{3}})+") for mark in ".,"}
_OTHER_MARK = {".": ",", ",": "."}


@dataclass(frozen=True)
class Table:
    """Cells by column. A heading is found whatever its letter case, spacing and punctuation."""

    place: Place
    headings: list[str]  # as written
    delimiter: str
    columns: dict[str, Sequence[str]]
    lines: list[int]  # of each row in the file
    gaps: list[str] = field(default_factory=list)  # each tells of rows that were lost
    warnings: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, heading: str) -> bool:
        return _plain(heading) in self.columns

    def texts(self, heading: str) -> list[str]:
        """A column that the file lacks is blank."""
        cells = self.columns.get(_plain(heading), [""] * len(self))
        return [printable(cell.strip()) for cell in cells]

    def numbers(self, heading: str) -> list[float | None]:
        """None for a blank or `null`. Raises InputError for a cell that is not clearly a number."""
        cells = self.columns.get(_plain(heading), [""] * len(self))
        try:
            if self.delimiter == ",":
                return list(map(float, cells))
        except ValueError:
            pass
        return [self._number(heading, row, cell) for row, cell in enumerate(cells)]

    def integers(self, heading: str) -> list[int]:
        numbers = self.numbers(heading)
        for row, number in enumerate(numbers):
            if number is None or not number.is_integer():
                raise self.wrong_cell(heading, row, "is not a whole number")
        return [int(number or 0) for number in numbers]

    def wrong_cell(self, heading: str, row: int, cause: str) -> InputError:
        cell = self.texts(heading)[row]
        return InputError(self.place, f'line {self.lines[row]}: "{cell}" under {heading} {cause}')

    def _number(self, heading: str, row: int, cell: str) -> float | None:
        text = cell.strip().translate(_PADDING).lower()
        if text in _WORDS:
            return _WORDS[text]
        if "," in text or "." in text:
            if self._decimal_mark is None and "," in text:
                cause = "may have a decimal comma or a thousands separator. Save it with neither"
                raise self.wrong_cell(heading, row, cause)
            text = _with_decimal_point(text, self._decimal_mark or ".")
        try:
            return float(text)
        except ValueError:
            raise self.wrong_cell(heading, row, "is not a number") from None

    @cached_property
    def _decimal_mark(self) -> str | None:
        """`1,234` could be either, so the file's other numbers decide."""
        votes = dict.fromkeys(_GROUPED, 0)
        for cell in (cell.strip() for column in self.columns.values() for cell in column):
            last = max(votes, key=cell.rfind)
            if last in cell and _NUMBER.fullmatch(cell) and not _GROUPED[last].fullmatch(cell):
                votes[last] += 1
        return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def read_table(
    place: Place,
    required: Collection[str],
    aliases: Mapping[str, str] | None = None,
    implied: Sequence[str] = (),
) -> Table:
    """The rows below the first line that has all the `required` headings.

    `aliases` maps other writers' headings to the ones that the caller asks for. `implied`
    holds the headings of a file that has none.
    """
    text = read_text(place)
    renamed = {_plain(alias): _plain(name) for alias, name in (aliases or {}).items()}
    try:
        delimiter, header_line, headings = _find_header(place, text, required, renamed, implied)
        rows = [(line, cells) for line, cells in _rows(text, delimiter) if line > header_line]
    except csv.Error as error:
        raise InputError(place, f"it is not a readable CSV file ({error})") from None
    table = Table(place, headings, delimiter, {}, [])
    if rows and len(rows[-1][1]) < len(headings) and not text.endswith(("\n", "\r")):
        table.gaps.append(Warn.CUT_AT_LINE.about(place, line=rows.pop()[0]))
    _fill(table, rows, _keys(headings, renamed))
    return table


def read_rows(place: Place, width: int) -> list[list[str]]:
    """The rows of `width` cells in a file that has no header."""
    text = read_text(place)
    try:
        rows = [
            [*filter(None, map(str.strip, cells))]
            for _, cells in _rows(text, _delimiter(_typical_line(text)))
        ]
    except csv.Error as error:
        raise InputError(place, f"it is not a readable CSV file ({error})") from None
    return [cells for cells in rows if len(cells) == width]


@lru_cache(256)  # a monitor's thousands of files share a few headers
def _delimiter(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = []  # or any comma would win, even one within a heading
    try:
        return sniffer.sniff(line[:_SNIFFED].strip("\r\n"), _DELIMITERS).delimiter
    except csv.Error:  # it has one cell
        return ","


def _typical_line(text: str) -> str:
    """Of median length, so that it is neither a title nor cut off."""
    lines = sorted(filter(str.strip, text.splitlines()), key=len)
    return lines[len(lines) // 2] if lines else ""


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader if "".join(cells).strip())


def _plain(heading: str) -> str:
    return re.sub(r"[\s_/\ufeff\u200b]", "", heading).casefold()


def _keys(headings: list[str], renamed: dict[str, str]) -> list[str]:
    return [renamed.get(key, key) for key in map(_plain, headings)]


def _find_header(
    place: Place,
    text: str,
    required: Collection[str],
    renamed: dict[str, str],
    implied: Sequence[str],
) -> tuple[str, int, list[str]]:
    if not text.strip():
        raise InputError(place, Clause.IS_EMPTY())
    fewest = list(required)
    for line, source in enumerate(islice(io.StringIO(text, newline=""), _LINES_ABOVE_HEADER), 1):
        _, headings = next(_rows(source, _delimiter(source)), (0, []))
        keys = _keys(headings, renamed)
        lacking = [heading for heading in required if _plain(heading) not in keys]
        if not lacking:
            return _delimiter(source), line, [heading.strip() for heading in headings]
        fewest = min(fewest, lacking, key=len)
    if implied:
        return _delimiter(_typical_line(text)), 0, list(implied)
    raise InputError(place, f"it has no header with the columns {', '.join(fewest)}")


def _fill(table: Table, rows: list[tuple[int, list[str]]], keys: list[str]) -> None:
    width, kept = len(keys), []
    if twice := [
        name for name, key in zip(table.headings, keys, strict=True) if key and keys.count(key) > 1
    ]:
        raise InputError(table.place, f"it has two columns named {printable(twice[0])}")
    for line, cells in rows:
        if any(map(str.strip, cells[width:])):
            raise InputError(
                table.place,
                f"line {line} has {len(cells)} cells and the header has {width}. "
                f'A cell that holds "{table.delimiter}" must be in quotes',
            )
        if width > 2 and not "".join(cells[1:]).strip():
            table.warnings.append(Warn.LINE_SKIPPED.about(table.place, line=line))
        elif cells[0].strip() != table.headings[0] or list(map(str.strip, cells)) != table.headings:
            kept.append(cells[:width] + [""] * (width - len(cells)))
            table.lines.append(line)
    columns = zip(*kept, strict=True) if kept else [()] * width
    table.columns.update((key, cells) for key, cells in zip(keys, columns, strict=True) if key)


def _with_decimal_point(text: str, mark: str) -> str:
    whole, point, fraction = text.partition(mark)
    separator = _OTHER_MARK[mark]
    if _GROUPED[separator].fullmatch(whole):
        whole = whole.replace(separator, "")
    return f"{whole}.{fraction}" if point else whole
