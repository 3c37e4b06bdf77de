"""How much error a healthy run would show in each row: `local = gain * (incoming + own)`.

A call is held to the errors that it was given, and not to the golden run alone. So a row shows
more than is expected only where a difference is born, and never where it is inherited.
"""

import numpy as np

from probeboard.analysis.diagnose.conditioning import Conditioning
from probeboard.analysis.diagnose.dataflow import Dataflow, recent_largest, recent_ranked
from probeboard.analysis.diagnose.drift import Drift
from probeboard.analysis.diagnose.isolation import (
    after_substitution,
    isolated_rows,
    sampled_otherwise,
    swapped_away,
    until_realigned,
)
from probeboard.analysis.diagnose.rows import COMPOUND, FLOAT32_NOISE, UNDERSTATED, Rows
from probeboard.analysis.measure import Evidence
from probeboard.core.operators import Family, plain_name
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, take

_ROUNDING = 0.5  # the root mean square error of one rounding, in units of the largest
_AFTER_FLIP = 0.1  # statistics do not show how far a flipped choice has moved the elements
_MOSTLY_CANCELLED = 20.0  # what is left of such a sum says little about the error of its terms
_KINKS = 0.5  # times the root of the roundoff


class Propagation:
    """Every column is by row, unless its name starts with `node_`.

    - `own`: the error of the call's own rounding.
    - `carried`: the error that the value may bring into a call.
    - `incoming`: the error of what the value was made from.
    - `local`: what those become on the way through the call.
    - `level`: the error that the run has lately shown.

    Only the `judged` rows count as evidence.
    """

    def __init__(
        self, rows: Rows, flow: Dataflow, conditioning: Conditioning, drift: Drift, judged: Bools
    ) -> None:
        self.rows, self.flow, self.conditioning = rows, flow, conditioning
        self.drift, self.judged = drift, judged
        self.choices = Choices(rows, flow, judged)
        self.error: Floats = np.where(judged, rows.error, 0.0)
        self.is_repeat: Bools = take(judged, flow.origin, False) & ~rows.is_computed
        self.is_repeat |= (flow.origin != ABSENT) & rows.is_backward & ~rows.is_computed
        self.rounding = self._rounding()
        self.own: Floats = self.rounding * _ROUNDING * conditioning.underflow
        self.own = self.own + self._quantized_input()

        self._flows_on: Bools = judged & ~swapped_away(rows)
        measured = self._measured_level()
        self.hidden_level: Floats = np.maximum(measured, self._unseen_level())
        self.level: Floats = np.where(rows.stats_only, self.hidden_level, measured)

        as_computed = self._carried()
        self.carried: Floats = after_substitution(rows, as_computed)
        self.node_given = rows.most_by_node(self.carried, ~rows.is_output)
        is_index = ~rows.is_output & ~rows.is_float
        self.node_has_other_indices = rows.any_by_node(is_index & (self.carried >= 1))
        # What the forward call took and gave, which its backward call uses again.
        saved = rows.most_by_node(
            np.where(rows.is_output, as_computed, self.carried), rows.is_tensor
        )
        self.node_saved = take(saved, rows.node_forward, 0.0)
        self.incoming = self._incoming()
        self.local: Floats = conditioning.gain * (self.incoming + self.own)
        self.expected: Floats = np.maximum(self.local, self.level)
        self.is_isolated = isolated_rows(rows, self.incoming)

    def _rounding(self) -> Floats:
        """Of the narrowest dtype in the row's call, or in the forward call behind it."""
        rows = self.rows
        narrowest = rows.most_by_node(rows.roundoff, rows.is_float)
        if cast := self._autocast_roundoff():  # a step inside a call need not show its dtype
            is_compound = np.isin(rows.node_family, COMPOUND)
            narrowest[is_compound] = np.maximum(narrowest[is_compound], cast)
        narrowest = np.maximum(narrowest, take(narrowest, rows.node_forward, 0.0))
        of_module = take(narrowest, rows.node_parent, 0.0) * (rows.node_kind == CallKind.GRADIENTS)
        narrowest = np.maximum(narrowest, of_module)
        rounding = np.where(rows.is_output, narrowest[rows.node], rows.roundoff)
        floor = np.maximum(FLOAT32_NOISE, 2.0**-24 * np.sqrt(self.conditioning.node_length))
        return np.maximum(rounding, floor[rows.node] / _ROUNDING)

    def _quantized_input(self) -> Floats | float:
        """For the result of a layer that rounds its input to a grid, which spans its extremes."""
        rows = self.rows
        grids = [form.quantization for form in rows.target.trace.slots.forms]
        if not any(grid and grid.input_levels for grid in grids):
            return 0.0
        levels = rows.by_form(
            lambda f: (f.quantization and f.quantization.input_levels) or 0, float
        )
        per_token = rows.by_form(lambda f: bool(f.quantization and f.quantization.per_token), bool)
        width = rows.by_form(lambda form: form.shape[-1] if form.shape else 1, float)
        crest = np.nan_to_num(rows.peak / rows.magnitude)
        # However large one token is, its own extreme is at most its norm.
        crest = np.where(rows.any_by_node(per_token)[rows.node], np.fmin(crest, width**0.5), crest)
        data = rows.is_float & ~rows.is_output & ~rows.is_parameter
        count = rows.most_by_node(levels, levels > 0)
        error = np.where(count > 0, 2 * rows.most_by_node(crest, data) / count / np.sqrt(12), 0)
        by_row: Floats = np.minimum(error, 1)[rows.node] * rows.is_output
        return by_row

    def _autocast_roundoff(self) -> float:
        """Of the results of contractions that were handed wider weights; zero if none were."""
        rows = self.rows
        weights = rows.most_by_node(rows.roundoff, rows.is_parameter & rows.is_float)
        results = rows.most_by_node(rows.roundoff, rows.is_computed)
        narrows = (rows.node_family == Family.CONTRACTION) & (weights > 0) & (results > weights)
        return float(results[narrows].max(initial=0.0))

    def _measured_level(self) -> Floats:
        rows, conditioning = self.rows, self.conditioning
        telling = self._flows_on & rows.is_output & rows.is_float & ~self.is_repeat
        telling &= rows.measures.differs & (rows.measures.evidence != Evidence.CHECKSUM)
        telling &= (rows.family != Family.COPY) & (rows.kind != CallKind.SAVED)
        telling &= conditioning.cancellation < _MOSTLY_CANCELLED
        plain = self.error / conditioning.cancellation / conditioning.underflow
        telling &= ~(self.choices.after_flip & (plain > _AFTER_FLIP))  # tokens in another order
        return recent_ranked(plain, telling, window=64, rank=4)

    def _unseen_level(self) -> Floats:
        """Statistics understate errors, so what is known to cause them stands in."""
        rows, choices = self.rows, self.choices
        precision = np.maximum.accumulate(np.where(self.judged, rows.roundoff, 0.0))
        # They show nothing of the few elements that cross a kink or a tie.
        is_inexact = np.maximum.accumulate(self.error > 0)
        kinked = rows.is_backward.copy()
        for run in rows.runs:
            kinked &= np.maximum.accumulate(rows.crosses_kink & (run.slot != ABSENT))
        jumps = _KINKS * np.sqrt(precision) * is_inexact * (kinked | choices.may_have_flipped)
        jumps[choices.may_have_flipped & (precision > FLOAT32_NOISE)] = _AFTER_FLIP / 2.5
        floor: Floats = np.maximum(np.maximum(precision, self.drift.hidden), jumps)
        return np.where(choices.after_flip, np.maximum(floor, _AFTER_FLIP), floor)

    def _carried(self) -> Floats:
        rows, after_flip = self.rows, self.choices.after_flip
        carried = np.where(rows.is_float & ~rows.is_optimizer_state, rows.error, 0.0)
        hidden = rows.stats_only & (rows.measures.differs | rows.alignment.slot_column("masked"))
        hidden |= rows.is_tensor & ~self.judged & (rows.alignment.slot_column("roundoff") > 0)
        floor = np.where(rows.is_parameter, rows.roundoff + self.drift.hidden, self.hidden_level)
        drifted = rows.stats_only & rows.learns & self.drift.is_trained
        carried[drifted] = np.minimum(UNDERSTATED * carried, np.maximum(carried, 0.4))[drifted]
        carried[hidden] = np.maximum(carried, floor)[hidden]
        # A bias may be all error, and yet too small to matter.
        if (biases := rows.is_bias & (rows.phase == Phase.FORWARD) & (carried > floor)).any():
            result = rows.most_by_node(rows.magnitude, rows.is_output & rows.is_float)[rows.node]
            weighed = carried * np.fmin(rows.magnitude / result, 1)
            carried = np.where(
                biases & ~rows.is_running_statistic, np.fmax(weighed, floor), carried
            )
        # One other index picks a wholly other value. After a flip, so does a size or a count.
        decides = rows.is_discrete & rows.paired | rows.is_argument & after_flip
        carried[decides] = self.error[decides] > 0
        is_measured = rows.is_argument & ~after_flip & (self.error < 4 * self.hidden_level)
        carried[is_measured] = self.error[is_measured]
        return carried

    def _incoming(self) -> Floats:
        rows, parent = self.rows, self.rows.node_parent
        given = np.maximum(self.node_given, self.node_saved)
        is_sum = (rows.node_family == Family.SUM) & (rows.node_forward == ABSENT)
        given = np.where(is_sum, self._weighed(), given)
        given = np.maximum(given, take(given, parent, 0.0) * (rows.node_kind == CallKind.GRADIENTS))

        # What holds other calls may have passed on the error of any of them.
        leaving = rows.is_output & (rows.kind != CallKind.GRADIENTS) & rows.is_float
        plain = self.carried / self.conditioning.cancellation
        within = np.append(given, 0.0)
        np.maximum.at(within, parent, rows.most_by_node(plain, leaving))
        within = within[rows.node]
        lately = recent_largest(plain, self._flows_on & leaving, window=16) * rows.is_ordered
        is_steered = take(self.node_has_other_indices, parent, False)[rows.node]
        lately[is_steered & self.choices.after_flip] = 1
        is_placed = rows.is_output & (rows.kind != CallKind.SAVED)
        is_placed &= (within > 0) | rows.any_by_node(rows.is_substituted & ~rows.is_output)[
            rows.node
        ]
        return np.where(rows.is_computed, given[rows.node], np.where(is_placed, within, lately))

    def _weighed(self) -> Floats:
        """By node, as for a sum: each term's error weighs as much as the term."""
        rows = self.rows
        terms, others = ~rows.is_output & rows.is_float, ~rows.is_output & ~rows.is_float
        carried = np.where(rows.is_bias, np.maximum(self.carried, self.error), self.carried)
        weighed = rows.most_by_node(carried * rows.magnitude, terms)
        weighed /= rows.most_by_node(rows.magnitude, terms)
        return np.fmax(weighed, rows.most_by_node(self.carried, others))


class Choices:
    """Discrete choices, such as top-k and argmax, where rounding can decide a near-tie either way.

    Every column is by row.
    """

    def __init__(self, rows: Rows, flow: Dataflow, judged: Bools) -> None:
        self._rows = rows
        inexact = judged & rows.is_float & (rows.error > 0)
        takes_inexact = rows.any_by_node(inexact & ~rows.is_output)[rows.node]
        # Equal values can be ranked in any order, whatever the rounding.
        self.ranks: Bools = rows.is_computed & (rows.family == Family.KINKED)
        self.ranks &= rows.any_by_node(judged & rows.is_float & rows.is_output)[rows.node]
        decided = rows.is_discrete & rows.paired & (rows.family != Family.TEST)
        self.made: Bools = decided & rows.is_computed & (takes_inexact | self.ranks)
        self.made &= ~self._by_another_operator(self.made)
        after_inexact = np.maximum.accumulate(inexact)
        rewritten = self._by_rewritten_code(decided & after_inexact & (rows.error > 0))
        rewritten |= sampled_otherwise(rows)
        self.made |= rewritten
        self.ranks |= rewritten
        # A choice that no weight follows, as for an accuracy, changes nothing that matters.
        weights = np.flatnonzero(rows.is_parameter & (rows.phase == Phase.FORWARD))
        steers = self.made & takes_inexact & (np.arange(len(rows)) < weights.max(initial=0))
        self.may_have_flipped: Bools = np.maximum.accumulate(steers)

        resized = rows.measures.other_shape & ~rows.stats_only
        # Statistics may miss the flip itself, and show only what is later counted or indexed.
        follows = np.maximum.accumulate(self.made & rows.stats_only) & (decided | resized)
        unrecorded = decided & rows.is_output & takes_inexact & (flow.origin == ABSENT)
        routed = self._routed_otherwise(resized & ~rows.is_output & after_inexact)
        shows = self.made | follows | unrecorded | routed
        self.flips: Bools = shows & judged & (rows.error > 0) & ~rows.is_parameter
        self.after_flip: Bools = until_realigned(rows, self.flips)

    def _by_another_operator(self, chosen: Bools) -> Bools:
        """An `argmin` gives the same statistics as an `argmax`."""
        rows = self._rows
        other = chosen & rows.alignment.substituted[rows.node]
        other[other] = [self._differ(node, node) for node in rows.node[other]]
        return other

    def _by_rewritten_code(self, candidates: Bools) -> Bools:
        """Indices that each run took from a ranking of its own, which has no counterpart."""
        rows, found = self._rows, candidates.copy()
        if found.any():
            makers = [take(rows.node, run.producer, ABSENT) for run in rows.runs]
            ranks = (rows.node_family == Family.KINKED) & ~rows.node_paired
            found &= take(ranks, makers[0], False) & take(ranks, makers[1], False)
            pairs = zip(makers[0][found], makers[1][found], strict=True)
            found[found] = [not self._differ(*nodes) for nodes in pairs]
        return found

    def _differ(self, target_node: int, golden_node: int) -> bool:
        target, golden = self._rows.runs
        return plain_name(target.operator(target_node)) != plain_name(golden.operator(golden_node))

    def _routed_otherwise(self, resized: Bools) -> Bools:
        """Where only modules are recorded, a flip shows as a few tokens more or fewer for one."""
        routed = resized & (not self._rows.has_operators)
        if routed.any():
            shapes = (side[routed] for side in self._rows.alignment.slot_columns("shape", ()))
            routed[routed] = [
                len(target) == 2
                and target[1:] == golden[1:]
                and abs(target[0] - golden[0]) <= 3 + golden[0] / 8
                for target, golden in zip(*shapes, strict=True)
            ]
        return routed
