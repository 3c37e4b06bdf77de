"""Infers how the ranks of two runs make one model each. Nothing is joined until it is executed."""

from dataclasses import dataclass, replace

import numpy as np

from probeboard.analysis.align.alignment import Pairs, pair
from probeboard.analysis.align.mappings import Mappings
from probeboard.analysis.layout import values
from probeboard.analysis.layout.distributed_run import DistributedRun, RunSurvey
from probeboard.analysis.layout.hints import Hints, LayoutHints
from probeboard.analysis.layout.pairing import WorldSnapshot
from probeboard.analysis.layout.reduction import TensorPlan, plan_tensors
from probeboard.analysis.layout.shard_view import ShardView
from probeboard.analysis.layout.sharding import choose_pieces
from probeboard.trace import Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Ints
from probeboard.trace.garbage import collection_paused


@dataclass(frozen=True)
class LayoutPlan:
    target: DistributedRun  # each has its mesh, its virtual stages and its experts' numbers
    golden: DistributedRun
    pairs: Pairs  # of the two skeletons
    tensors: TensorPlan
    constants: tuple[Ints, Ints]  # each run's slots of the pairs that are not tensors
    row: Ints  # by the target's slots: that of `tensors`, or ABSENT
    piece: Ints  # by the target's slots: the one that stands for all, or ABSENT

    @property
    def runs(self) -> tuple[DistributedRun, DistributedRun]:
        return self.target, self.golden


@np.errstate(all="ignore")
def infer_plan(
    target: WorldSnapshot, golden: WorldSnapshot, hints: LayoutHints, mappings: Mappings
) -> LayoutPlan:
    with collection_paused():
        ours, theirs = RunSurvey(target), RunSurvey(golden)
        return _plan(
            DistributedRun(ours, theirs, hints.target, hints.label),
            DistributedRun(theirs, ours, hints.golden, hints.label),
            mappings,
        )


def infer_baseline_plan(
    baseline: WorldSnapshot, plan: LayoutPlan, hints: LayoutHints, mappings: Mappings
) -> LayoutPlan:
    """Beside the same golden run. It takes the hints of a run that has as many ranks."""
    alike = (run.hints for run in plan.runs if run.survey.snapshot.world == baseline.world)
    with collection_paused():
        survey = RunSurvey(baseline)
        run = DistributedRun(survey, plan.golden.survey, next(alike, Hints()), hints.label)
        return _plan(run, plan.golden, mappings)


def _plan(target: DistributedRun, golden: DistributedRun, mappings: Mappings) -> LayoutPlan:
    pairs = pair(_outline(target), _outline(golden), mappings)
    ours = np.flatnonzero(pairs.partner != ABSENT)
    theirs = pairs.partner[ours]
    left, right = target.skeleton.trace.slots.kind[ours], golden.skeleton.trace.slots.kind[theirs]
    are_tensors = (left == ValueKind.TENSOR) & (right == ValueKind.TENSOR)
    are_constants = (left != ValueKind.TENSOR) & (right != ValueKind.TENSOR)

    views = ShardView(target, ours[are_tensors]), ShardView(golden, theirs[are_tensors])
    tensors = plan_tensors(*views, _calls_alike(pairs, ours[left != right])[views[0].call])
    constants = ours[are_constants], theirs[are_constants]

    row, piece = np.full((2, len(pairs.partner)), ABSENT)
    row[views[0].slots] = np.arange(len(views[0].slots))
    piece[views[0].slots] = tensors.piece
    piece[constants[0]] = choose_pieces(target, golden, *constants)
    return LayoutPlan(target, golden, pairs, tensors, constants, row, piece)


def _outline(run: DistributedRun) -> Trace:
    """Shapes and sizes would mislead the pairing, so it gets names, and weights that are whole."""
    trace, held = run.skeleton.trace, run.accumulator.unvarying()
    slots = trace.slots
    hidden = slots.role != Role.PARAMETER
    constants = held["value"].copy()
    held[hidden] = values.unknown(1)
    held["value"] = constants
    held["statistics"][slots.kind == ValueKind.NUMBER] = 0
    shapeless = slots.by_form(lambda form: form._replace(shape=()), object)
    forms = np.where(hidden, shapeless, slots.by_form(lambda form: form, object))
    return replace(trace, slots=values.filled(slots, held, forms, slots.location))


def _calls_alike(pairs: Pairs, of_other_kinds: Ints) -> Bools:
    """By target call: whether its partner is the same operator, and takes the same values."""
    alike = ~pairs.substituted
    alike[pairs.matching.target.slots.call[of_other_kinds]] = False
    return alike
