"""Checks that ranks which hold the same weight agree on it, and on its gradient."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from probeboard.analysis.agreement.marks import odd_ones
from probeboard.analysis.agreement.scan import RankSummary
from probeboard.analysis.layout.mesh import Mesh, copies_of
from probeboard.analysis.layout.survey import is_embedding, reconciled
from probeboard.analysis.layout.wording import ranks_text
from probeboard.analysis.reasons.ranks import Disagreement, RankDetail, RankReason, RankStep
from probeboard.analysis.results import Cause, Statement, Suspect


class Replicas:
    """Of the ranks of one pipeline stage, in one step. `checks` counts the groups compared."""

    def __init__(self, ranks: Sequence[RankSummary], mesh: Mesh) -> None:
        surveys = reconciled(one.survey for one in ranks)
        self._ranks = {
            one.rank: replace(one, survey=survey)
            for one, survey in zip(ranks, surveys, strict=True)
        }
        self._shares = {one.rank: mesh.coords[one.rank].model for one in ranks}
        self.checks = 0

    def weights(self) -> Iterator[Suspect]:
        for name in dict.fromkeys(n for one in self._ranks.values() for n in one.survey.weights):
            held = {
                rank: weight
                for rank, one in self._ranks.items()
                if (weight := one.survey.weights.get(name)) and weight.learns
            }
            for group in self._groups(self._signs_of_copies(name, list(held))):
                [(usual, _)] = Counter(held[rank].digest for rank in group).most_common(1)
                if odd := [rank for rank in group if held[rank].digest != usual]:
                    words = _words(name.partition("#")[0], odd, set(group) - set(odd))
                    site = self._ranks[odd[0]].users[name]
                    reason = Disagreement.REPLICA_DIFFERS
                    yield Suspect.of(site, Cause.PARAMETER, reason, words, RankStep.CHECK_START)
                    break

    def gradients(self) -> Iterator[Suspect]:
        """The last weights first, as backward reaches them: earlier ones inherit."""
        for name in reversed(dict.fromkeys(n for one in self._ranks.values() for n in one.updates)):
            updates = {
                r: one.updates[name] for r, one in self._ranks.items() if name in one.updates
            }
            keys = {rank: self._copy_key(rank, name) for rank in updates}
            for group in self._groups([keys]):
                odd, usual = odd_ones({rank: updates[rank].gradient for rank in group})
                if odd:
                    yield self._odd_gradient(name, odd, usual)
                    break

    def _odd_gradient(self, name: str, odd: list[int], usual: list[int]) -> Suspect:
        site, group = self._ranks[odd[0]].updates[name].site, [*odd, *usual]
        reason, words = Disagreement.GRADIENTS_DIFFER, _words(name, group, usual)
        if len(usual) > len(odd):
            reason, words = Disagreement.GRADIENT_IS_ODD, _words(name, odd, usual)
        suspect = Suspect.of(site, Cause.COMMUNICATION, reason, words, RankStep.ADD_REDUCTION)
        is_in_shares = len({self._shares[rank] for rank in group}) > 1
        return suspect.detailed(*[Statement.of(RankDetail.OR_EARLIER)] * is_in_shares)

    def _signs_of_copies(self, name: str, ranks: list[int]) -> Iterator[dict[int, Hashable]]:
        """Each has the same key for ranks that must hold the same weight."""
        yield {rank: self._shares[rank] for rank in ranks}
        weights = [self._ranks[rank].survey.weights[name] for rank in ranks]
        if weights and weights[0].is_matrix:
            yield dict(zip(ranks, copies_of(weights), strict=True))
        updates = {rank: self._ranks[rank].updates.get(name) for rank in ranks}
        yield {
            rank: (update.place, update.gradient.digest)
            for rank, update in updates.items()
            if update and not update.gradient.is_constant
        }

    def _copy_key(self, rank: int, name: str) -> Hashable:
        """Equal for ranks whose optimizers hold the same weight. Equal zeros may yet be shards."""
        one = self._ranks[rank]
        update, used = one.updates[name], one.survey.weights.get(name)
        if update.place:
            return update.place, update.weight.digest
        if update.weight.is_constant and (used is None or used.size != update.weight.size):
            return rank
        is_vague = update.weight.is_constant and name.rpartition(".")[0] in self._cut_modules
        return update.weight.digest, self._shares[rank] if is_vague else None

    @cached_property
    def _cut_modules(self) -> set[str]:
        """Those of whose weights the ranks hold different shards."""
        surveys = [one.survey for one in self._ranks.values()]
        return {
            name.rpartition(".")[0]
            for name, weight in surveys[0].weights.items()
            if weight.is_matrix and any(copies_of([one.weights.get(name) for one in surveys]))
        }

    def _groups(self, keyings: Iterable[dict[int, Hashable]]) -> Iterator[list[int]]:
        for keys in keyings:
            groups = defaultdict(list)
            for rank, key in keys.items():
                groups[key].append(rank)
            for group in groups.values():
                if len(group) > 1:
                    self.checks += 1
                    yield group


def tied_gradients(ranks: Sequence[RankSummary], mesh: Mesh) -> Iterator[Suspect]:
    """Stages that are seeded alike have equal weights too, so only embeddings count as tied."""
    tables = {
        update.weight.digest: (one.rank, name, update)
        for one in reversed(ranks)
        for name, update in one.updates.items()
        if name in one.users and is_embedding(one.users[name].call)
        if not update.weight.is_constant
    }
    for one in ranks:
        for name, update in one.updates.items():
            rank, other, table = tables.get(update.weight.digest, (one.rank, name, update))
            is_apart = mesh.coords[rank].stage != mesh.coords[one.rank].stage
            if is_apart and not update.gradient.agrees_with(table.gradient):
                words, reason = {"name": other, "other": name}, RankReason.TIED_NOT_REDUCED
                yield Suspect.of(
                    table.site, Cause.COMMUNICATION, reason, words, RankStep.ADD_REDUCTION
                )
                return


def _words(name: str, odd: Iterable[int], usual: Iterable[int]) -> dict[str, str]:
    return {"name": name, "odd": ranks_text(odd), "usual": ranks_text(usual)}
