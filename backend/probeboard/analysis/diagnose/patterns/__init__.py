"""Says what a difference looks like, from the best evidence that there is."""

from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.patterns.from_summaries import Summaries
from probeboard.analysis.diagnose.patterns.from_tensors import Tensors
from probeboard.analysis.measure.measures import load_tensor
from probeboard.analysis.results import Statement
from probeboard.core.errors import InputError

_MOST_ELEMENTS = 1 << 24  # the search holds a few copies of both tensors


def pattern_of(facts: Facts, row: int, bound: float, is_reshaped: bool) -> Statement | None:
    """`bound` is the error that may be left once the pattern is taken out."""
    if not (is_reshaped or facts.error[row]):
        return None  # only a checksum tells the values apart
    tolerance = bound if is_reshaped else min(bound, facts.error[row] / 3)
    summaries = Summaries(facts, row, tolerance)
    if facts.alignment.slot_column("masked")[row]:
        return summaries.masks()
    tensors = _tensors(facts, row, tolerance)
    if tensors is None:
        if is_reshaped:
            return None
        return summaries.exact_pattern() or summaries.other_tensor() or summaries.loose_pattern()
    return tensors.exact_pattern() or summaries.other_tensor() or tensors.loose_pattern()


def _tensors(facts: Facts, row: int, tolerance: float) -> Tensors | None:
    alignment = facts.alignment
    sides = (
        (alignment.target, int(alignment.target_slot[row])),
        (alignment.golden, int(alignment.golden_slot[row])),
    )
    sizes = {trace.slots.size[slot] for trace, slot in sides}
    if len(sizes) > 1 or not 1 < sizes.pop() <= _MOST_ELEMENTS:
        return None
    if not all(trace.slots.location[slot] for trace, slot in sides):
        return None
    try:
        target, golden = (
            load_tensor(*side).reshape(side[0].slots.shape[side[1]]) for side in sides
        )
    except InputError:
        return None  # measuring has reported it
    if "c" in (target.dtype.kind, golden.dtype.kind):
        return None
    return Tensors(target, golden, float(facts.measures.scale[row]), tolerance)
