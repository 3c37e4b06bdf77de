"""Discrete choices, such as top-k and argmax, where rounding can decide a near-tie either way."""

import numpy as np

from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import Family, plain_name
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools


class Choices:
    """Every column is by row."""

    def __init__(self, facts: Facts, judged: Bools) -> None:
        self._facts = facts
        inexact = judged & facts.is_float & (facts.error > 0)
        takes_inexact = facts.any_by_node(inexact & ~facts.is_output)[facts.node]
        # Equal values can be ranked in any order, whatever the rounding.
        self.ranks: Bools = facts.is_computed & (facts.family == Family.KINKED)
        self.ranks &= facts.any_by_node(judged & facts.is_float & facts.is_output)[facts.node]
        decided = facts.is_discrete & facts.alignment.paired & (facts.family != Family.TEST)
        self.made: Bools = decided & facts.is_computed & (takes_inexact | self.ranks)
        self.made &= ~self._by_another_operator(self.made)
        # A choice that no weight follows, as for an accuracy, changes nothing that matters.
        weights = np.flatnonzero(facts.is_parameter & (facts.phase == Phase.FORWARD))
        steers = self.made & takes_inexact & (np.arange(len(judged)) < weights.max(initial=0))
        self.may_have_flipped: Bools = np.maximum.accumulate(steers)

        resized = facts.measures.other_shape & ~facts.is_blind
        # Statistics may miss the flip itself, and show only what is later counted or indexed.
        follows = np.maximum.accumulate(self.made & facts.is_blind) & (decided | resized)
        unrecorded = decided & facts.is_output & takes_inexact & (facts.origin == ABSENT)
        shows = self.made | follows | unrecorded | self._routed_otherwise(resized, inexact)
        self.flips: Bools = shows & judged & (facts.error > 0) & ~facts.is_parameter
        self.after_flip: Bools = np.maximum.accumulate(self.flips)

    def _by_another_operator(self, rows: Bools) -> Bools:
        """An `argmin` gives the same statistics as an `argmax`."""
        alignment = self._facts.alignment
        other = rows & alignment.reworded[alignment.node]
        other[other] = [
            plain_name(alignment.target.calls.operator[alignment.target_call[node]])
            != plain_name(alignment.golden.calls.operator[alignment.golden_call[node]])
            for node in alignment.node[other]
        ]
        return other

    def _routed_otherwise(self, resized: Bools, inexact: Bools) -> Bools:
        """Where only modules are recorded, a flip shows as a few rows more or fewer for one."""
        facts = self._facts
        routed = resized & ~facts.is_output & np.maximum.accumulate(inexact)
        if not routed.any() or (facts.node_kind == CallKind.OPERATOR).any():
            return np.zeros_like(routed)
        ours, theirs = (shapes[routed] for shapes in facts.alignment.slot_columns("shape", ()))
        routed[routed] = [
            len(left) == 2 and left[1:] == right[1:] and abs(left[0] - right[0]) <= 3 + right[0] / 8
            for left, right in zip(ours, theirs, strict=True)
        ]
        return routed
