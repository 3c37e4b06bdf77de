"""The `Result` column as msprobe 26 would fill it, for those who know that one."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.measure import statistic_differences
from probeboard.core.operators import ALLOCATORS, bare_name
from probeboard.trace import NORM, CallKind, Content, Role, ValueKind
from probeboard.trace.arrays import Bools, Floats, Objects, objects

_NEVER_JUDGED = ALLOCATORS | {"numpy", "to", "__setitem__"}
_INPUTS_NOT_JUDGED = frozenset(
    {"_reduce_scatter_base", "_all_gather_base", "all_to_all_single", "batch_isend_irecv"}
)


class _Rule(NamedTuple):
    level: str
    message: str
    rows: Bools


def msprobe_results(comparison: TraceComparison, content: Content) -> tuple[Objects, Objects]:
    """`Result` and `Err_message` by row. Where msprobe passes what it never saw, we do not."""
    alignment = comparison.alignment
    rules = list(_Rules(comparison).for_content(content))
    broken = sum((rule.rows & alignment.paired) << bit for bit, rule in enumerate(rules))
    combinations, combination = np.unique(broken, return_inverse=True)
    hits = [[rule for bit, rule in enumerate(rules) if bits >> bit & 1] for bits in combinations]
    results = objects(min((rule.level for rule in hit), default="pass") for hit in hits)
    messages = objects(
        "[" + ", ".join(f'"{rule.level}: {rule.message}"' for rule in hit) + "]" for hit in hits
    )
    results = results[combination]
    results[~alignment.paired] = "unmatched"
    results[list(comparison.measures.unreadable)] = "unreadable"
    return results, messages[combination]


def checksum_columns(alignment: Alignment) -> list[Objects]:
    """By side and row; empty where there is none. A plain value has that of its text."""

    def digits(checksum: str | None, value: object) -> str:
        if value is not None:
            return f"{zlib.crc32(str(value).encode()):08x}"
        return (checksum or "").partition(":")[2]

    checksums, values = (alignment.slot_columns(name, None) for name in ("checksum", "value"))
    return [objects(map(digits, *side)) for side in zip(checksums, values, strict=True)]


class _Rules:
    def __init__(self, comparison: TraceComparison) -> None:
        self._comparison = comparison
        self._alignment = alignment = comparison.alignment
        operators = alignment.call_column("operator").tolist()
        names = {operator: bare_name(operator) for operator in set(operators)}

        def is_among(group: frozenset[str]) -> Bools:
            chosen = {operator for operator, name in names.items() if name in group}
            return np.fromiter(map(chosen.__contains__, operators), bool)[alignment.node]

        skipped, half_skipped = is_among(_NEVER_JUDGED), is_among(_INPUTS_NOT_JUDGED)
        has_outputs = np.isin(alignment.call_column("kind"), (CallKind.MODULE, CallKind.OPERATOR))
        self._outputs = (alignment.slot_column("role") == Role.OUTPUT) & has_outputs[alignment.node]
        self._judged = ~skipped & (self._outputs | ~half_skipped)
        self._judged_whole = ~skipped & ~half_skipped
        self._first_output = self._outputs & alignment.is_first_output & self._judged_whole

    def for_content(self, content: Content) -> Iterator[_Rule]:
        if content is Content.CHECKSUMS:
            yield from self._checksums()
            return
        yield from self._descriptions()
        yield from self._tensors() if content is Content.TENSORS else self._statistics()

    def _checksums(self) -> Iterator[_Rule]:
        ours, theirs = checksum_columns(self._alignment)
        differ, both = self._judged & (ours != theirs), ours.astype(bool) & theirs.astype(bool)
        yield _Rule("error", "checksums differ", differ & both)
        yield _Rule("warning", "one side has no checksum", differ & ~both)

    def _descriptions(self) -> Iterator[_Rule]:
        alignment, measures = self._alignment, self._comparison.measures
        ours, theirs = alignment.slot_columns("nonfinite", False)
        yield _Rule(
            "error", "only the target has a non-finite extreme", self._judged & ours & ~theirs
        )

        ours, theirs = alignment.form_columns(lambda form: form.requires_grad, None)
        yield _Rule("error", "requires_grad differs", self._judged & (ours != theirs))

        is_scalar = np.logical_and(
            *alignment.form_columns(lambda form: form.spelling.startswith("<class"), False)
        ).astype(bool)
        ours, theirs = alignment.slot_columns("value", None)
        is_number = alignment.slot_column("kind") == ValueKind.NUMBER
        changed = is_scalar & np.where(is_number, measures.differs, ours != theirs)
        yield _Rule(
            "error", "a scalar argument differs", self._judged_whole & ~self._outputs & changed
        )

        ours, theirs = alignment.form_columns(lambda form: form.spelling, None)
        is_fused = np.array(
            ["qkv" in n or "gate_up" in n for n in alignment.call_column("name")], bool
        )
        yield _Rule(
            "error", "dtypes differ", self._judged & (ours != theirs) & ~is_fused[alignment.node]
        )

        ours, theirs = alignment.slot_columns("shape", None)
        yield _Rule("error", "shapes differ", self._judged & (ours != theirs))

    def _statistics(self) -> Iterator[_Rule]:
        ours, theirs = self._alignment.slot_columns("statistics", np.nan)
        error = statistic_differences(ours[:, NORM], theirs[:, NORM])[1]
        # An infinite ratio is not written as a percentage, and only those count towards the worst.
        finite = np.where(np.isfinite(error), error, 0.0)
        worst_in = self._by_call(np.fmax, 0.0, finite, ~self._outputs)
        worst_out = self._by_call(np.fmax, 0.0, finite, self._outputs)
        jumps = self._judged_whole & self._outputs & (worst_in < 0.1) & (error > 0.5)
        yield _Rule("error", "the norm is over 50% off, from inputs within 10%", jumps)
        grows = np.where(worst_in == 0, worst_out > 0.1, worst_out / 10 > worst_in)
        yield _Rule("warning", "the norm's error grows tenfold", self._first_output & grows)

    def _tensors(self) -> Iterator[_Rule]:
        cosine, near = np.full((2, len(self._alignment)), np.nan)
        size = self._alignment.slot_column("size")
        for row, metrics in self._comparison.measures.metrics.items():
            if size[row] > 1:
                cosine[row], near[row] = metrics.cosine, metrics.within_thousandth
        near_in, near_out, cosine_in, cosine_out = (
            self._by_call(np.fmin, 1.0, figure, rows)
            for figure in (near, cosine)
            for rows in (~self._outputs, self._outputs)
        )
        scatters = self._first_output & (near_in > 0.9) & (near_out < 0.1)
        yield _Rule("error", "the share within 0.1% falls from over 0.9 to under 0.1", scatters)
        turns = self._first_output & (cosine_in > 0.9) & (cosine_in - cosine_out > 0.1)
        yield _Rule("warning", "the cosine falls by over 0.1", turns)

    def _by_call(self, reduce: np.ufunc, start: float, values: Floats, rows: Bools) -> Floats:
        node = self._alignment.node
        reduced = np.full(len(self._alignment.target_call), start)
        reduce.at(reduced, node[rows], values[rows])
        return reduced[node]
