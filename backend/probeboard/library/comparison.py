"""`probeboard.compare`."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from probeboard.analysis.options import CompareOptions, Numbers, OptionFile
from probeboard.analysis.registry import COMPARISON, RunKind, Runs
from probeboard.analysis.results import ComparisonResult
from probeboard.jobs import local
from probeboard.library.report import KeptRows, StrPath, TabularReport
from probeboard.readers import open_dump
from probeboard.readers.places import Place
from probeboard.readers.text import read_text
from probeboard.reports.files import open_writer, replacing
from probeboard.reports.table import TableWriter

if TYPE_CHECKING:
    from probeboard.analysis.elements import Elements


class Comparison(TabularReport, ComparisonResult):
    """The result of `compare`."""

    elements: "Elements | None" = None  # of two tensor files with one shape

    def _details(self) -> Iterator[str]:
        if self.elements:
            from probeboard.reports.tensors import describe_elements

            yield from describe_elements(self.elements)
        if self.agreement:
            from probeboard.reports.directions import describe_agreement

            yield from describe_agreement(self.agreement)


def compare(
    target: StrPath,
    golden: StrPath,
    *,
    mapping: StrPath | Sequence[StrPath] | None = None,
    baseline: StrPath | None = None,
    rules: StrPath | None = None,
    layout: StrPath | None = None,
    steps: Numbers | None = None,
    ranks: Numbers | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    csv: StrPath | None = None,
    xlsx: StrPath | None = None,
    html: StrPath | None = None,
    export_mapping: StrPath | None = None,
    scheduler: str | None = None,
    progress: local.Progress | None = None,
    keep_rows: bool = True,
) -> Comparison:
    """Find where the target run parts from the trusted golden run.

    Each is a dump, a checkpoint, a tensor file or a monitored run, or an archive of one. The
    keywords are the flags of `probeboard compare`. `progress` is called with (done, total), and
    `keep_rows=False` spares the work of keeping what `to_dataframe` needs.

    Raises InputError for a file or an option that cannot be used.
    """
    options = parse_options(mapping, rules, layout, steps=steps, ranks=ranks, atol=atol, rtol=rtol)
    named = {"csv": csv, "xlsx": xlsx, "html": html, "export_mapping": export_mapping}
    outputs = {name: Path(path) for name, path in named.items() if path is not None}
    rows = KeptRows() if keep_rows else None
    with ExitStack() as stack:
        # A cluster's workers have another working folder.
        paths = (Path(path) for path in (target, golden, baseline) if path is not None)
        ours, theirs, *known_good = (
            stack.enter_context(open_dump(path.absolute() if scheduler else path)) for path in paths
        )
        runs = COMPARISON.choose(Runs(ours, theirs, known_good[0] if known_good else None, options))
        COMPARISON.check(runs, outputs)
        report = _report_curves if runs.kind is RunKind.MONITORED else _report_calls
        return Comparison(report(runs, outputs, rows, progress, scheduler), rows)


def parse_options(
    mapping: StrPath | Sequence[StrPath] | None,
    rules: StrPath | None,
    layout: StrPath | None = None,
    **others: Any,
) -> CompareOptions:
    mappings = [mapping] if isinstance(mapping, str | PathLike) else mapping or ()
    files = (None if path is None else _read_file(path) for path in (rules, layout))
    return CompareOptions.parse(map(_read_file, mappings), *files, **others)


def _report_calls(
    runs: Runs,
    outputs: dict[str, Path],
    rows: KeptRows | None,
    progress: local.Progress | None,
    scheduler: str | None,
) -> ComparisonResult:
    target, golden = runs.dumps[:2]
    if "export_mapping" in outputs:
        with replacing(outputs["export_mapping"]) as draft:
            draft.write_text(local.export_alignment(target, golden, runs.options), encoding="utf-8")
    with ExitStack() as stack:
        writers: list[TableWriter] = [rows] if rows else []
        for format in sorted(outputs.keys() & {"csv", "xlsx"}):
            writers.append(stack.enter_context(open_writer(format, outputs[format])))
        observers: list[local.Observer] = []
        if writers:
            observers.append(local.Tables.of_comparison(target, golden, writers))
        if "html" in outputs:
            from probeboard.web.report import HtmlReport

            page = stack.enter_context(replacing(outputs["html"]))
            observers.append(report := HtmlReport(target.label, golden.label))
        result = cast(
            ComparisonResult, local.run(COMPARISON, runs, observers, progress, scheduler=scheduler)
        )
        if "html" in outputs:
            page.write_text(report.text(result), encoding="utf-8")
        return result


def _report_curves(
    runs: Runs,
    outputs: dict[str, Path],
    rows: KeptRows | None,
    progress: local.Progress | None,
    scheduler: str | None,
) -> ComparisonResult:
    from probeboard.reports.directions import Similarities

    similarities = Similarities()
    result = local.run(COMPARISON, runs, [similarities], progress, scheduler=scheduler)
    if "csv" in outputs:
        similarities.write(outputs["csv"])
    if rows:
        for table in similarities.tables():
            rows.write(table)
    return cast(ComparisonResult, result)


def _read_file(path: StrPath) -> OptionFile:
    place = Place(Path(path), str(Path(path)))
    return OptionFile(place.label, read_text(place))
