"""How much error rounding explains in each row.

The run has a noise level. It starts at the roundoff of the dtypes in use, and creeps up with the
errors accepted so far. A row's bound is a multiple of the level as it stood at that row.
"""

import numpy as np

from probeboard.analysis.align.alignment import invert
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.measure import Evidence
from probeboard.trace import Phase, Role, dtypes
from probeboard.trace.arrays import ABSENT, Floats, Ints, take

FLOAT32_NOISE = 1e-6  # what reordering float32 arithmetic causes
FORWARD_MARGIN, BACKWARD_MARGIN = 4.0, 6.0
PARAMETER_MARGIN = 2.5  # a cast of the weight, then the rounding of its statistic
MAX_CREEP = 1.5  # for each output
MAX_LEVEL = 0.1
AMPLIFICATION = 2.5  # of an accepted input error by one call; squaring doubles it
DRIFT_PER_STEP = 8.0  # roundoffs by which healthy weights can part in a step

_SUMS = frozenset({"add", "sub", "rsub", "sum", "mean", "cumsum", "all_reduce", "reduce"})
_SUMS_IN_BACKWARD = frozenset({"softmax", "log_softmax", "expand", "repeat", "broadcast_to"})
# Near its kink, rounding moves an element to the other branch and changes it wholly.
_KINKED = frozenset(
    {"relu", "relu6", "leaky_relu", "hardtanh", "abs", "clamp", "max", "min", "amax", "amin"}
    | {"maximum", "minimum", "max_pool1d", "max_pool2d", "max_pool3d"}
)


def bounds(facts: Facts) -> Floats:
    measures = facts.measures
    # A narrow dtype passes no error on where its elements are known to be equal.
    may_differ = measures.differs | (measures.evidence == Evidence.STATISTICS)
    passed_on = np.maximum.accumulate(np.where(may_differ, facts.roundoff, 0.0))
    precision = np.maximum(np.maximum(passed_on, facts.roundoff), FLOAT32_NOISE)
    drift = _drift(facts, precision)
    slack = _slack(facts)
    margin = np.where(facts.phase == Phase.FORWARD, FORWARD_MARGIN, BACKWARD_MARGIN)

    computed = facts.judged & measures.differs & ~facts.is_parameter & ~facts.is_argument
    computed &= measures.evidence != Evidence.CHECKSUM
    level = _levels(facts, np.flatnonzero(computed), np.maximum(precision, drift), margin, slack)
    bound = margin * slack * level
    flips = (facts.phase == Phase.OPTIMIZER) | (facts.phase == Phase.BACKWARD) & facts.runs(_KINKED)
    bound = np.where(flips & facts.is_output, np.maximum(bound, 2 * np.sqrt(level)), bound)
    bound = np.where(facts.is_parameter, _parameter_bounds(facts, precision, drift), bound)
    bound[facts.is_argument] = FLOAT32_NOISE
    bound[facts.is_discrete | (measures.evidence == Evidence.CHECKSUM) | measures.other_shape] = 0
    _excuse_inherited(facts, np.flatnonzero(computed), bound)
    return bound


def _levels(facts: Facts, rows: Ints, floor: Floats, margin: Floats, slack: Floats) -> Floats:
    levels = np.zeros(len(floor))
    rows = rows[facts.is_output[rows] & ~facts.is_discrete[rows]]
    level = 0.0
    columns = (rows, facts.measures.error[rows] / slack[rows], floor[rows], margin[rows])
    for row, error, at_least, allowed in zip(*(column.tolist() for column in columns), strict=True):
        levels[row] = level = max(level, at_least)
        if error > allowed * level:
            break  # what follows a fault says nothing about rounding
        level = max(level, min(error, MAX_CREEP * level, MAX_LEVEL))
    return np.maximum(np.maximum.accumulate(levels), floor)


@np.errstate(all="ignore")
def _slack(facts: Facts) -> Floats:
    """The factor by which a row is worse conditioned than an ordinary large tensor."""
    alignment = facts.alignment
    magnitude = alignment.slot_columns("magnitude", np.nan)[1]
    is_masked_statistic = alignment.slot_column("masked") & (
        facts.measures.evidence == Evidence.STATISTICS
    )
    size = np.where(is_masked_statistic, 1, np.maximum(alignment.slot_column("size"), 1))
    few_elements = 1 + np.where(facts.phase == Phase.FORWARD, 2, 8) / np.sqrt(size)

    # A sum is as exact as its terms, however small it comes out.
    floats = (facts.roundoff > 0) & facts.judged
    terms = facts.worst_in_call(magnitude, floats & ~facts.is_output)
    is_sum = facts.runs(_SUMS) & (facts.phase != Phase.BACKWARD)
    is_sum |= facts.runs(_SUMS_IN_BACKWARD) & (facts.phase == Phase.BACKWARD)
    terms = np.where(is_sum & facts.is_output, terms, 0.0)
    # The terms of a gradient are not recorded; those of its siblings are of a like size.
    gradients = floats & facts.is_output & (facts.phase == Phase.BACKWARD)
    terms = np.where(gradients, np.fmax(terms, facts.worst_in_call(magnitude, gradients)), terms)

    smallest = take(
        alignment.target.slots.by_form(
            lambda form: dtypes.float_format(form.dtype).smallest, float
        ),
        alignment.target_slot,
        0.0,
    )
    magnitude = np.where(magnitude > 0, magnitude, alignment.slot_columns("magnitude", 0.0)[0])
    underflow = smallest / facts.roundoff
    return few_elements * np.fmax(np.nan_to_num(np.fmax(terms, underflow) / magnitude, posinf=1), 1)


def _drift(facts: Facts, precision: Floats) -> float:
    """How far the weights have parted over earlier steps, as far as rounding can explain it."""
    errors = facts.measures.error[facts.is_parameter & facts.judged]
    errors = errors[np.isfinite(errors)]
    step = facts.alignment.target.step
    if not step or not len(errors):
        return 0.0
    explicable = min(DRIFT_PER_STEP * step * precision.max(), MAX_LEVEL / 2)
    return float(min(np.quantile(errors, 0.75), explicable))


@np.errstate(all="ignore")
def _parameter_bounds(facts: Facts, precision: Floats, drift: float) -> Floats:
    alignment = facts.alignment
    slots = alignment.target.slots
    # An operator may be handed a widened copy, so the module's own record sets the precision.
    owner = take(invert(alignment.target_slot, len(slots)), facts.parameter_slot, ABSENT)
    is_declared = take(slots.role, facts.parameter_slot, -1) == Role.PARAMETER
    stored = np.where(is_declared, take(facts.roundoff, owner, 0.0), precision)
    bound = PARAMETER_MARGIN * np.maximum(stored, facts.roundoff)
    if not alignment.target.step or not facts.is_parameter.any():
        return bound
    # A bias that began at zero is nothing but its updates, so it is judged beside the others.
    magnitude = alignment.slot_columns("magnitude", np.nan)[1]
    typical = np.median(np.nan_to_num(magnitude[facts.is_parameter]))
    smallness = np.fmax(np.nan_to_num(typical / magnitude, posinf=1), 1)
    bounds: Floats = np.maximum(bound, FORWARD_MARGIN * max(drift, precision.max())) * smallness
    return bounds


def _excuse_inherited(facts: Facts, rows: Ints, bound: Floats) -> None:
    """An error that was accepted where it arose is accepted downstream too."""
    error, node = facts.measures.error, facts.alignment.node
    rows = rows[(error[rows] > bound[rows]) & np.isfinite(error[rows])]
    first_row = np.searchsorted(node, node[rows])
    for row, first in zip(rows.tolist(), first_row.tolist(), strict=True):
        if facts.is_output[row]:
            sources = [other for other in range(first, row) if not facts.is_output[other]]
        else:
            sources = [] if facts.producer[row] == ABSENT else [facts.producer[row]]
        accepted = [
            other for other in sources if facts.judged[other] and error[other] <= bound[other]
        ]
        incoming = max((error[other] for other in accepted), default=0.0)
        if facts.is_discrete[row] and any(facts.measures.differs[other] for other in accepted):
            bound[row] = error[row]  # a near-tie fell the other way
        bound[row] = max(bound[row], AMPLIFICATION * incoming)
        if error[row] > bound[row] and facts.is_output[row]:
            return  # from here on, errors are inherited from a fault
