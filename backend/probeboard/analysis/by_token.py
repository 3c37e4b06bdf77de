"""Chooses how to compare two runs that recorded their tokens, and does it.

Runs that were given the same batches are compared call by call, operators included, and the tokens
are a further test. All others, and conversions to another stack, are first joined by token, if
they have any in common.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probeboard.analysis.align import Alignment, align
from probeboard.analysis.align.fusions import most_side_by_side
from probeboard.analysis.compare import TraceComparison, align_baseline, judge
from probeboard.analysis.diagnose.rows import weight_names
from probeboard.analysis.layout.pairing import WorldSnapshot
from probeboard.analysis.options import CompareOptions
from probeboard.analysis.reasons.conversions import Conversion
from probeboard.analysis.reasons.tokens import TokenNote
from probeboard.analysis.results import Cause, Confidence, Statement
from probeboard.analysis.tokens.conclusion import conclude_tokens
from probeboard.analysis.tokens.conversions import blame_converter
from probeboard.analysis.tokens.execution import execute
from probeboard.analysis.tokens.pairing import StreamPairing
from probeboard.analysis.tokens.plan import (
    TokenPlan,
    have_same_batches,
    have_same_shapes,
    is_inference,
    plan_in_place,
    plan_tokens,
)
from probeboard.analysis.tokens.sequences import TokenRun
from probeboard.analysis.tokens.streams import Streams
from probeboard.analysis.tokens.tensor_parallel import whole_models
from probeboard.core.tokens import Layout
from probeboard.trace import Pattern, Phase, Role, Snapshot, Trace
from probeboard.trace.arrays import ABSENT
from probeboard.trace.garbage import collection_paused


@np.errstate(all="ignore")
def compare_by_token(
    target: Trace, golden: Trace, options: CompareOptions, baseline: Trace | None
) -> TraceComparison | None:
    """None if the tokens cannot help, as when the runs were given other data of the same shape."""
    runs = TokenRun([target]), TokenRun([golden])
    baselines = [baseline] if baseline else []
    is_experiment = bool(target.experiments.substituted)  # it had the golden run's tokens
    if not have_same_batches(*runs):
        return None if is_experiment else _joined_if_shared(*runs, options, baselines)
    plan = plan_in_place(*runs)
    with collection_paused():
        alignment = align(target, golden, options.mappings)
        streams = Streams(plan.target), Streams(plan.golden)
    stream_of = streams[0].of_slot[0], streams[1].of_slot[0]
    pairing = StreamPairing(plan, streams, alignment, stream_of, is_joined=False)
    are_masked_alike = len(plan.target_cell) and np.array_equal(runs[0].is_real, runs[1].is_real)
    if are_masked_alike and (_are_shaped_otherwise(*runs) or pairing.differs_in_padding()):
        return _joined(plan, options, baselines)
    if is_experiment:
        return None
    # Across a conversion operators pair only loosely, so they narrow a finding but make none.
    by_module = _joined(plan, options, baselines) if are_masked_alike and alignment.merges else None
    if by_module and not _may_be_narrowed(by_module):
        return by_module
    with collection_paused():
        healthy = align_baseline(baseline, golden, options) if baseline else None
    comparison = _judged(pairing, options, healthy)
    if by_module:
        return comparison if _is_within(comparison, by_module) else by_module
    if plan.is_decoded.any() and _may_be_no_fault(comparison):
        return _joined(plan, options, baselines)
    return comparison


@np.errstate(all="ignore")
def compare_replicas_by_token(
    target: WorldSnapshot,
    golden: WorldSnapshot,
    options: CompareOptions,
    baseline: Snapshot | None,
    by_rank: TraceComparison,
) -> TraceComparison:
    """For data-parallel ranks, the better of this and the comparison that joined them as shards.

    That one sees operators and collectives, but only where the batches are cut from one whole.
    """
    firsts = target.read(), golden.read()
    if not _have_whole_weights(*firsts) or any(map(_exchanges_activations, firsts)):
        return by_rank
    members = [[one.read() for one in world.members] for world in (target, golden)]
    if not all(trace.tokens for traces in members for trace in traces):
        return by_rank
    runs = TokenRun(members[0]), TokenRun(members[1])
    if not all(map(_are_replicas, runs, (target, golden))):
        return by_rank
    lengths = {batch.shape[1] for run in runs for batch in run.batches}
    is_cut = len(lengths) == 1 and np.array_equal(runs[0].column("ids"), runs[1].column("ids"))
    is_cut &= bool(runs[0].is_real.all())
    if is_cut and by_rank.diagnosis.findings:
        return by_rank
    healthy = (
        [one.read() for one in baseline.members] if isinstance(baseline, WorldSnapshot) else []
    )
    by_token = _joined_if_shared(*runs, options, healthy)
    if by_token is None or (is_cut and not by_token.diagnosis.findings):
        return by_rank
    phases = [
        one.suspect.phase for each in (by_token, by_rank) for one in each.diagnosis.findings[:1]
    ]
    return by_rank if phases == ["optimizer"] * 2 else by_token


def is_conversion(target: Trace, golden: Trace) -> bool:
    """Whether just one run fuses its attention's projections. Shards cannot show how."""
    if not (target.tokens and golden.tokens):
        return False
    fewer, more = sorted(map(most_side_by_side, (target, golden)))
    return 0 < fewer < 3 <= more


@np.errstate(all="ignore")
def compare_converted_ranks(
    target: WorldSnapshot, golden: WorldSnapshot, options: CompareOptions, baseline: Snapshot | None
) -> TraceComparison | None:
    """None if the ranks make no whole models, or if those have no tokens in common."""
    worlds = [one for one in (target, golden, baseline) if isinstance(one, WorldSnapshot)]
    if any(len(world.members) < len(world.world) for world in worlds):
        return None
    models = [whole_models([one.read() for one in world.members]) or [] for world in worlds]
    if not all(models):
        return None
    plan = plan_tokens(TokenRun(models[0]), TokenRun(models[1]))
    if not len(plan.target_cell):
        return None
    is_sharded = any(form.sharding for own in models for form in own[0].slots.forms)
    comparison = _joined(plan, options, models[2] if models[2:] else [], forward_only=is_sharded)
    if is_sharded and all(side.run.has_backward for side, _ in plan.sides):
        doubts = [*comparison.diagnosis.doubts, Statement.of(Conversion.TRAINING_UNCHECKED)]
        return replace(comparison, diagnosis=replace(comparison.diagnosis, doubts=doubts))
    return comparison


def _have_whole_weights(target: Trace, golden: Trace) -> bool:
    """Whether each rank holds and updates all of the model."""

    def shapes(trace: Trace) -> Counter[tuple[int, ...]]:
        slots = trace.slots
        chosen = np.flatnonzero(
            slots.by_form(lambda form: bool(form.requires_grad), bool)
            & (slots.role == Role.PARAMETER)
        )
        names = zip(
            weight_names(trace, chosen), trace.calls.kind[slots.call[chosen]].tolist(), strict=True
        )
        return Counter(dict(zip(names, slots.shape[chosen], strict=True)).values())

    is_sharded = any(form.sharding for trace in (target, golden) for form in trace.slots.forms)
    return bool(
        target.tokens and golden.tokens and not is_sharded and shapes(target) == shapes(golden)
    )


def _exchanges_activations(trace: Trace) -> bool:
    """As where ranks hold pieces of one sequence. DDP only broadcasts its buffers."""
    calls = trace.calls
    return any(
        calls.phase[call] == Phase.FORWARD
        and calls.parent[call] != ABSENT
        and one.pattern is not Pattern.FROM_ROOT
        for call, batch in calls.communication.items()
        for one in batch
    )


def _are_replicas(run: TokenRun, world: WorldSnapshot) -> bool:
    """And all are there. Ranks that train on the same tokens share out some other work."""
    if not run.has_backward:
        return len(world.members) == len(world.world)
    firsts = {
        tokens.values[: tokens.offsets[1]].tobytes() for tokens in run.tokens if len(tokens.arrays)
    }
    return len(firsts) == len(world.world)


def _joined_if_shared(
    target: TokenRun, golden: TokenRun, options: CompareOptions, baseline: Sequence[Trace]
) -> TraceComparison | None:
    plan = plan_tokens(target, golden)
    is_other_data = have_same_shapes(target, golden) and plan.golden_only and not plan.partings
    return None if is_other_data or not len(plan.target_cell) else _joined(plan, options, baseline)


def _joined(
    plan: TokenPlan,
    options: CompareOptions,
    baseline: Sequence[Trace],
    *,
    forward_only: bool = False,
) -> TraceComparison:
    forward_only |= is_inference(plan.target) or is_inference(plan.golden)
    pairing, healthy = execute(plan, options.mappings, forward_only=forward_only), None
    if baseline and all(trace.tokens for trace in baseline):
        of_baseline = plan_tokens(TokenRun(baseline), plan.golden.run)
        if len(of_baseline.target_cell):
            healthy = execute(of_baseline, options.mappings, forward_only=forward_only).alignment
    layout = [
        Statement.of(
            TokenNote.JOINED_BY_TOKEN,
            tokens=len(set(zip(plan.sequence.tolist(), plan.position.tolist(), strict=True))),
            sequences=len(np.unique(plan.sequence)),
            target=len(plan.target.run.batches),
            golden=len(plan.golden.run.batches),
        )
    ]
    if forward_only and any(side.run.has_backward for side, _ in plan.sides):
        layout.append(Statement.of(TokenNote.FORWARD_ONLY))
    return replace(_judged(pairing, options, healthy), layout=layout)


def _judged(
    pairing: StreamPairing, options: CompareOptions, baseline: Alignment | None
) -> TraceComparison:
    comparison = judge(pairing.alignment, options, baseline, tokens=pairing.token_errors())
    diagnosis, tokens = conclude_tokens(pairing, comparison.measures, comparison.diagnosis)
    if pairing.is_joined:
        diagnosis = replace(diagnosis, findings=blame_converter(pairing, diagnosis.findings))
    return replace(comparison, diagnosis=diagnosis, tokens=tokens)


def _may_be_narrowed(comparison: TraceComparison) -> bool:
    codes = [finding.suspect.reason_code for finding in comparison.diagnosis.findings]
    return bool(codes) and codes[0] not in {sentence.code for sentence in Conversion}


def _is_within(by_operator: TraceComparison, by_module: TraceComparison) -> bool:
    """Whether the first suspect of the one lies in a module that the other suspects."""
    modules = tuple(f"{one.suspect.module}." for one in by_module.diagnosis.findings)
    first = by_operator.diagnosis.findings[:1]
    return any(f"{one.suspect.module}.".startswith(modules) for one in first)


def _may_be_no_fault(decoding: TraceComparison) -> bool:
    """One kind of KV cache has other shapes than another, and a lone token's error strays far.

    The joined runs show no cache, and pool the tokens.
    """
    first = next(iter(decoding.diagnosis.findings), None)
    if first is None or first.row == ABSENT:
        return False
    is_marginal = (
        first.suspect.kind is Cause.COMPUTATION and first.suspect.confidence is not Confidence.HIGH
    )
    return bool(is_marginal or decoding.measures.other_shape[first.row])


def _are_shaped_otherwise(target: TokenRun, golden: TokenRun) -> bool:
    """Though they were given the same batches."""
    is_reordered = any(test(target) != test(golden) for test in (_is_time_first, _is_flat))
    return is_reordered or _keep_other_logits(target, golden)


def _is_flat(run: TokenRun) -> bool:
    """As an engine's values are, from the ids on: they have no axis for the batch."""
    layouts = run.tokens[0].arrays[:, 1]
    return bool(len(layouts) and layouts[0] == Layout.FLAT and Layout.BATCH_FIRST not in layouts)


def _keep_other_logits(target: TokenRun, golden: TokenRun) -> bool:
    """As where one run computes only the last token's."""
    return any(
        len(target.array(number, own.log_probs)) != len(golden.array(number, other.log_probs))
        for number, (own, other) in enumerate(zip(target.batches, golden.batches, strict=True))
        if ABSENT not in (own.log_probs, other.log_probs)
    )


def _is_time_first(run: TokenRun) -> bool:
    """With one row, or one token in each, the order of the two axes changes nothing."""
    batch, layout = run.tokens[0].arrays[:, :2].T
    is_grid = np.array([min(one.shape) > 1 for one in run.batches])
    return bool((is_grid[batch] & (layout == Layout.TIME_FIRST)).any())
