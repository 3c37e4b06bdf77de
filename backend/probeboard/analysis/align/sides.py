"""The two traces while their calls are being paired."""

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.align.likeness import Likeness
from probeboard.core.operators import Trait, has_trait, job_of
from probeboard.trace import CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Ints


class Body(NamedTuple):
    """What a pair of modules ran: operators, and paired modules as landmarks among them."""

    owner: int  # the module; ABSENT outside any paired module
    phase: Phase
    target: list[int]
    golden: list[int]
    # The target's calls that are other operators, or follow another call, than in the golden run.
    # ABSENT stands for the end of the body.
    edits: frozenset[int] = frozenset()


def indices(mask: Bools) -> list[int]:
    return np.flatnonzero(mask).tolist()


class Side:
    """One trace, with columns as lists, which are quicker to read one item at a time."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.calls, self.slots = trace, trace.calls, trace.slots
        self.partner = [ABSENT] * len(trace.calls)
        self.is_original: Bools = (self.calls.twin == ABSENT) & (self.calls.repeats == ABSENT)
        self.is_operator: Bools = self.calls.kind == CallKind.OPERATOR

    def is_free(self, call: int) -> bool:
        return self.partner[call] == ABSENT

    @cached_property
    def kind(self) -> list[int]:
        kind: list[int] = self.calls.kind.tolist()
        return kind

    @cached_property
    def phase(self) -> list[int]:
        phase: list[int] = self.calls.phase.tolist()
        return phase

    @cached_property
    def role(self) -> list[int]:
        """By slot."""
        role: list[int] = self.slots.role.tolist()
        return role

    @cached_property
    def is_tensor(self) -> list[bool]:
        """By slot."""
        is_tensor: list[bool] = (self.slots.kind == ValueKind.TENSOR).tolist()
        return is_tensor

    @cached_property
    def job(self) -> list[str]:
        """By call: what an operator does, whatever it is called. Empty for other calls."""
        named = zip(self.calls.operator, self.is_operator.tolist(), strict=True)
        jobs = [job_of(name) if is_operator else "" for name, is_operator in named]
        for call, job in enumerate(jobs[1:]):
            if job == "bias_add" and jobs[call].startswith("conv"):
                jobs[call] += "_without_bias"  # half of what the other framework calls by its name
        return jobs

    @cached_property
    def main_input(self) -> list[int]:
        """By call: the slot of its first tensor input, or ABSENT."""
        return self._first_tensor(Role.INPUT)

    @cached_property
    def main_output(self) -> list[int]:
        return self._first_tensor(Role.OUTPUT)

    @cached_property
    def holders(self) -> set[int]:
        """The calls that hold a module's call."""
        return set(self.calls.parent[self.calls.kind == CallKind.MODULE].tolist())

    def size(self, slot: int) -> float:
        return ABSENT if slot == ABSENT else float(self.slots.size[slot])

    def rearranges(self, call: int) -> bool:
        return has_trait(self.job[call], Trait.REARRANGES)

    def changes_values(self, call: int) -> bool:
        """Whether it gives a tensor, and not with the elements that it took."""
        taken, given = self.main_input[call], self.main_output[call]
        statistics = self.slots.statistics
        return given != ABSENT and (
            taken == ABSENT or statistics[taken].tobytes() != statistics[given].tobytes()
        )

    def sum_by_call(self, column: Ints) -> Ints:
        """The sum over each call's slots. It wraps around, as a hash should."""
        sums: Ints = np.diff(np.append(0, np.cumsum(column))[self.trace.first_slot])
        return sums

    def _first_tensor(self, role: Role) -> list[int]:
        slots = self.slots
        last_first = np.flatnonzero((slots.role == role) & (slots.kind == ValueKind.TENSOR))[::-1]
        first = np.full(len(self.calls), ABSENT)
        first[slots.call[last_first]] = last_first
        found: list[int] = first.tolist()
        return found


class Sides:
    def __init__(self, target: Trace, golden: Trace) -> None:
        self.ours, self.theirs = Side(target), Side(golden)
        self.likeness = Likeness(target, golden)
        self.barred: set[int] = set()  # the target's calls that a mapping leaves unpaired

    def join(self, pairs: Iterable[tuple[int, int]]) -> None:
        """Pair those of these calls that are still free."""
        ours, theirs, barred = self.ours.partner, self.theirs.partner, self.barred
        for our_call, their_call in pairs:
            if ours[our_call] == ABSENT == theirs[their_call] and our_call not in barred:
                ours[our_call], theirs[their_call] = their_call, our_call

    def pair_ids(self, side: Side) -> Ints:
        """By call: the same number on both sides if it is paired, and ABSENT if not."""
        partner = np.array(side.partner, np.int64)
        if side is self.theirs:
            return partner
        return np.where(partner == ABSENT, ABSENT, np.arange(len(partner)))

    def input_distance(self, our_call: int, their_call: int) -> float:
        ours, theirs = self.ours.main_input[our_call], self.theirs.main_input[their_call]
        return self.likeness.distance(ours, theirs)

    def output_distance(self, our_call: int, their_call: int) -> float:
        ours, theirs = self.ours.main_output[our_call], self.theirs.main_output[their_call]
        return self.likeness.distance(ours, theirs)
