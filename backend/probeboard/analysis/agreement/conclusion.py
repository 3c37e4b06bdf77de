"""Draws the verdict on a run's ranks from a summary of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, groupby

from probeboard.analysis.agreement.exchanges import Collective, check_exchanges
from probeboard.analysis.agreement.outliers import RankMap, map_ranks
from probeboard.analysis.agreement.replicas import Replicas, tied_gradients
from probeboard.analysis.agreement.scan import RankSummary
from probeboard.analysis.layout.mesh import infer_mesh
from probeboard.analysis.layout.pairing import world_of
from probeboard.analysis.layout.wording import ranks_text
from probeboard.analysis.reasons import Sentence
from probeboard.analysis.reasons.ranks import RankDetail, RankHeadline
from probeboard.analysis.results import Result, Statement, Suspect, Verdict, abridge
from probeboard.core.warnings import Warn
from probeboard.trace import Dump

_IN_FULL = 3  # suspects of one reason; the first says how many more there are
_MOST_MEMBERS = 20_000  # of all the collectives in a result


@dataclass(frozen=True, kw_only=True)
class RanksResult(Result):
    """The map and the collectives are those of the first suspect's step, or of the first step."""

    step: int | None = None
    map: RankMap | None = None
    collectives: list[Collective] = field(default_factory=list)
    collective_count: int = 0  # the list above is cut short on a large run

    @property
    def headline(self) -> Sentence:
        return RankHeadline[f"RANKS_{self.verdict.name}"]


class _Step:
    def __init__(self, ranks: list[RankSummary]) -> None:
        self.ranks, self.mesh = ranks, infer_mesh([one.survey for one in ranks])
        self.collectives, exchanged = check_exchanges(ranks)
        by_stage = sorted(ranks, key=self._stage)
        stages = [Replicas(list(one), self.mesh) for _, one in groupby(by_stage, self._stage)]
        weights = [suspect for stage in stages for suspect in stage.weights()]
        gradients = [suspect for stage in stages for suspect in stage.gradients()]
        gradients += tied_gradients(ranks, self.mesh)
        # A step starts from its weights, and ends with its gradients.
        self.suspects = [*_folded(weights), *_folded(exchanged), *_folded(gradients)]
        self.checks = sum(stage.checks for stage in stages)
        self.checks += sum(len(one.members) > 1 for one in self.collectives)

    def _stage(self, one: RankSummary) -> int:
        return self.mesh.coords[one.rank].stage


def conclude(dump: Dump, summaries: Sequence[RankSummary]) -> RanksResult:
    summaries = sorted(summaries, key=lambda one: (one.step, one.rank))
    warnings = [*dump.warnings, *(warning for one in summaries for warning in one.warnings)]
    world, shown, checks = world_of(dump), None, 0
    complete = dump.complete and all(one.complete for one in summaries)
    for number, of_step in groupby(summaries, key=lambda one: one.step):
        step = _Step(list(of_step))
        known = world.union(*{group for one in step.ranks for group in one.survey.groups})
        known |= {rank for one in step.ranks for t in one.turns for rank in t.communication.ranks}
        if absent := known - step.mesh.coords.keys():
            warnings.append(
                Warn.STEP_LACKS_RANKS.about(dump.label, step=number, ranks=ranks_text(absent))
            )
            complete &= dump.choice.ranks is not None and absent.isdisjoint(dump.choice.ranks)
        checks += step.checks
        shown = step if shown is None or step.suspects else shown
        if step.suspects:  # later steps inherit its weights
            break
    if not checks:
        warnings.append(Warn.RANKS_SHARE_NOTHING.about(dump.label))
    elif not any(one.updates for one in summaries):
        warnings.append(Warn.NO_OPTIMIZER_STEP.about(dump.label))
    if shown is None:
        return RanksResult(verdict=Verdict.INCONCLUSIVE, warnings=abridge(warnings))
    passed = Verdict.CLEAN if complete and checks else Verdict.INCONCLUSIVE
    return RanksResult(
        verdict=Verdict.FAILED if shown.suspects else passed,
        suspects=shown.suspects,
        warnings=abridge(warnings),
        step=shown.ranks[0].step,
        map=map_ranks(shown.ranks, shown.mesh),
        collectives=_cut_short(shown.collectives),
        collective_count=len(shown.collectives),
    )


def _folded(suspects: list[Suspect]) -> Iterator[Suspect]:
    for place, suspect in enumerate(suspects[:_IN_FULL]):
        more = Statement.of(RankDetail.AND_OTHERS, count=len(suspects) - 1)
        yield suspect.detailed(more) if not place and len(suspects) > _IN_FULL else suspect


def _cut_short(collectives: list[Collective]) -> list[Collective]:
    """Those that disagree are the last to go."""
    order = sorted(range(len(collectives)), key=lambda place: collectives[place].agrees)
    totals = accumulate(len(collectives[place].members) for place in order)
    kept = [place for place, total in zip(order, totals, strict=True) if total <= _MOST_MEMBERS]
    return [collectives[place] for place in sorted(kept)]
