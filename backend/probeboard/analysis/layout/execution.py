"""Executes a layout plan: two traces of one process each, aligned."""

import math
from dataclasses import replace

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.alignment import assemble
from probeboard.analysis.layout import values
from probeboard.analysis.layout.distributed_run import DistributedRun, flat_updates
from probeboard.analysis.layout.plan import LayoutPlan
from probeboard.analysis.layout.shard_view import layout_only_calls
from probeboard.analysis.layout.sharded_tensor import ShardedTensors
from probeboard.analysis.layout.wording import ranks_text
from probeboard.core.warnings import Warn
from probeboard.trace import Trace, ValueKind
from probeboard.trace.arrays import ABSENT, take
from probeboard.trace.garbage import collection_paused


@np.errstate(all="ignore")
def execute(plan: LayoutPlan) -> Alignment:
    with collection_paused():
        alignment = assemble(plan.pairs, _joined_trace(plan, 0), _joined_trace(plan, 1))
    # A call that only one run's layout needs is not missing from the other.
    ours, theirs = alignment.target_call, alignment.golden_call
    extra = take(layout_only_calls(plan.target), ours, False) & (theirs == ABSENT)
    extra |= take(layout_only_calls(plan.golden), theirs, False) & (ours == ABSENT)
    return replace(alignment, layout_only=extra)


def _joined_trace(plan: LayoutPlan, side: int) -> Trace:
    run, view = plan.runs[side], plan.tensors.views[side]
    accumulator, trace, tensors = run.accumulator, run.skeleton.trace, plan.tensors
    held = accumulator.unvarying()
    forms = trace.slots.by_form(lambda form: form, object)
    held[view.slots] = tensors.values[side]
    for row, slot in enumerate(view.slots.tolist()):
        # What cannot be joined takes one shape on both sides, or that would be a finding.
        shape = (view if tensors.is_joined[row] else tensors.theirs).splits[row].shape
        if row in tensors.sharded:  # the elements may have chosen another of the splits that tied
            shape = tensors.sharded[row][side].shape
        forms[slot] = forms[slot]._replace(shape=shape, sharding=None, strides=None)
    constants, chosen = plan.constants[side], plan.piece[plan.constants[0]]
    held[constants] = accumulator.first[constants]
    if side == 0:
        held[view.slots[~tensors.is_joined]] = values.unknown(1)
        odd = constants[chosen != accumulator.first_piece[constants]]
        held[odd] = accumulator.furthest[odd]
    for slot in constants[chosen == ABSENT].tolist():
        forms[slot] = forms[slot]._replace(kind=ValueKind.CONTEXT)
        held["known"][slot] = False

    locations = np.full(len(forms), None, object)
    sharded = {}
    for row, both in tensors.sharded.items():
        slot = int(view.slots[row])
        locations[slot] = f"{run.survey.snapshot.label}: joined tensor {slot}"
        sharded[locations[slot]] = both[side]
    return replace(
        trace,
        label=run.survey.snapshot.label,
        rank=0,
        slots=values.filled(trace.slots, held, forms, locations),
        tensors=ShardedTensors(sharded),
        warnings=[
            *run.survey.warnings,
            *_absence(run),
            *run.idle_hints(),
            *_flatness(run, (plan.pairs.matching.target, plan.pairs.matching.golden)[side].partner),
            *(() if side else tensors.unreadable),
        ],
        statistics_roundoff=max(trace.statistics_roundoff, math.ulp(1)),  # of adding them up
        complete=run.survey.complete and not tensors.unreadable,
    )


def remarks_on(plan: LayoutPlan) -> dict[str, str]:
    tensors, label = plan.tensors, plan.target.survey.snapshot.label
    if not len(apart := np.flatnonzero(~tensors.is_joined)):
        return {}
    name = plan.target.skeleton.trace.slot_name(int(tensors.ours.slots[apart[0]]))
    return {
        "unjoined": Warn.TENSORS_UNJOINED.about(
            label, count=len(apart), total=len(tensors.is_joined), name=name
        )
    }


def _absence(run: DistributedRun) -> list[str]:
    snapshot, absent = run.survey.snapshot, run.survey.absent
    if not absent:
        return []
    return [
        Warn.JOINED_WITHOUT_RANKS.about(
            snapshot.label, step=snapshot.step, ranks=ranks_text(absent)
        )
    ]


def _flatness(run: DistributedRun, partners: list[int]) -> list[str]:
    if all(partners[call] != ABSENT for call in flat_updates(run)):
        return []
    return [Warn.FLAT_BUFFERS_UNJOINED.about(run.survey.snapshot.label)]
