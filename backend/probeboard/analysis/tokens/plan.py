"""Pairs the tokens of two runs, and says which have no counterpart, and why."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.tokens.sequences import Prefixes, Reading, Sequences, TokenRun
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints, take

_SHORTEST_SOUGHT = 3  # fewer ids turn up within another sequence by chance
_SAME_SAMPLE = 0.02  # a sample may have been rounded to bfloat16 in one run
_BLOCK = 1 << 22  # distances at a time


class Parting(NamedTuple):
    """The cells of the first tokens that differ, in a sequence that at least one run generated."""

    target: int
    golden: int


@dataclass(frozen=True)
class TokenPlan:
    """A *pair* is a token of the target with one of the golden run. A cell may be in several."""

    target: Sequences
    golden: Sequences
    target_cell: Ints  # by pair, ascending
    golden_cell: Ints
    partings: list[Parting]
    # The first cell of each stretch that the other run lacks, for no such reason.
    target_only: list[int]
    golden_only: list[int]

    @property
    def sides(self) -> tuple[tuple[Sequences, Ints], tuple[Sequences, Ints]]:
        return (self.target, self.target_cell), (self.golden, self.golden_cell)

    @property
    def is_complete(self) -> bool:
        return not (self.partings or self.target_only or self.golden_only)

    @cached_property
    def sequence(self) -> Ints:
        """By pair, as the target numbers them."""
        return self.target.sequence[self.target_cell]

    @cached_property
    def position(self) -> Ints:
        return np.array(self.target.position)[self.target_cell]

    @cached_property
    def golden_position(self) -> Ints:
        return np.array(self.golden.position)[self.golden_cell]

    @cached_property
    def is_decoded(self) -> Bools:
        target, golden = (side.is_decoded[cells] for side, cells in self.sides)
        return target if target.any() else golden

    @cached_property
    def position_shift(self) -> Ints:
        """By pair, the position that the target was given less the golden one. 0 if unknown."""
        target, golden = (side.run.column("positions")[cells] for side, cells in self.sides)
        return np.where((target == ABSENT) | (golden == ABSENT), 0, target - golden)

    @cached_property
    def is_only_shifted(self) -> bool:
        """Whether the positions differ, and only by a constant for each sequence."""
        golden = self.golden.sequence[self.golden_cell]
        distinct = np.unique(np.stack([self.sequence, golden, self.position_shift]), axis=1)
        return bool(
            distinct[2].any() and np.unique(distinct[:2], axis=1).shape[1] == len(distinct[2])
        )


def is_inference(side: Sequences) -> bool:
    """It generates, or computes only the logits that it needs to."""
    run = side.run
    only_last = any(
        batch.log_probs != ABSENT and len(run.array(number, batch.log_probs)) < batch.size
        for number, batch in enumerate(run.batches)
    )
    return not run.has_backward and (bool(side.generated) or only_last)


def have_same_shapes(target: TokenRun, golden: TokenRun) -> bool:
    return [one.shape for one in target.batches] == [one.shape for one in golden.batches]


def have_same_batches(target: TokenRun, golden: TokenRun) -> bool:
    """The same ids in the same places, whatever the masks and positions."""
    if not have_same_shapes(target, golden):
        return False
    if not np.array_equal(target.column("ids"), golden.column("ids")):
        return False
    own, other = (_contents(run)[1] for run in (target, golden))
    return own.shape == other.shape and not (_relative_distance(own, other) > _SAME_SAMPLE).any()


def plan_in_place(target: TokenRun, golden: TokenRun) -> TokenPlan:
    """For runs of the same shapes: each cell that neither masks pairs with its namesake."""
    ids, prefixes = _ids(target, golden), Prefixes()
    of_golden = Sequences(golden, ids[1], Reading.STATED, prefixes, None)
    of_target = Sequences(target, ids[0], Reading.STATED, prefixes, None)
    cells = np.flatnonzero(target.is_real & golden.is_real)
    return TokenPlan(of_target, of_golden, cells, cells, [], [], [])


def plan_tokens(target: TokenRun, golden: TokenRun) -> TokenPlan:
    """By the first reading of the two runs that accounts for every golden token.

    Failing that, the cells are taken as the runs state them, or in order if more then pair.
    """
    ids, plans = _ids(target, golden), []
    for readings in _readings():
        prefixes = Prefixes()
        of_golden = Sequences(golden, ids[1], readings[1], prefixes, None)
        of_target = Sequences(target, ids[0], readings[0], prefixes, of_golden)
        plan = (matcher := _Matcher(of_target, of_golden)).plan()
        if not (plan.golden_only or matcher.has_searched):
            return plan
        if {*readings} <= {Reading.STATED, Reading.IN_ORDER}:
            plans.append(plan)
    return max(plans, key=lambda plan: (not plan.golden_only, len(np.unique(plan.golden_cell))))


def _readings() -> Iterator[tuple[Reading, Reading]]:
    stated, *others = Reading
    yield stated, stated
    for other in others:
        yield from ((other, stated), (stated, other), (other, other))


def _ids(target: TokenRun, golden: TokenRun) -> tuple[Ints, Ints]:
    """By cell. A sample of floats takes the number of the golden one that it matches."""
    target_ids, golden_ids = target.column("ids"), golden.column("ids")
    (target_cells, own), (golden_cells, other) = _contents(target), _contents(golden)
    first = max(target_ids.max(), golden_ids.max()) + 1
    distinct, number = np.unique(other, axis=0, return_inverse=True)
    golden_ids[golden_cells] = first + number.reshape(-1)
    target_ids[target_cells] = first + _nearest(own, distinct)
    return target_ids, golden_ids


def _contents(run: TokenRun) -> tuple[Ints, Array]:
    floats = [n for n, one in enumerate(run.batches) if one.ids is None and one.contents != ABSENT]
    if not floats:
        return np.zeros(0, np.int64), np.zeros((0, 2))
    sketches = np.concatenate([run.array(n, run.batches[n].contents) for n in floats])
    cells = np.concatenate([run.grid(number).ravel() for number in floats])
    return cells, np.nan_to_num(sketches.astype(np.float64), posinf=0, neginf=0)


def _relative_distance(own: Array, other: Array) -> Array:
    distance: Array = np.linalg.norm(own[:, 1:] - other[:, 1:], axis=1) / other[:, 0]
    return distance


def _nearest(own: Array, others: Array) -> Ints:
    """For each sample, one of `others` that is the same, or else a number beyond theirs."""
    numbers = len(others) + np.arange(len(own))
    if not (len(own) and len(others)):
        return numbers
    squares, step = np.square(others).sum(axis=1), max(_BLOCK // len(others), 1)
    blocks = (own[start : start + step] for start in range(0, len(own), step))
    nearest = np.concatenate([(squares - 2 * block @ others.T).argmin(axis=1) for block in blocks])
    return np.where(_relative_distance(own, others[nearest]) > _SAME_SAMPLE, numbers, nearest)


class _Matcher:
    """Whole sequences pair, not prefixes: in an encoder, a token depends on those after it too."""

    def __init__(self, target: Sequences, golden: Sequences) -> None:
        self._sides = target, golden
        self._pairs: set[tuple[int, int]] = set()
        self._paired: tuple[set[int], set[int]] = set(), set()
        self.has_searched = False

    def plan(self) -> TokenPlan:
        for side in (1, 0):
            self._pair_equal(side)
        partings = self._partings()
        for side in (1, 0):
            self._pair_within(side)
        parted = [
            {side.prefix[side.parent[one[n]]] for one in partings}
            for n, side in enumerate(self._sides)
        ]
        cells = np.array(sorted(self._pairs), np.int64).reshape(-1, 2).T
        alone = (self._alone(side, parted[side]) for side in (0, 1))
        return TokenPlan(*self._sides, cells[0], cells[1], partings, *alone)

    def _pair(self, side: int, cell: int, other: int) -> None:
        """And the tokens before them, for as long as both have any."""
        target, golden = self._sides
        pair = (other, cell) if side else (cell, other)
        while ABSENT not in pair and pair not in self._pairs:
            self._pairs.add(pair)
            self._paired[0].add(pair[0])
            self._paired[1].add(pair[1])
            pair = target.parent[pair[0]], golden.parent[pair[1]]

    def _unpaired_leaves(self, side: int) -> Iterator[int]:
        return (leaf for leaf in self._sides[side].leaves if leaf not in self._paired[side])

    def _pair_equal(self, side: int) -> None:
        """With an equal sequence, or else a longer one that begins alike. Repeats take turns."""
        own, other = self._sides[side], self._sides[1 - side]
        equal, turns = defaultdict(list), Counter[int]()
        for leaf in other.leaves:
            equal[other.prefix[leaf]].append(leaf)
        for leaf in self._unpaired_leaves(side):
            prefix = own.prefix[leaf]
            if choices := equal.get(prefix) or other.holders.get(prefix):
                self._pair(side, leaf, choices[turns[prefix] % len(choices)])
                turns[prefix] += 1

    def _partings(self) -> list[Parting]:
        target, golden = self._sides
        partings: dict[int, Parting] = {}
        for leaf in list(self._unpaired_leaves(1)):
            first = leaf
            while (last := golden.parent[first]) != ABSENT and golden.prefix[
                last
            ] not in target.holders:
                first = last
            rivals = [] if last == ABSENT else target.children.get(golden.prefix[last], [])
            if golden.prefix[first] not in golden.generated:
                rivals = [cell for cell in rivals if target.prefix[cell] in target.generated]
            if rivals:
                rival = min(rivals, key=lambda cell: target.prefix[cell] in golden.holders)
                self._pair(0, target.parent[rival], last)
                partings.setdefault(golden.prefix[first], Parting(rival, first))
        return sorted(partings.values())

    def _pair_within(self, side: int) -> None:
        """A sequence may lie within another: after padding with no mask, or in a packed row.

        So it may when an engine has its first tokens in a prefix cache.
        """
        own, other = self._sides[side], self._sides[1 - side]
        sought = [[*own.chain(leaf)] for leaf in self._unpaired_leaves(side)]
        sought = [chain for chain in sought if chain[-1] not in self._paired[side]]
        if not sought:
            return
        chains = (other.chain(leaf) for leaf in self._unpaired_leaves(1 - side))
        cells = np.array([cell for chain in chains for cell in (*chain, ABSENT)], np.int64)
        text, resume = _as_text(take(np.array(other.ids), cells, ABSENT)), Counter[str]()
        for chain in sought:
            word = _as_text(np.array([own.ids[cell] for cell in chain]))
            if len(chain) >= _SHORTEST_SOUGHT and (at := text.find(word, resume[word])) >= 0:
                self._pair(side, chain[0], int(cells[at // 2]))
                resume[word], self.has_searched = at + len(word), True

    def _alone(self, side: int, parted: set[int]) -> list[int]:
        own, other = self._sides[side], self._sides[1 - side]
        paired, firsts = self._paired[side], set()
        covered = {own.prefix[cell] for cell in paired}
        for leaf in own.leaves:
            tail = []
            for cell in own.chain(leaf):
                if cell in paired or (own.is_search and own.prefix[cell] in covered):
                    break
                tail.append(cell)
            if not tail or own.prefix[leaf] in covered or leaf in own.successor:
                continue
            if (before := own.parent[tail[-1]]) != ABSENT:
                # Its last choice is never fed to a model. Padding needs no mask at the end.
                is_unfed = len(tail) == 1 and is_inference(other)
                is_padding = own.run.batches[own.run.batch_of_cell[leaf]].mask is None
                is_padding &= len(tail) > 1 and len({own.ids[cell] for cell in tail}) == 1
                is_padding &= own.prefix[leaf] not in own.generated
                is_pruned = own.is_search and leaf not in own.ends[-1]
                if is_unfed or is_padding or is_pruned or own.prefix[before] in parted:
                    continue
            firsts.add(tail[-1])
        return sorted(firsts)


def _as_text(ids: Ints) -> str:
    """Two characters an id, from two ranges, so that `str.find` never matches half of one."""
    digits = np.stack([0x10000 + (ids >> 16 & 0xFFFF), 0x20000 + (ids & 0xFFFF)], axis=1)
    return digits.astype("<u4").tobytes().decode("utf-32-le")
