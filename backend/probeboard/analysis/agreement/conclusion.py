"""Draws the verdict on a run's ranks from a summary of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby

from probeboard.analysis.agreement.exchanges import Collective, check_exchanges
from probeboard.analysis.agreement.outliers import Outputs, RankMap, odd_ranks
from probeboard.analysis.agreement.replicas import Replicas, tied_gradients
from probeboard.analysis.agreement.scan import RankSummary
from probeboard.analysis.layout.mesh import infer_mesh
from probeboard.analysis.layout.pairing import world_of
from probeboard.analysis.layout.wording import ranks_text
from probeboard.analysis.reasons import Sentence
from probeboard.analysis.reasons.ranks import Disagreement, RankDetail, RankHeadline
from probeboard.analysis.results import (
    Confidence,
    JsonNumber,
    Result,
    Statement,
    Suspect,
    Verdict,
    abridge,
)
from probeboard.core.warnings import Warn
from probeboard.trace import Dump

_IN_FULL = 3  # suspects of one reason; the first says how many more there are
_MOST_MEMBERS = 20_000  # of all the collectives in a result
_OF_ONE_RANK = {
    reason.code
    for reason in (
        Disagreement.RESULTS_DIFFER,
        Disagreement.NOT_AS_SENT,
        Disagreement.OTHER_COLLECTIVE,
    )
}


@dataclass(frozen=True)
class JudgedCollective(Collective):
    odd_ranks: list[int] = field(default_factory=list)  # where the fault is some ranks' own
    reason: Statement | None = None  # why it does not agree


@dataclass(frozen=True, kw_only=True)
class StepView:
    step: int | None = None
    map: RankMap | None = None
    collectives: list[JudgedCollective] = field(default_factory=list)
    collective_count: int = 0  # the list above is cut short on a large run


@dataclass(frozen=True)
class StepBrief:
    step: int
    has_finding: bool
    widest_ratio: JsonNumber  # between a module's output on one rank and on its peers


@dataclass(frozen=True, kw_only=True)
class RanksResult(StepView, Result):
    """The map and the collectives are those of the first suspect's step, or of the oddest."""

    steps: list[StepBrief] = field(default_factory=list)

    @property
    def headline(self) -> Sentence:
        if not self.suspects or self.suspects[0].reason_code != Disagreement.OUTPUT_IS_ODD.code:
            return RankHeadline[f"RANKS_{self.verdict.name}"]
        is_fault = self.verdict is Verdict.FAILED
        return RankHeadline.RANK_BREAKS_AWAY if is_fault else RankHeadline.RANK_STANDS_OUT


class _Step:
    def __init__(self, ranks: list[RankSummary]) -> None:
        self.ranks, self.mesh = ranks, infer_mesh([one.survey for one in ranks])
        self.number, self.outputs = ranks[0].step, Outputs(ranks, self.mesh)
        collectives, exchanged = check_exchanges(ranks)
        self._collectives = list(_judged(collectives, exchanged))
        by_stage = sorted(ranks, key=self._stage)
        stages = [Replicas(list(one), self.mesh) for _, one in groupby(by_stage, self._stage)]
        weights = [suspect for stage in stages for suspect in stage.weights()]
        gradients = [suspect for stage in stages for suspect in stage.gradients()]
        gradients += tied_gradients(ranks, self.mesh)
        # A step starts from its weights, and ends with its gradients.
        self.suspects = [*_folded(weights), *_folded(exchanged), *_folded(gradients)]
        self.checks = sum(stage.checks for stage in stages)
        self.checks += sum(len(one.members) > 1 for one in collectives)

    def view(self) -> StepView:
        return StepView(
            step=self.number,
            map=self.outputs.map(),
            collectives=_cut_short(self._collectives),
            collective_count=len(self._collectives),
        )

    def _stage(self, one: RankSummary) -> int:
        return self.mesh.coords[one.rank].stage


def view_step(ranks: Sequence[RankSummary]) -> StepView:
    return _Step(sorted(ranks, key=lambda one: one.rank)).view()


def conclude(dump: Dump, summaries: Sequence[RankSummary]) -> RanksResult:
    summaries = sorted(summaries, key=lambda one: (one.step, one.rank))
    warnings = [*dump.warnings, *(warning for one in summaries for warning in one.warnings)]
    steps = [_Step(list(ranks)) for _, ranks in groupby(summaries, key=lambda one: one.step)]
    world, checks = world_of(dump), sum(step.checks for step in steps)
    complete = dump.complete and all(one.complete for one in summaries)
    for step in steps:
        known = world.union(*{group for one in step.ranks for group in one.survey.groups})
        known |= {rank for one in step.ranks for t in one.turns for rank in t.communication.ranks}
        if absent := known - step.mesh.coords.keys():
            warnings.append(
                Warn.STEP_LACKS_RANKS.about(dump.label, step=step.number, ranks=ranks_text(absent))
            )
            complete &= dump.choice.ranks is not None and absent.isdisjoint(dump.choice.ranks)
    if not checks:
        warnings.append(Warn.RANKS_SHARE_NOTHING.about(dump.label))
    elif not any(one.updates for one in summaries):
        warnings.append(Warn.NO_OPTIMIZER_STEP.about(dump.label))
    if not steps:
        return RanksResult(verdict=Verdict.INCONCLUSIVE, warnings=abridge(warnings))
    outputs = [step.outputs for step in steps]
    odd = {step.number: odd_ranks(step.outputs, outputs) for step in steps}
    suspects = _faults(steps, odd)
    if suspects:
        verdict = Verdict.FAILED
    else:
        suspects = next(filter(None, odd.values()), [])[:_IN_FULL]
        verdict = Verdict.CLEAN if complete and checks and not suspects else Verdict.INCONCLUSIVE
    briefs = [
        StepBrief(step.number, bool(step.suspects or odd[step.number]), step.outputs.widest_ratio)
        for step in steps
    ]
    oddest = suspects[0] if suspects else max(briefs, key=lambda one: float(one.widest_ratio))
    shown = next(step for step in steps if step.number == oddest.step)
    return RanksResult(
        **vars(shown.view()),
        verdict=verdict,
        suspects=suspects,
        warnings=abridge(warnings),
        steps=briefs,
    )


def _faults(steps: Sequence[_Step], odd: Mapping[int, list[Suspect]]) -> list[Suspect]:
    """Up to the first step in which ranks disagree, since later ones inherit its weights."""
    first_of_rank: dict[int, Suspect] = {}
    for step in steps:
        if step.suspects:
            return [*list(first_of_rank.values())[:_IN_FULL], *step.suspects]
        for suspect in odd[step.number]:
            if suspect.confidence is not Confidence.LOW:
                first_of_rank.setdefault(suspect.rank, suspect)
    return list(first_of_rank.values())[:_IN_FULL]


def _judged(collectives: list[Collective], suspects: list[Suspect]) -> Iterator[JudgedCollective]:
    """There is a suspect for each collective that does not agree, in their order."""
    blamed = iter(suspects)
    for collective in collectives:
        if collective.agrees:
            yield JudgedCollective(**vars(collective))
            continue
        suspect, outputs = next(blamed), {one.rank: one.output for one in collective.members}
        odd = [suspect.rank] if suspect.reason_code in _OF_ONE_RANK else []
        if suspect.reason_code == Disagreement.RESULTS_DIFFER.code and outputs[suspect.rank]:
            alike = [rank for rank, output in outputs.items() if output == outputs[suspect.rank]]
            odd = alike if len(alike) < len(outputs) else odd
        reason = Statement(suspect.reason_code, suspect.reason_parameters, suspect.reason)
        yield JudgedCollective(**vars(collective), odd_ranks=odd, reason=reason)


def _folded(suspects: list[Suspect]) -> Iterator[Suspect]:
    for place, suspect in enumerate(suspects[:_IN_FULL]):
        more = Statement.of(RankDetail.AND_OTHERS, count=len(suspects) - 1)
        yield suspect.detailed(more) if not place and len(suspects) > _IN_FULL else suspect


def _cut_short(collectives: list[JudgedCollective]) -> list[JudgedCollective]:
    """Those that disagree are the last to go."""
    order = sorted(range(len(collectives)), key=lambda place: collectives[place].agrees)
    totals = accumulate(len(collectives[place].members) for place in order)
    kept = [place for place, total in zip(order, totals, strict=True) if total <= _MOST_MEMBERS]
    return [collectives[place] for place in sorted(kept)]
