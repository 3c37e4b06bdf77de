"""Layers against tokens: where the error begins, and when."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from probeboard.analysis.compare import TraceComparison
from probeboard.analysis.results import JsonNumber, json_number
from probeboard.analysis.views.heatmaps import MAX_ROWS
from probeboard.trace import CallKind, Role
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints, Objects, objects, take

MAX_COLUMNS = 256


@dataclass(frozen=True)
class TokenColumn:
    """One token, or the first of `count` neighbours."""

    sequence: int
    position: int
    count: int
    is_decoded: bool
    log_prob_gap: JsonNumber | None  # of the token that follows; of several, the largest


@dataclass(frozen=True)
class TokenMap:
    rows: list[str]  # modules, in the order in which their results were made
    columns: list[TokenColumn]
    values: list[list[JsonNumber | None]]  # the worst relative error, by row and then column
    nodes: list[list[int | None]]  # the call that has it


@dataclass(frozen=True)
class TokenCells:
    """`TokenMap` as it is stored."""

    module: Objects
    error: Array  # NaN where nothing was compared
    node: Ints
    sequence: Ints
    position: Ints
    count: Ints
    is_decoded: Bools
    gap: Array

    @classmethod
    def of(
        cls, comparison: TraceComparison, most_columns: int = MAX_COLUMNS
    ) -> "TokenCells | None":
        if comparison.tokens is None or not (lines := _module_results(comparison)):
            return None
        pairing, plan = comparison.tokens.pairing, comparison.tokens.pairing.plan
        errors = pairing.token_errors()
        tokens = np.stack([plan.sequence, plan.position], axis=1)
        distinct, first, number = np.unique(tokens, axis=0, return_index=True, return_inverse=True)
        width = -(-len(distinct) // most_columns)
        column = number.reshape(-1) // width
        worst = [
            _worst_of_columns(pairing.lines[stream].error, column) for stream in lines.values()
        ]
        rows = [
            pairing.lines[stream].rows[errors.of_pass[at]]
            for stream, at in zip(lines.values(), worst, strict=True)
        ]
        gaps = comparison.tokens.choices.gaps
        return cls(
            objects(lines),
            np.array(
                [
                    pairing.lines[stream].error[at]
                    for stream, at in zip(lines.values(), worst, strict=True)
                ]
            ),
            np.array([take(pairing.alignment.node, own, ABSENT) for own in rows], np.int32),
            distinct[::width, 0],
            distinct[::width, 1],
            np.bincount(np.arange(len(distinct)) // width),
            plan.is_decoded[first[::width]],
            gaps[_worst_of_columns(np.abs(gaps), column)],
        )

    def drawn(self) -> TokenMap:
        places = (
            one.tolist() for one in (self.sequence, self.position, self.count, self.is_decoded)
        )
        return TokenMap(
            self.module.tolist(),
            [*map(TokenColumn, *places, map(_figure, self.gap.tolist()))],
            [[*map(_figure, line)] for line in self.error.tolist()],
            [[None if node == ABSENT else node for node in line] for line in self.node.tolist()],
        )


def _module_results(comparison: TraceComparison) -> dict[str, int]:
    """The stream of each module's first result, down to the depth that fits. Suspects always do."""
    assert comparison.tokens
    pairing, alignment = comparison.tokens.pairing, comparison.alignment
    module, kind = (alignment.call_column(name) for name in ("module", "kind"))
    streams: dict[str, int] = {}
    for stream in pairing.lines:
        node = alignment.node[row := pairing.first_row[stream]]
        is_result = alignment.target.slots.role[alignment.target_slot[row]] == Role.OUTPUT
        if is_result and kind[node] == CallKind.MODULE:
            streams.setdefault(module[node] or alignment.call_column("operator")[node], stream)
    depths = Counter(path.count(".") for path in streams)
    fitting = (
        depth for depth in depths if sum(depths[one] for one in range(depth + 1)) <= MAX_ROWS
    )
    deepest = max(fitting, default=min(depths, default=0))
    suspects = {one.suspect.module for one in comparison.diagnosis.findings}
    return {
        path: one for path, one in streams.items() if path.count(".") <= deepest or path in suspects
    }


def _worst_of_columns(values: Array, column: Ints) -> Ints:
    """The index of the largest value in each."""
    order = np.lexsort((np.nan_to_num(values, nan=-1), column))
    worst: Ints = order[np.cumsum(np.bincount(column)) - 1]
    return worst


def _figure(value: float) -> JsonNumber | None:
    return None if np.isnan(value) else json_number(float(f"{value:.4g}"))
