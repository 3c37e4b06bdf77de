"""Where each row's value came from, and how much of its call's result it accounts for."""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from probeboard.analysis.diagnose.rows import Rows, Run
from probeboard.core.operators import Family
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, take

_RELATED = 0.5  # a cosine that the sketches of unrelated values do not reach
_STRIDE = 4  # an order statistic changes slowly, so one answer serves this many rows


class Dataflow:
    """Every column is by row."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows

    @cached_property
    def origin(self) -> Ints:
        """An earlier row that holds this very pair of values, or ABSENT."""
        rows = self._rows
        origin = self._first_equal_rows()
        if all(run.trace.slots.has_edges for run in rows.runs):
            target, golden = rows.target.producer, rows.golden.producer
            origin = np.where((target == golden) & (target != ABSENT), target, origin)
        tensors = rows.comparable & rows.is_tensor
        given = tensors & (rows.kind == CallKind.UPDATE) & ~rows.is_output & (origin == ABSENT)
        if given.any():
            given &= ~rows.is_parameter & ~rows.is_optimizer_state
            origin[given] = self._gradients_behind(given, tensors)
        return np.where(origin == ABSENT, self.clipped_gradient, origin)

    def _first_equal_rows(self) -> Ints:
        """By the fingerprints of both sides: those of one narrow side would often collide."""
        target, golden = (take(run.flow.fingerprint, run.slot, ABSENT) for run in self._rows.runs)
        rows = np.flatnonzero(self._rows.comparable & (target != ABSENT) & (golden != ABSENT))
        pair = target[rows] << 32 | golden[rows]
        _, first, number = np.unique(pair, return_index=True, return_inverse=True)
        equal = np.full(len(self._rows), ABSENT)
        equal[rows] = np.where(rows[first[number]] < rows, rows[first[number]], ABSENT)
        return equal

    def _gradients_behind(self, given: Bools, tensors: Bools) -> list[int]:
        """An optimizer is given what backward left, though clipped, unscaled or averaged."""
        left = tensors & (self._rows.kind == CallKind.GRADIENTS)
        latest: dict[object, int] = {}
        behind = []
        for row in np.flatnonzero(given | left).tolist():
            name = self._rows.target.weight_name(row)
            if left[row]:
                latest[name] = row
            else:
                behind.append(latest.get(name, ABSENT))
        return behind

    @cached_property
    def clipped_gradient(self) -> Ints:
        """For what clipping is handed, the gradient that it is in either run; else ABSENT.

        In the other run something came between, such as a gradient that was never cleared.
        """
        rows = self._rows
        tensors = rows.comparable & rows.is_float & (rows.breadth > 2) & ~rows.is_parameter
        taken = tensors & (rows.phase == Phase.OPTIMIZER) & (rows.kind == CallKind.OPERATOR)
        # Weights may come in another order. Then the two values have nothing in common.
        taken &= ~rows.is_output & (rows.measures.cosine > _RELATED)
        if not taken.any():
            return np.full(len(taken), ABSENT)
        left = tensors & (rows.kind == CallKind.GRADIENTS)
        target, golden = (same_value_in(run, taken, left) for run in rows.runs)
        return np.where(golden == ABSENT, target, golden)

    @cached_property
    def is_rewired(self) -> Bools:
        """Whether the two runs take the value from different calls."""
        rewired: Bools = self._rows.target.producer != self._rows.golden.producer
        return rewired

    @cached_property
    def node_rewritten(self) -> Bools:
        """Modules that hold a call which only one run has."""
        rewritten = self._rows.parents_of(~self._rows.node_paired)
        return rewritten | take(rewritten, self._rows.node_forward, False)

    @cached_property
    def share(self) -> Floats:
        """For an input, about how much of its relative error the call's result keeps."""
        rows = self._rows
        family, inputs = rows.family, rows.is_tensor & ~rows.is_output
        result = rows.most_by_node(rows.magnitude, rows.is_tensor & rows.is_output)[rows.node]
        result_norm = rows.most_by_node(rows.norm, rows.is_tensor & rows.is_output)[rows.node]
        # Attention is flat, and heeds neither query nor key, while their product is small.
        place = np.arange(len(rows)) - np.searchsorted(rows.node, rows.node)
        scores = inputs & (family == Family.ATTENTION) & (place < 2) & ~rows.node_holds[rows.node]
        logits = np.exp(np.bincount(rows.node[scores], np.log(rows.magnitude[scores]), rows.nodes))
        share = np.select(
            [
                rows.is_backward & (family != Family.SUM),
                (family == Family.SUM) | (family == Family.SMOOTH) | rows.is_bias,
                family == Family.MOVE,
                family == Family.EXPONENTIAL,
                scores,
            ],
            [
                1,
                rows.magnitude / result,
                rows.norm / result_norm,
                rows.magnitude,
                logits[rows.node],
            ],
            1.0,
        )
        return np.where(inputs & (share > 0) & (share < 1), share, 1.0)


def same_value_in(run: Run, rows: Bools, among: Bools) -> Ints:
    """For each of `rows`, one of `among` whose value in this run is the same; else ABSENT."""
    fingerprint = take(run.flow.fingerprint, run.slot, ABSENT)
    holder = np.full(len(run.flow.fingerprint) + 1, ABSENT)
    holder[fingerprint[among]] = np.flatnonzero(among)
    return np.where(rows & (fingerprint != ABSENT), holder[fingerprint], ABSENT)


def recent_largest(values: Floats, rows: Bools, window: int) -> Floats:
    """For every row, the largest value among the last `window` chosen rows before it.

    Where nothing says what a value was made from, order stands in for the data flow.
    """
    largest, covered = np.append(0.0, values[rows]), 1
    while covered < window:
        largest[covered:] = np.maximum(largest[covered:], largest[:-covered])
        covered *= 2
    by_row: Floats = largest[np.cumsum(rows) - rows]
    return by_row


def recent_ranked(values: Floats, rows: Bools, window: int, rank: int) -> Floats:
    """Like `recent_largest`, but the `rank`th largest, so that a few loud rows do not count."""
    padded = np.append(np.zeros(window), values[rows]).astype(np.float32)
    windows = sliding_window_view(padded, window)[::_STRIDE]
    ranked: Floats = np.sort(windows, axis=1)[:, -rank].astype(np.float64)
    by_row: Floats = ranked[(np.cumsum(rows) - rows) // _STRIDE]
    return by_row
