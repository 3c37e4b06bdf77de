"""The largest error that each computed value may have without being a suspect."""

import numpy as np

from probeboard.analysis.diagnose import lineage
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import COMPOUND, Family
from probeboard.analysis.diagnose.noise import Noise
from probeboard.analysis.measure import Evidence
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Floats, take

ANYTHING = 1e12  # a bound that only NaN or Inf exceeds

# Healthy errors stay within these multiples of what is expected, in forward and in backward.
_MARGINS, _BLIND_MARGINS = (2.5, 3.0), (2.0, 2.8)
_UNSEEN = 1.6  # times more, where the code that made the value is not known
_REDUCED = 4.0
_ALL_ERROR = 0.5  # a value with this much says nothing of the call that made it
_SIGNIFICANT = 0.1  # a value with less is mostly what it should be
_BEYOND_LINEAR = 3.0  # times more, where the expected error is that large
_SAME_VALUE = 2.0  # a view that reorders elements gets a fresh estimate from its sketch
# An operator can bring out an error that large exact elements hid in its input, but only so far.
_MOST_HIDDEN = {Family.COPY: 1.0, Family.SUM: 1.5, Family.SMOOTH: 2.0, Family.KINKED: 2.0}
_MOST_HIDDEN_ELSEWHERE = 16.0
_MOST_ANGLE_ERROR = 0.03  # an angle that is rounded by more has lost what it encodes


def bounds(facts: Facts, noise: Noise) -> Floats:
    bound = np.where(facts.is_float, _float_bounds(facts, noise), _exact_bounds(facts, noise))
    resized = facts.measures.other_shape & ~facts.is_blind
    bound[resized] = ANYTHING * noise.choices.after_flip[resized]
    bound[noise.node_has_other_indices[facts.node] & facts.is_output] = ANYTHING
    by_checksum = facts.measures.evidence == Evidence.CHECKSUM
    bound[by_checksum] = (facts.is_output & (noise.node_given[facts.node] > 0))[by_checksum]
    bound = np.minimum(bound, _as_computed(facts, noise))
    before = take(facts.error, facts.origin, 0.0)
    again = np.where(before > _ALL_ERROR, ANYTHING, _SAME_VALUE * before)
    return np.where(noise.is_repeat, np.maximum(again, bound), bound)


def bounds_at_level_of(facts: Facts, noise: Noise, row: int) -> Floats:
    """What the bounds would be if errors had stayed as they were at this row."""
    level = np.maximum(noise.level[row], np.maximum.accumulate(noise.rounding) / 2)
    bound = _margins(facts) * noise.conditioning.gain * noise.conditioning.underflow * level
    return np.where(facts.is_discrete | (facts.measures.evidence == Evidence.CHECKSUM), 0, bound)


def _as_computed(facts: Facts, noise: Noise) -> Floats:
    """A gradient that one operator computed whole has that error still when the weight gets it."""
    seen = noise.judged & facts.is_backward & facts.is_output & facts.is_float
    seen &= (facts.measures.evidence >= Evidence.SKETCH) & (facts.breadth > 2)
    if not (stored := seen & (facts.kind == CallKind.GRADIENTS)).any():
        return np.full(len(seen), np.inf)
    computed = seen & (facts.kind == CallKind.OPERATOR)
    source = lineage.same_on_one_side(
        facts.golden_flow, facts.alignment.golden_slot, stored, computed
    )
    rounding = noise.rounding * noise.conditioning.underflow
    return _SAME_VALUE * (take(facts.error, source, np.inf) + rounding)


def _margins(facts: Facts) -> Floats:
    margins = np.array([_MARGINS, _BLIND_MARGINS])
    margin = margins[facts.is_blind.astype(int), facts.is_backward.astype(int)] * facts.slack
    # A gradient that is summed over many places rests on a few elements' unseen errors.
    margin[facts.is_blind & facts.is_reduced_gradient] *= _REDUCED
    is_result = facts.is_computed | facts.is_output & (facts.kind == CallKind.MODULE)
    is_known = is_result & ~np.isin(facts.family, COMPOUND)
    margin_by_row: Floats = np.where(is_known, margin, _UNSEEN * margin)
    return margin_by_row


def _float_bounds(facts: Facts, noise: Noise) -> Floats:
    margin = _margins(facts)
    hidden = np.array([_MOST_HIDDEN.get(one, _MOST_HIDDEN_ELSEWHERE) for one in Family])
    at_most = np.minimum(noise.expected, hidden[facts.family] * noise.local)
    is_operator = facts.is_computed & (facts.kind == CallKind.OPERATOR)
    bound = margin * np.where(is_operator, at_most, noise.expected)
    bound[noise.local > _ALL_ERROR] *= _BEYOND_LINEAR
    bound[noise.incoming > _ALL_ERROR] = ANYTHING

    # Rounding moves a share of the elements across a jump, and changes each of them wholly.
    is_seen = facts.is_backward & facts.is_computed
    at_jump = np.where(is_seen, noise.node_saved[facts.node], noise.incoming)
    crossed = np.where(at_jump > 0, 2 * np.sqrt(at_jump) + 1.5 / facts.breadth, 0.0)
    bound = np.where(facts.crosses_jump, np.maximum(bound, crossed), bound)

    is_angle = facts.is_computed & (facts.family == Family.PERIODIC) & ~facts.is_backward
    unamplified = np.maximum(margin * noise.incoming, _MOST_ANGLE_ERROR)
    bound = np.where(is_angle, np.minimum(bound, unamplified), bound)

    # Rounding does not wipe out a whole value, unless that is itself little but rounding.
    is_wiped = facts.is_all_zero & (facts.size > 1) & (noise.local < _SIGNIFICANT)
    bound = np.where(is_wiped & ~noise.choices.after_flip, np.minimum(bound, 0.25), bound)

    # An optimizer's state comes from unrecorded steps, and it divides rounding by rounding.
    is_opaque = (facts.phase == Phase.OPTIMIZER) & (facts.kind == CallKind.OPERATOR)
    is_opaque &= facts.gradient_taken_up == ABSENT
    is_judged = facts.is_output & (facts.axes > 1)
    loosely = np.where(is_judged, np.maximum(bound, 4 * np.sqrt(noise.expected)), ANYTHING)
    return np.where(is_opaque, loosely, bound)


def _exact_bounds(facts: Facts, noise: Noise) -> Floats:
    """Integers and flags must be equal, unless they are chosen by inexact values."""
    choices = noise.choices
    # Ties are as common as the error is large beside the spread of the values.
    flatness = facts.most_by_node(facts.flatness, facts.is_float & ~facts.is_output)[facts.node]
    tied = 4 * np.sqrt((noise.incoming + noise.rounding) * flatness) + 3 / np.sqrt(facts.size)
    chosen = np.where(choices.ranks, ANYTHING, tied)  # the ranked values are judged instead
    is_number = ~facts.is_tensor & facts.is_output
    bound = np.where(is_number, _MARGINS[0] * noise.expected, ANYTHING * choices.after_flip)
    return np.where(choices.made, chosen, bound)
