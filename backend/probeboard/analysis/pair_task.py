"""Compares one step of two runs: rank against rank, or all ranks against all."""

from dataclasses import dataclass, replace

import numpy as np

from probeboard.analysis.compare import TraceComparison, compare_traces, judge
from probeboard.analysis.layout.pairing import WorldSnapshot
from probeboard.analysis.options import CompareOptions
from probeboard.analysis.reasons.conversions import Conversion
from probeboard.analysis.results import Statement
from probeboard.analysis.tokens.from_tensors import with_tokens
from probeboard.trace import Snapshot, Trace


@dataclass(frozen=True)
class PairTask:
    """Compares a pair from `pair_runs`."""

    target: Snapshot
    golden: Snapshot
    baseline: Snapshot | None
    options: CompareOptions

    def __call__(self) -> TraceComparison:
        target, golden, baseline = self.target, self.golden, self.baseline
        if isinstance(target, WorldSnapshot) and isinstance(golden, WorldSnapshot):
            return _compare_joined(target, golden, self.options, baseline)
        healthy = baseline.read() if baseline else None
        return _compare(target.read(), golden.read(), self.options, healthy)


def _compare(
    target: Trace, golden: Trace, options: CompareOptions, baseline: Trace | None
) -> TraceComparison:
    if target.tensors and golden.tensors and not (target.tokens and golden.tokens):
        target, golden = with_tokens(target, golden)
    if target.tokens and golden.tokens:
        from probeboard.analysis.by_token import compare_by_token

        if comparison := compare_by_token(target, golden, options, baseline):
            return comparison
    return compare_traces(target, golden, options, baseline)


@np.errstate(all="ignore")
def _compare_joined(
    target: WorldSnapshot, golden: WorldSnapshot, options: CompareOptions, baseline: Snapshot | None
) -> TraceComparison:
    # Most comparisons join nothing, and should not wait for these.
    from probeboard.analysis import by_token
    from probeboard.analysis.layout.description import describe_layout
    from probeboard.analysis.layout.execution import execute, remarks_on
    from probeboard.analysis.layout.plan import infer_baseline_plan, infer_plan
    from probeboard.analysis.layout.shards import Shards

    is_conversion = by_token.is_conversion(target.read(), golden.read())
    if is_conversion and (
        whole := by_token.compare_converted_ranks(target, golden, options, baseline)
    ):
        return whole
    plan = infer_plan(target, golden, options.layout, options.mappings)
    alignment, healthy = execute(plan), None
    if isinstance(baseline, WorldSnapshot):
        healthy = execute(infer_baseline_plan(baseline, plan, options.layout, options.mappings))
    comparison = judge(alignment, options, healthy, Shards(plan, alignment.target))
    remarks = remarks_on(plan) | comparison.diagnosis.remarks
    diagnosis = replace(comparison.diagnosis, remarks=remarks)
    if is_conversion:  # its fused weights were paired by guesswork
        doubts = [Statement.of(Conversion.LAYOUT_UNSUPPORTED)]
        diagnosis = replace(diagnosis, findings=[], doubts=doubts)
    by_rank = replace(comparison, diagnosis=diagnosis, layout=describe_layout(plan))
    if is_conversion or options.layout_file is not None:
        return by_rank
    return by_token.compare_replicas_by_token(target, golden, options, baseline, by_rank)
