"""How much error a healthy run would show in each row.

A call is held to the errors that it was given, and not to the golden run alone. So a row shows
more than is expected only where a difference is born, and never where it is inherited.
"""

import numpy as np

from probeboard.analysis.diagnose.choices import Choices
from probeboard.analysis.diagnose.conditioning import Conditioning
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import COMPOUND, Family
from probeboard.analysis.diagnose.windows import recent_largest, recent_ranked
from probeboard.analysis.measure import Evidence
from probeboard.trace import CallKind
from probeboard.trace.arrays import ABSENT, Bools, Floats, take

FLOAT32_NOISE = 2e-6  # what reordering float32 arithmetic causes
_ROUNDING = 0.5  # the root mean square error of one rounding, in units of the largest
_AFTER_FLIP = 0.1  # statistics do not show how far a flipped choice has moved the elements
_MOSTLY_CANCELLED = 20.0  # what is left of such a sum says little about the error of its terms
_JUMPS = 0.5  # times the root of the roundoff


class Noise:
    """Every column is by row, unless its name starts with `node_`.

    - `level`: the error that the run has lately shown.
    - `carried`: the error that the value may bring into a call.
    - `incoming`: the error of what the value was made from.
    - `local`: what that and the call's own rounding become on the way through it.

    `drift` is how far the weights may have parted, element by element.
    """

    def __init__(self, facts: Facts, judged: Bools, drift: float) -> None:
        self.facts, self.judged = facts, judged
        self.conditioning = conditioning = Conditioning(facts)
        self.choices = Choices(facts, judged)
        self.error: Floats = np.where(judged, facts.error, 0.0)
        self.is_repeat: Bools = take(judged, facts.origin, False) & ~facts.is_computed
        self.is_repeat |= (facts.origin != ABSENT) & facts.is_backward & ~facts.is_computed
        self.rounding = self._rounding()
        # Results that later calls may be made from. A bias's gradient, however noisy, is not.
        self.flows_on: Bools = facts.is_output & (facts.kind != CallKind.GRADIENTS)
        self.flows_on &= ~(facts.is_reduced_gradient & (facts.axes <= 1))

        measured = self._measured_level()
        self.blind_level: Floats = np.maximum(measured, self._unseen_level(drift))
        self.level: Floats = np.where(facts.is_blind, self.blind_level, measured)

        self.carried = self._carried(drift)
        self.node_given = facts.most_by_node(self.carried, ~facts.is_output)
        is_index = ~facts.is_output & ~facts.is_float
        self.node_has_other_indices = facts.any_by_node(is_index & (self.carried >= 1))
        # What the forward call took and gave, which its backward call uses again.
        self.node_saved = take(
            facts.most_by_node(self.carried, facts.is_tensor), facts.node_forward, 0.0
        )
        self.incoming = self._incoming()
        own = self.rounding * _ROUNDING * conditioning.underflow
        self.local: Floats = conditioning.gain * (self.incoming + own)
        self.expected: Floats = np.maximum(self.local, self.level)

    def _rounding(self) -> Floats:
        """Of the narrowest dtype in the row's call, or in the forward call behind it."""
        facts = self.facts
        narrowest = facts.most_by_node(facts.roundoff, facts.is_float)
        if cast := self._autocast_roundoff():  # a step inside a call need not show its dtype
            is_compound = np.isin(facts.node_family, COMPOUND)
            narrowest[is_compound] = np.maximum(narrowest[is_compound], cast)
        narrowest = np.maximum(narrowest, take(narrowest, facts.node_forward, 0.0))
        is_gradients = facts.node_kind == CallKind.GRADIENTS
        narrowest[is_gradients] = np.maximum(narrowest, take(narrowest, facts.alignment.parent, 0))[
            is_gradients
        ]
        rounding = np.where(facts.is_output, narrowest[facts.node], facts.roundoff)
        floor = np.maximum(FLOAT32_NOISE, 2.0**-24 * np.sqrt(self.conditioning.node_length))
        return np.maximum(rounding, floor[facts.node] / _ROUNDING)

    def _autocast_roundoff(self) -> float:
        """Of the results of contractions that were handed wider weights; zero if none were."""
        facts = self.facts
        weights = facts.most_by_node(facts.roundoff, facts.is_parameter & facts.is_float)
        results = facts.most_by_node(facts.roundoff, facts.is_computed)
        narrows = (facts.node_family == Family.CONTRACTION) & (weights > 0) & (results > weights)
        return float(results[narrows].max(initial=0.0))

    def _measured_level(self) -> Floats:
        facts, conditioning = self.facts, self.conditioning
        telling = self.judged & facts.is_output & facts.is_float & ~self.is_repeat
        telling &= facts.measures.differs & (facts.measures.evidence != Evidence.CHECKSUM)
        telling &= (facts.family != Family.COPY) & (facts.kind != CallKind.SAVED)
        telling &= conditioning.cancellation < _MOSTLY_CANCELLED
        plain = self.error / conditioning.cancellation / conditioning.underflow
        telling &= ~(self.choices.after_flip & (plain > _AFTER_FLIP))  # tokens in another order
        return recent_ranked(plain, telling, window=64, rank=4)

    def _unseen_level(self, drift: float) -> Floats:
        """Statistics understate errors, so what is known to cause them stands in."""
        facts, choices = self.facts, self.choices
        precision = np.maximum.accumulate(np.where(self.judged, facts.roundoff, 0.0))
        # They show nothing of the few elements that cross a kink or a tie.
        is_inexact = np.maximum.accumulate(self.error > 0)
        ours, theirs = (
            np.maximum.accumulate(facts.crosses_jump & (slots != ABSENT))
            for slots in (facts.alignment.target_slot, facts.alignment.golden_slot)
        )
        kinked = ours & theirs & facts.is_backward
        jumps = _JUMPS * np.sqrt(precision) * is_inexact * (kinked | choices.may_have_flipped)
        jumps[choices.may_have_flipped & (precision > FLOAT32_NOISE)] = _AFTER_FLIP / 2.5
        floor: Floats = np.maximum(np.maximum(precision, drift), jumps)
        return np.where(choices.after_flip, np.maximum(floor, _AFTER_FLIP), floor)

    def _carried(self, drift: float) -> Floats:
        facts, after_flip = self.facts, self.choices.after_flip
        carried = np.where(facts.is_float, facts.error, 0.0)
        hidden = facts.is_blind & (facts.measures.differs | facts.alignment.slot_column("masked"))
        hidden |= facts.is_tensor & ~self.judged & (facts.alignment.slot_column("roundoff") > 0)
        floor = np.where(facts.is_parameter, facts.roundoff + drift, self.blind_level)
        carried[hidden] = np.maximum(carried, floor)[hidden]
        # One other index picks a wholly other value. After a flip, so does a size or a count.
        decides = facts.is_discrete & facts.alignment.paired | facts.is_argument & after_flip
        carried[decides] = self.error[decides] > 0
        is_measured = facts.is_argument & ~after_flip & (self.error < 4 * self.blind_level)
        carried[is_measured] = self.error[is_measured]
        return carried

    def _incoming(self) -> Floats:
        facts, parent = self.facts, self.facts.alignment.parent
        given = np.maximum(self.node_given, self.node_saved)
        given = np.where(
            (facts.node_family == Family.SUM) & (facts.node_forward == ABSENT),
            self._weighed(),
            given,
        )
        is_gradients = facts.node_kind == CallKind.GRADIENTS
        given[is_gradients] = np.maximum(given, take(given, parent, 0.0))[is_gradients]

        # What holds other calls may have passed on the error of any of them.
        leaving = facts.is_output & (facts.kind != CallKind.GRADIENTS)
        plain = self.carried / self.conditioning.cancellation
        within = np.append(given, 0.0)
        np.maximum.at(within, parent, facts.most_by_node(plain, leaving & facts.is_float))
        within = within[facts.node]
        # With no word of where a value came from, order stands in for the data flow.
        lately = recent_largest(plain, self.judged & leaving & facts.is_float, window=16)
        is_steered = take(self.node_has_other_indices, parent, False)[facts.node]
        lately[is_steered & self.choices.after_flip] = 1
        is_placed = facts.is_output & (facts.kind != CallKind.SAVED) & (within > 0)
        return np.where(facts.is_computed, given[facts.node], np.where(is_placed, within, lately))

    def _weighed(self) -> Floats:
        """By node, as for a sum: each term's error weighs as much as the term."""
        facts = self.facts
        terms, others = ~facts.is_output & facts.is_float, ~facts.is_output & ~facts.is_float
        weighed = facts.most_by_node(self.carried * facts.magnitude, terms)
        weighed /= facts.most_by_node(facts.magnitude, terms)
        return np.fmax(weighed, facts.most_by_node(self.carried, others))
