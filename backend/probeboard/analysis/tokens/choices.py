"""The log-probabilities that each run gave to the next token, and what they say of a parting."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from probeboard.analysis.flow import Flow
from probeboard.analysis.tokens.plan import Parting, TokenPlan
from probeboard.analysis.tokens.sequences import Sequences
from probeboard.core.operators import Family, family_of
from probeboard.core.tokens import Layout
from probeboard.trace import CallKind
from probeboard.trace.arrays import ABSENT, Floats
from probeboard.trace.tokens import Candidates


class LogProbs:
    """One run's. Each cell speaks of the token that follows it."""

    def __init__(self, sequences: Sequences) -> None:
        self._sequences, run = sequences, sequences.run
        self._of_next_cell = np.full(run.size + 1, np.nan)
        self._candidates: dict[int, tuple[Candidates, int]] = {}
        for number, batch in enumerate(run.batches):
            if batch.log_probs == ABSENT:
                continue
            _, layout, count, _ = run.tokens[run.part[number]].arrays[batch.log_probs].tolist()
            cells = sequences.cells_of(number, Layout(layout), count)[:, 0]
            if layout != Layout.SEQUENCES:
                self._of_next_cell[cells] = run.array(number, batch.log_probs)[:, 0]
            self._of_next_cell[run.grid(number)[:, -1]] = np.nan
            for row, cell in enumerate(
                cells[batch.candidates.ends].tolist() if batch.candidates else ()
            ):
                assert batch.candidates
                self._candidates[cell] = batch.candidates, row

    def of(self, cell: int, token: int) -> float:
        """NaN if it was not recorded."""
        if (
            not math.isnan(found := self._of_next_cell[cell])
            and self._sequences.ids[cell + 1] == token
        ):
            return float(found)
        if cell not in self._candidates:
            return math.nan
        known, row = self._candidates[cell]
        for ids, log_probs in (
            (known.following, known.following_log_probs[row]),
            (known.ids[row], known.log_probs[row]),
        ):
            if len(at := np.flatnonzero(ids == token)):
                return float(log_probs[at[0]])
        return math.nan

    def gap(self, cell: int, chosen: int, other: int) -> float:
        """How much likelier `chosen` is. At least that, if `other` is not among the likeliest."""
        if cell not in self._candidates:
            return math.nan
        known, row = self._candidates[cell]
        rival = self.of(cell, other)
        return self.of(cell, chosen) - (known.log_probs[row].min() if math.isnan(rival) else rival)

    def shortfall(self, cell: int, chosen: int) -> float:
        """How much less likely `chosen` is than the likeliest token."""
        if cell not in self._candidates:
            return math.nan
        known, row = self._candidates[cell]
        return float(known.log_probs[row].max() - self.of(cell, chosen))

    @cached_property
    def samples(self) -> bool:
        """Whether the run drew random numbers between the model's calls."""
        run = self._sequences.run
        for trace in run.traces:
            draws = Flow(trace).by_operator(lambda name: family_of(name) is Family.RANDOM, bool)
            if (
                draws & (trace.calls.kind == CallKind.OPERATOR) & (trace.calls.parent == ABSENT)
            ).any():
                return True
        return any(batch.is_sampled for batch in run.batches)


class Choices:
    def __init__(self, plan: TokenPlan) -> None:
        self._plan = plan
        self.target, self.golden = LogProbs(plan.target), LogProbs(plan.golden)

    @cached_property
    def gaps(self) -> Floats:
        """By pair: the target's log-probability of the token that follows, less the golden one.

        Where a run generated, only the tokens that it chose count. NaN for the others.
        """
        plan = self._plan
        gaps = np.full(len(plan.target_cell), np.nan)
        seen: set[int] = set()
        for pair, (cell, other, token) in self._followed():
            gap = self.target.of(cell, token) - self.golden.of(other, token)
            if cell not in seen and not math.isnan(gap):
                gaps[pair] = gap
                seen.add(cell)
        return gaps

    def _followed(self) -> Iterator[tuple[int, tuple[int, int, int]]]:
        target, golden = self._plan.target, self._plan.golden
        generated = target.generated | golden.generated
        child = [
            {parent: cell for cell, parent in enumerate(side.parent)} for side in (target, golden)
        ]
        cells = zip(self._plan.target_cell.tolist(), self._plan.golden_cell.tolist(), strict=True)
        for pair, both in enumerate(cells):
            for side, children, cell in zip((target, golden), child, both, strict=True):
                following = children.get(cell, side.successor.get(cell))
                if following is not None:
                    # The last token is chosen, and never fed to the model that chose it.
                    is_last = side is golden and target.prefix[both[0]] in target.generated
                    if not generated or is_last or side.prefix[following] in generated:
                        yield pair, (*both, side.ids[following])
                    break

    def gap_at(self, parting: Parting) -> float:
        """The larger of the margins by which each run preferred its own token to the other's."""
        sides = self._plan.target, self._plan.golden
        tokens = [side.ids[cell] for side, cell in zip(sides, parting, strict=True)]
        gaps = [
            abs(log_probs.gap(cell, *tokens[:: -1 if n else 1]))
            for n, (log_probs, cell) in enumerate(
                zip((self.target, self.golden), self.deciding(parting), strict=True)
            )
        ]
        return max((gap for gap in gaps if not math.isnan(gap)), default=math.nan)

    def deciding(self, parting: Parting) -> list[int]:
        """In each run, the cell whose logits the token was chosen from."""
        cells = []
        for side, cell in zip((self._plan.target, self._plan.golden), parting, strict=True):
            before = side.parent[cell]
            # Without a cache, that was the end of an earlier pass.
            ends = (one for one in side.holders[side.prefix[before]] if one in side.successor)
            cells.append(next(ends, before))
        return cells
