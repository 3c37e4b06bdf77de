"""One step and rank of a comparison as a table, under msprobe's column names and ours."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np

from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.diagnose import Status
from probeboard.analysis.measure import Evidence, TensorMetrics, statistic_differences
from probeboard.reports.msprobe_rule import checksum_columns, msprobe_results
from probeboard.trace import Content, Dump, SlotForm, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, Objects, objects, take

NOT_APPLICABLE = "N/A"
STATUS_HEADING = "Status"

_SIDES = ("NPU", "Bench")
_STATISTICS = ("max", "min", "mean", "l2norm")
_DIFFERENCES = ("Max diff", "Min diff", "Mean diff", "L2norm diff")
_RATIOS = ("MaxRelativeErr", "MinRelativeErr", "MeanRelativeErr", "NormRelativeErr")
_TENSOR_METRICS = {
    "Cosine": "cosine",
    "EucDist": "distance",
    "MaxAbsErr": "max_absolute",
    "MaxRelativeErr": "max_relative",
    "One Thousandth Err Ratio": "within_thousandth",
    "Five Thousandths Err Ratio": "within_five_thousandths",
}
_COUNTS = {
    "NPU NaN count": "target_nan",
    "NPU Inf count": "target_inf",
    "Bench NaN count": "golden_nan",
    "Bench Inf count": "golden_inf",
}


@dataclass(frozen=True)
class Numbers:
    """A column of numbers, with text in the rows that have none."""

    values: Floats | Ints
    shown: Bools
    otherwise: Objects | str = NOT_APPLICABLE
    percent: bool = False

    def __getitem__(self, rows: slice) -> "Numbers":
        otherwise = self.otherwise if isinstance(self.otherwise, str) else self.otherwise[rows]
        return Numbers(self.values[rows], self.shown[rows], otherwise, self.percent)


Column: TypeAlias = Numbers | Objects  # the latter holds strings
Table: TypeAlias = dict[str, Column]


class TableWriter(Protocol):
    def write(self, table: Table) -> None:
        """Append rows. Every table has the same columns."""


def shared_content(target: Dump, golden: Dump) -> Content:
    """The richest thing that both dumps record. It chooses the table's columns."""
    shared = target.content & golden.content
    return next(
        (c for c in (Content.TENSORS, Content.CHECKSUMS, Content.SKETCHES) if c in shared),
        Content.STATISTICS,
    )


def row_count(table: Table) -> int:
    return len(next(column for column in table.values() if not isinstance(column, Numbers)))


def build_table(comparison: TraceComparison, content: Content) -> Table:
    return dict(_Columns(comparison).for_content(content))


class _Columns:
    def __init__(self, comparison: TraceComparison) -> None:
        self._comparison = comparison
        self._alignment = alignment = comparison.alignment
        self._sides = (
            (alignment.target, alignment.target_slot),
            (alignment.golden, alignment.golden_slot),
        )

    def for_content(self, content: Content) -> Iterator[tuple[str, Column]]:
        everywhere = np.ones(len(self._alignment), bool)
        yield "Step", Numbers(everywhere * self._alignment.target.step, everywhere)
        yield "Rank", Numbers(everywhere * self._alignment.target.rank, everywhere)
        yield from self._descriptions()
        if content is Content.CHECKSUMS:
            yield from self._checksums()
        else:
            yield from self._metrics() if content is Content.TENSORS else self._differences()
            yield from self._statistics()
        ours, theirs = self._alignment.form_columns(lambda form: form.requires_grad, None)
        yield "Requires_grad Consistent", objects(("False", "True"))[(ours == theirs).astype(int)]
        results, messages = msprobe_results(self._comparison, content)
        yield "Result", results
        yield "Err_message", messages
        yield from self._judgement()
        if content is not Content.STATISTICS:
            yield from self._estimates()
        if content is Content.TENSORS:
            yield from self._element_counts()
        rule = self._comparison.diagnosis.rule
        yield "Rule", np.where(rule.astype(bool), rule, NOT_APPLICABLE)
        yield "NPU_Stack_Info", self._stacks()

    def _descriptions(self) -> Iterator[tuple[str, Column]]:
        yield from zip((f"{side} Name" for side in _SIDES), self._names(), strict=True)
        for heading, describe in (
            ("Dtype", _dtype),
            ("Tensor Shape", _shape),
            ("Requires_grad", _grad),
        ):
            columns = self._alignment.form_columns(describe, NOT_APPLICABLE)
            yield from zip((f"{side} {heading}" for side in _SIDES), columns, strict=True)

    def _names(self) -> tuple[Objects, Objects]:
        """The sides share a string where they agree, as names are most of a table's memory."""
        our_calls, their_calls = (
            take(objects(trace.calls.name)[trace.slots.call], slots, NOT_APPLICABLE)
            for trace, slots in self._sides
        )
        our_suffixes, their_suffixes = self._alignment.form_columns(lambda form: form.suffix, "")
        ours = our_calls + our_suffixes
        differ = (our_calls != their_calls) | (our_suffixes != their_suffixes)
        return ours, np.add(their_calls, their_suffixes, out=ours.copy(), where=differ)

    def _checksums(self) -> Iterator[tuple[str, Column]]:
        sides = checksum_columns(self._alignment)
        for heading, column in zip(("NPU MD5", "BENCH MD5"), sides, strict=True):
            yield heading, objects(digits or NOT_APPLICABLE for digits in column)

    def _differences(self) -> Iterator[tuple[str, Column]]:
        alignment, measures = self._alignment, self._comparison.measures
        differences, ratios = statistic_differences(*alignment.slot_columns("statistics", np.nan))
        ours, theirs = alignment.slot_columns("known", False)
        # What neither side records reads as no difference, unless it is a setting that changed.
        neither = ~ours & ~theirs & (alignment.paired & ~(measures.differs & ~ours[:, 0]))[:, None]
        shown = ours & theirs | neither
        for index, heading in enumerate(_DIFFERENCES):
            yield heading, Numbers(differences[:, index], shown[:, index])
        for index, heading in enumerate(_RATIOS):
            yield heading, Numbers(ratios[:, index], shown[:, index], percent=True)

    def _metrics(self) -> Iterator[tuple[str, Column]]:
        measures = self._comparison.measures
        why_not = objects((NOT_APPLICABLE, "unsupported"))[self._alignment.paired.astype(int)]
        why_not[measures.other_shape] = "shape unmatched"
        why_not[list(measures.unreadable)] = "unreadable"
        measured = measures.evidence == Evidence.TENSOR
        misplaced = measured & np.isnan(self._metric("distance"))
        why_not[misplaced] = NOT_APPLICABLE
        is_scalar = self._alignment.slot_column("shape").astype(bool) == 0
        single = self._alignment.slot_column("size") == 1
        lacking = {"cosine": single, "max_absolute": False, "max_relative": False}
        for heading, name in _TENSOR_METRICS.items():
            values = self._metric(name)
            if name == "cosine":
                values = np.where(values > 0.9999, values.round(6), values)
            shown = measured & ~misplaced & ~np.asarray(lacking.get(name, is_scalar))
            yield heading, Numbers(values, shown, why_not)

    def _metric(self, name: str) -> Floats:
        metrics, field = self._comparison.measures.metrics, TensorMetrics._fields.index(name)
        values = np.full(len(self._alignment), np.nan)
        values[list(metrics)] = [figures[field] for figures in metrics.values()]
        return values

    def _statistics(self) -> Iterator[tuple[str, Column]]:
        for side, (trace, slots) in zip(_SIDES, self._sides, strict=True):
            known = take(trace.slots.known, slots, False)
            statistics = take(trace.slots.statistics, slots, np.nan)
            text = np.full(len(trace.slots), "None", object)
            described = np.isin(trace.slots.kind, (ValueKind.SETTING, ValueKind.CONTEXT))
            text[described] = [str(value) for value in trace.slots.value[described]]
            text = take(text, slots, NOT_APPLICABLE)
            for index, name in enumerate(_STATISTICS):
                yield f"{side} {name}", Numbers(statistics[:, index], known[:, index], text)

    def _judgement(self) -> Iterator[tuple[str, Column]]:
        measures, diagnosis = self._comparison.measures, self._comparison.diagnosis
        compared = measures.evidence != Evidence.NONE
        yield STATUS_HEADING, objects(status.name.lower() for status in Status)[diagnosis.status]
        yield "Error", Numbers(measures.error, compared)
        yield "Tolerance", Numbers(diagnosis.bound, compared & ~np.isnan(diagnosis.bound))
        yield "Evidence", objects(evidence.name.lower() for evidence in Evidence)[measures.evidence]
        modules = objects(module or "" for module in self._alignment.call_column("module"))
        yield "Module", modules[self._alignment.node]

    def _estimates(self) -> Iterator[tuple[str, Column]]:
        measures = self._comparison.measures
        sketched = measures.evidence == Evidence.SKETCH
        yield "Estimated RelativeL2Err", Numbers(measures.error, sketched)
        yield "Estimated Cosine", Numbers(measures.cosine, sketched & ~np.isnan(measures.cosine))

    def _element_counts(self) -> Iterator[tuple[str, Column]]:
        measured = self._comparison.measures.evidence == Evidence.TENSOR
        yield "RelativeL2Err", Numbers(self._metric("relative_l2"), measured)
        for heading, name in _COUNTS.items():
            yield heading, Numbers(np.nan_to_num(self._metric(name)).astype(np.int64), measured)
        files = zip(*self._alignment.slot_columns("location", None), strict=True)
        yield "Data_name", objects(str(list(pair)) if any(pair) else "" for pair in files)

    def _stacks(self) -> Objects:
        """On the first row of each call. A backward call's would only repeat its forward call's."""
        alignment = self._alignment
        stack = take(alignment.target.calls.stack, alignment.target_call, ABSENT)[alignment.node]
        is_first = np.diff(alignment.node, prepend=ABSENT) != 0
        is_first &= alignment.call_column("twin")[alignment.node] == ABSENT
        return take(_stack_texts(alignment.target), np.where(is_first, stack, ABSENT), "")


def _stack_texts(trace: Trace) -> Objects:
    return objects(
        str([f"File {at.file}, line {at.line}, in {at.function}, \n {at.code}" for at in stack])
        for stack in trace.stacks
    )


def _dtype(form: SlotForm) -> str:
    return form.spelling


def _shape(form: SlotForm) -> str:
    return NOT_APPLICABLE if form.kind is ValueKind.NONE else str(list(form.shape))


def _grad(form: SlotForm) -> str:
    return NOT_APPLICABLE if form.requires_grad is None else str(form.requires_grad)
