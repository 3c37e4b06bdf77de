"""Makes one loss of those that a step's micro batches and ranks computed."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from probeboard.analysis.align.outcomes import final_values
from probeboard.analysis.flow import Flow
from probeboard.analysis.tokens.sequences import TokenRun
from probeboard.core.operators import is_loss
from probeboard.trace import MAX, CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Ints
from probeboard.trace.tokens import Batch


@dataclass(frozen=True)
class Losses:
    totals: list[float]  # what the step's loss may be, where the code that adds it up is unseen
    is_differentiated: bool  # the one total is what backward started from
    dtype: str
    trace: Trace
    call: int  # where it is computed

    @classmethod
    def of(cls, run: TokenRun) -> "Losses | None":
        found = [(part, slot) for part, trace in enumerate(run.traces) for slot in _losses(trace)]
        finals = [
            float(trace.slots.statistics[slot, MAX])
            for trace in run.traces
            for slot in (final_values(trace, Flow(trace)) if run.has_backward else ())
            if trace.slots.size[slot] == 1
        ]
        if not found:
            return None
        trace, first = run.traces[found[0][0]], found[0][1]
        slots, calls = trace.slots, trace.calls
        of_loss = np.flatnonzero(_are_loss_operators(trace))
        call = int(of_loss[0] if len(of_loss) else slots.call[first])
        if finals:
            return cls([sum(finals)], True, slots.dtype[first], trace, call)
        losses = [float(run.traces[part].slots.statistics[slot, MAX]) for part, slot in found]
        if run.has_backward and (calls.kind == CallKind.OPERATOR).any():
            return cls([sum(losses)], True, slots.dtype[first], trace, call)
        passes = (
            run.first_batch[p] + run.tokens[p].pass_of_call[run.traces[p].slots.call[s]]
            for p, s in found
        )
        weights = np.array([_counts(run.batches[number]) for number in passes], float)
        means = losses @ weights / weights.sum(axis=0)
        return cls(
            [sum(losses), *means[np.isfinite(means)]], False, slots.dtype[first], trace, call
        )


def closest_losses(
    target: Losses, golden: Losses, factors: tuple[float, float]
) -> tuple[float, float]:
    """`factors` are those by which each run multiplies its summed gradients."""
    totals = [
        [total * factor for total in one.totals] if one.is_differentiated else one.totals
        for one, factor in zip((target, golden), factors, strict=True)
    ]
    pairs = [*product(totals[0], totals[1])]
    return pairs[int(np.nan_to_num(np.abs(np.divide(*np.array(pairs).T) - 1), nan=0).argmin())]


def _losses(trace: Trace) -> Ints:
    """One for each pass: the model's first scalar result, or else one made outside it."""
    slots, calls = trace.slots, trace.calls
    assert trace.tokens
    is_scalar = (slots.role == Role.OUTPUT) & (slots.kind == ValueKind.TENSOR) & (slots.size == 1)
    is_scalar &= (slots.roundoff > 0) & (trace.tokens.array_of_slot == ABSENT) & slots.known[:, MAX]
    is_outermost = (calls.parent == ABSENT) & (calls.phase == Phase.FORWARD)
    is_differentiated = np.isin(np.arange(len(calls)), calls.twin)
    for makers in (calls.kind == CallKind.MODULE, _are_loss_operators(trace), is_differentiated):
        chosen = np.flatnonzero(is_scalar & (is_outermost & makers)[slots.call])
        if len(chosen):
            passes = trace.tokens.pass_of_call[slots.call[chosen]]
            return chosen[np.unique(passes, return_index=True)[1]]
    return np.zeros(0, np.int64)


def _are_loss_operators(trace: Trace) -> Bools:
    calls = trace.calls
    is_operator = (calls.kind == CallKind.OPERATOR) & (calls.phase == Phase.FORWARD)
    found: Bools = Flow(trace).by_operator(is_loss, bool) & is_operator
    return found


def _counts(batch: Batch) -> tuple[int, ...]:
    """What a batch's loss may be the mean over."""
    rows, tokens = batch.shape[0], int(batch.is_real.sum())
    labelled = batch.is_real if batch.labels is None else batch.labels >= 0
    return 1, rows, tokens, tokens - rows, int(labelled.sum()), int(labelled[:, 1:].sum())
