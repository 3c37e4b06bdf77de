"""Follows a wrong value back from the call that shows it to the code that made it."""

from collections.abc import Iterator

import numpy as np

from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import Family
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE
from probeboard.trace import MAX, MIN, CallKind
from probeboard.trace.arrays import ABSENT, Bools, Ints

_LONGEST_CHAIN = 16
_BLIND_TO_ORDER = (Family.MOVE, Family.COPY, Family.RANDOM, Family.SMOOTH, Family.KINKED)
_LEAST_REORDERING = 1e-3  # of the error that follows


def one_sided_producer(facts: Facts, row: int) -> int:
    """The node that made this value on one side, if the other side has no such call."""
    for producers in facts.producers:
        made = row
        for _ in range(_LONGEST_CHAIN):  # through the modules that only handed it on
            made = int(producers[made])
            if made == ABSENT or not facts.node_holds[facts.node[made]]:
                break
        if made != ABSENT and _is_own_work_of_one_side(facts, int(facts.node[made])):
            return int(facts.node[made])
    return ABSENT


def handing_module(facts: Facts, row: int) -> int:
    """For a call's input, the module whose own code passed it in. ABSENT for the caller's."""
    pair = _pair(facts, row)
    node = int(facts.alignment.parent[facts.node[row]])
    while node != ABSENT:
        inputs = [one for one in facts.rows_of(node) if not facts.is_output[one]]
        # A reordering keeps the fingerprint, but the value that it was given is not yet wrong.
        wrong = [one for one in inputs if facts.error[one] >= facts.error[row] / 2]
        if not any(_pair(facts, one) == pair for one in wrong):
            break
        node = int(facts.alignment.parent[node])
    return node


def hidden_reordering(facts: Facts, row: int, changed: Bools) -> int:
    """A call that may have put an input of this row's call in another order, unseen by statistics.

    It gives the same statistics as it took, and runs on one side only or with other arguments.
    """
    is_changed = facts.any_by_node(changed)
    for start in facts.rows_of(facts.node[row]):
        if facts.is_output[start] or not facts.is_tensor[start] or facts.is_parameter[start]:
            continue
        for producers in facts.producers:
            for node in _chain_of_moves(facts, start, producers):
                if is_changed[node] or _is_own_work_of_one_side(facts, node):
                    return node
    return ABSENT


def reordered_value(facts: Facts, row: int) -> int:
    """A value shortly before this row whose statistics betray another order of its elements.

    Where two runs agree to the bit, a sum that differs only by rounding was taken in another order.
    """
    target, golden = facts.alignment.target, facts.alignment.golden
    is_rounded = target.statistics_roundoff or golden.statistics_roundoff
    differing = np.flatnonzero(
        facts.measures.differs[:row] & facts.comparable[:row] & facts.is_float[:row]
    )
    if not len(differing) or facts.error[row] < _LEAST_REORDERING or is_rounded:
        return ABSENT
    first = int(differing[0])
    same_extremes = all(np.equal(*facts.statistic(which))[first] for which in (MAX, MIN))
    is_near = facts.node[row] - facts.node[first] <= _LONGEST_CHAIN
    is_exact = (
        facts.roundoff[first] < FLOAT32_NOISE and facts.error[first:row].max() < FLOAT32_NOISE
    )
    return first if same_extremes and is_near and is_exact else ABSENT


def unproven_result(facts: Facts, row: int) -> int:
    """For the result of an element-wise sum or product, that of the one layer which fed it.

    Such an operator is hardly ever wrong, but it is the first to depend on the order of what that
    layer gave, which statistics do not show. ABSENT unless just one layer is in question.
    """
    node = int(facts.node[row])
    operands = [one for one in facts.rows_of(node) if not facts.is_output[one]]
    operands = [one for one in operands if facts.is_float[one] and facts.size[one] > 1]
    is_elementwise = facts.node_family[node] in (Family.SUM, Family.PRODUCT) and len(operands) == 2
    if not is_elementwise or facts.is_backward[row] or facts.is_parameter[operands].any():
        return ABSENT
    results = {_layer_result_behind(facts, operand) for operand in operands} - {ABSENT}
    return results.pop() if len(results) == 1 else ABSENT


def _layer_result_behind(facts: Facts, row: int) -> int:
    """Through calls whose statistics are the same in any order."""
    for _ in range(_LONGEST_CHAIN):
        if (row := int(facts.producers[0][row])) == ABSENT:
            break
        node = int(facts.node[row])
        rows = facts.rows_of(node)
        if facts.node_holds[node]:
            continue
        if facts.node_family[node] not in _BLIND_TO_ORDER:
            is_layer = facts.family[row] == Family.CONTRACTION and facts.is_parameter[rows].any()
            return row if is_layer and facts.node_paired[node] else ABSENT
        row = rows[0]
    return ABSENT


def unrecorded_consumer(facts: Facts, row: int) -> int:
    """For a gradient that arrives from nowhere: a forward call that took the value, and whose
    backward call is not in both dumps."""
    if (forward := facts.node_forward[facts.node[row]]) == ABSENT:
        return ABSENT
    given = [one for one in facts.rows_of(forward) if facts.is_output[one] and facts.is_float[one]]
    has_backward = np.isin(facts.node, facts.node_forward[facts.node_paired])
    takes = np.isin(facts.origin, given) & ~facts.is_output & ~facts.is_backward & ~has_backward
    takes &= (facts.kind == CallKind.OPERATOR) & ~np.isin(facts.family, (Family.COPY, Family.MOVE))
    return int(facts.node[takes][0]) if takes.any() else ABSENT


def _chain_of_moves(facts: Facts, row: int, producers: Ints) -> Iterator[int]:
    for _ in range(_LONGEST_CHAIN):
        if (row := int(producers[row])) == ABSENT:
            return
        node = int(facts.node[row])
        if facts.node_holds[node]:
            continue
        if facts.node_family[node] not in (Family.MOVE, Family.COPY):
            return
        if facts.node_family[node] == Family.MOVE:
            yield node
        row = facts.rows_of(node)[0]


def _is_own_work_of_one_side(facts: Facts, node: int) -> bool:
    alignment = facts.alignment
    in_target = alignment.target_call[node] != ABSENT
    trace, other = (alignment.target, alignment.golden)[:: 1 if in_target else -1]
    call = (alignment.target_call if in_target else alignment.golden_call)[node]
    is_recorded_there = trace.calls.kind[call] in other.calls.kind
    is_extra = trace.calls.artefact[call] or trace.calls.repeats[call] != ABSENT
    return not facts.node_paired[node] and is_recorded_there and not is_extra


def outermost_one_sided(facts: Facts, node: int) -> int:
    """The largest call around a one-sided node that is one-sided too."""
    while (parent := int(facts.alignment.parent[node])) != ABSENT and not facts.node_paired[parent]:
        node = parent
    return node


def one_sided_operators(facts: Facts, module: int) -> tuple[list[str], list[str]]:
    """The operators that a module runs only in the target, and those only in the golden run."""
    alignment = facts.alignment
    alone = (
        (alignment.parent == module) & ~facts.node_paired & (facts.node_kind == CallKind.OPERATOR)
    )
    ours, theirs = (
        [trace.calls.operator[call] for call in calls[alone].tolist() if call != ABSENT]
        for trace, calls in (
            (alignment.target, alignment.target_call),
            (alignment.golden, alignment.golden_call),
        )
    )
    return ours, theirs


def _pair(facts: Facts, row: int) -> tuple[object, ...]:
    """Equal for rows that hold the same two values."""
    return tuple(
        None
        if slot == ABSENT
        else (flow.fingerprint[slot], flow.trace.slots.form_of(slot).requires_grad)
        for flow, slot in (
            (facts.target_flow, int(facts.alignment.target_slot[row])),
            (facts.golden_flow, int(facts.alignment.golden_slot[row])),
        )
    )
