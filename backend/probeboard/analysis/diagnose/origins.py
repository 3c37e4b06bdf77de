"""Follows a wrong value, or a missing gradient, back to the code that is the cause of it."""

from collections.abc import Iterator

import numpy as np

from probeboard.analysis.diagnose.dataflow import Dataflow
from probeboard.analysis.diagnose.rows import FLOAT32_NOISE, Rows, Run
from probeboard.core.operators import Family
from probeboard.trace import MAX, MIN, CallKind, Phase, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Ints, take

_LONGEST_CHAIN = 16
_BLIND_TO_ORDER = (Family.MOVE, Family.COPY, Family.RANDOM, Family.SMOOTH, Family.KINKED)
_LEAST_REORDERING = 1e-3  # of the error that follows


def one_sided_producer(rows: Rows, row: int) -> int:
    """The node that made this value on one side, if the other side has no such call."""
    for producers in (run.producer for run in rows.runs):
        made = row
        for _ in range(_LONGEST_CHAIN):  # through the modules that only handed it on
            made = int(producers[made])
            if made == ABSENT or not rows.node_holds[rows.node[made]]:
                break
        if made != ABSENT and _is_own_work_of_one_side(rows, int(rows.node[made])):
            return int(rows.node[made])
    return ABSENT


def handing_module(rows: Rows, row: int) -> int:
    """For a call's input, the module whose own code passed it in. ABSENT for the caller's."""
    pair = _pair(rows, row)
    node = int(rows.node_parent[rows.node[row]])
    while node != ABSENT:
        inputs = rows.inputs_of(node)
        # A reordering keeps the fingerprint, but the value that it was given is not yet wrong.
        wrong = [one for one in inputs if rows.error[one] >= rows.error[row] / 2]
        if not any(_pair(rows, one) == pair for one in wrong):
            break
        node = int(rows.node_parent[node])
    return node


def hidden_reordering(rows: Rows, row: int, changed: Bools) -> int:
    """A call that may have put an input of this row's call in another order, unseen by statistics.

    It gives the same statistics as it took, and runs on one side only or with other arguments.
    """
    is_changed = rows.any_by_node(changed)
    for start in rows.of_node(rows.node[row]):
        if rows.is_output[start] or not rows.is_tensor[start] or rows.is_parameter[start]:
            continue
        for producers in (run.producer for run in rows.runs):
            for node in _chain_of_moves(rows, start, producers):
                if is_changed[node] or _is_own_work_of_one_side(rows, node):
                    return node
    return ABSENT


def reordered_value(rows: Rows, row: int) -> int:
    """A value shortly before this row whose statistics betray another order of its elements.

    Where two runs agree to the bit, a sum that differs only by rounding was taken in another order.
    """
    target, golden = rows.alignment.target, rows.alignment.golden
    is_rounded = target.statistics_roundoff or golden.statistics_roundoff
    differing = np.flatnonzero(
        rows.measures.differs[:row] & rows.comparable[:row] & rows.is_float[:row]
    )
    if not len(differing) or rows.error[row] < _LEAST_REORDERING or is_rounded:
        return ABSENT
    first = int(differing[0])
    same_extremes = all(np.equal(*rows.statistic(which))[first] for which in (MAX, MIN))
    is_near = rows.node[row] - rows.node[first] <= _LONGEST_CHAIN
    is_exact = rows.roundoff[first] < FLOAT32_NOISE and rows.error[first:row].max() < FLOAT32_NOISE
    return first if same_extremes and is_near and is_exact else ABSENT


def unproven_result(rows: Rows, row: int) -> int:
    """For the result of an element-wise sum or product, that of the one layer which fed it.

    Such an operator is hardly ever wrong, but it is the first to depend on the order of what that
    layer gave, which statistics do not show. ABSENT unless just one layer is in question.
    """
    node = int(rows.node[row])
    operands = rows.inputs_of(node)
    operands = [one for one in operands if rows.is_float[one] and rows.size[one] > 1]
    is_elementwise = rows.node_family[node] in (Family.SUM, Family.PRODUCT) and len(operands) == 2
    if not is_elementwise or rows.is_backward[row] or rows.is_parameter[operands].any():
        return ABSENT
    results = {_layer_result_behind(rows, operand) for operand in operands} - {ABSENT}
    return results.pop() if len(results) == 1 else ABSENT


def _layer_result_behind(rows: Rows, row: int) -> int:
    """Through calls whose statistics are the same in any order."""
    for _ in range(_LONGEST_CHAIN):
        if (row := int(rows.target.producer[row])) == ABSENT:
            break
        node = int(rows.node[row])
        own = rows.of_node(node)
        if rows.node_holds[node]:
            continue
        if rows.node_family[node] not in _BLIND_TO_ORDER:
            is_layer = rows.family[row] == Family.CONTRACTION and rows.is_parameter[own].any()
            return row if is_layer and rows.node_paired[node] else ABSENT
        row = own[0]
    return ABSENT


def unrecorded_consumer(rows: Rows, flow: Dataflow, row: int) -> int:
    """For a gradient that arrives from nowhere: a forward call that took the value, and whose
    backward call is not in both dumps."""
    if (forward := rows.node_forward[rows.node[row]]) == ABSENT:
        return ABSENT
    given = [one for one in rows.of_node(forward) if rows.is_output[one] and rows.is_float[one]]
    has_backward = np.isin(rows.node, rows.node_forward[rows.node_paired])
    takes = np.isin(flow.origin, given) & ~rows.is_output & ~rows.is_backward & ~has_backward
    takes &= (rows.kind == CallKind.OPERATOR) & ~np.isin(rows.family, (Family.COPY, Family.MOVE))
    return int(rows.node[takes][0]) if takes.any() else ABSENT


def _chain_of_moves(rows: Rows, row: int, producers: Ints) -> Iterator[int]:
    for _ in range(_LONGEST_CHAIN):
        if (row := int(producers[row])) == ABSENT:
            return
        node = int(rows.node[row])
        if rows.node_holds[node]:
            continue
        if rows.node_family[node] not in (Family.MOVE, Family.COPY):
            return
        if rows.node_family[node] == Family.MOVE:
            yield node
        row = rows.of_node(node)[0]


def _is_own_work_of_one_side(rows: Rows, node: int) -> bool:
    run, other = rows.runs[:: 1 if rows.target.call[node] != ABSENT else -1]
    calls, call = run.trace.calls, run.call[node]
    is_recorded_there = calls.kind[call] in other.trace.calls.kind
    is_extra = calls.artefact[call] or calls.repeats[call] != ABSENT
    is_recorded_there &= not rows.node_compiled[node]
    return not rows.node_paired[node] and is_recorded_there and not is_extra


def outermost_one_sided(rows: Rows, node: int) -> int:
    """The largest call around a one-sided node that is one-sided too."""
    while (parent := int(rows.node_parent[node])) != ABSENT and not rows.node_paired[parent]:
        node = parent
    return node


def one_sided_operators(rows: Rows, module: int) -> tuple[list[int], list[int]]:
    """The operators that a module runs only in the target, and those only in the golden run."""
    alone = (rows.node_parent == module) & ~rows.node_paired & (rows.node_kind == CallKind.OPERATOR)
    target, golden = (np.flatnonzero(alone & (run.call != ABSENT)).tolist() for run in rows.runs)
    return target, golden


def one_sided_makers(rows: Rows, row: int) -> tuple[list[int], list[int]]:
    """The operators, of one run only, that lead up to this row's value in each run."""
    target, golden = (_makers(rows, run, row) for run in rows.runs)
    return target, golden


def _makers(rows: Rows, run: Run, row: int) -> list[int]:
    found: set[int] = set()
    waiting = [row if rows.is_output[row] else int(run.producer[row])]
    while waiting and len(found) < _LONGEST_CHAIN:
        if (made := waiting.pop()) == ABSENT or run.slot[made] == ABSENT:
            continue
        node = int(run.node_of_call[run.trace.slots.call[run.slot[made]]])
        if rows.node_holds[node]:
            waiting.append(int(run.producer[made]))
        elif not rows.node_paired[node] and node not in found:
            found.add(node)
            waiting += (int(run.producer[one]) for one in rows.inputs_of(node))
    return sorted(found)


def _pair(rows: Rows, row: int) -> tuple[object, ...]:
    """Equal for rows that hold the same two values."""
    return tuple(
        None
        if run.slot[row] == ABSENT
        else (run.flow.fingerprint[run.slot[row]], run.form(row).requires_grad)
        for run in rows.runs
    )


def gradients_of_one_side(rows: Rows) -> Bools:
    """Gradients that one run lacks, though it has others: a weight's, or a layer's input's."""
    target, golden = (kind == ValueKind.TENSOR for kind in rows.alignment.slot_columns("kind", -1))
    is_gradient = rows.kind == CallKind.GRADIENTS
    alone: Bools = is_gradient & (target != golden) & (is_gradient & target & golden).any()
    of_input = rows.is_backward & rows.is_output & (rows.kind == CallKind.MODULE)
    return of_shared_weights(rows, alone) | _behind_the_cut(rows, of_input & (target != golden))


def _behind_the_cut(rows: Rows, lacking: Bools) -> Bools:
    """Tools differ in which inputs' gradients they record, so forward must show the cut too."""
    if not lacking.any() or not (cuts := graph_cuts(rows)):
        return np.zeros_like(lacking)
    cut, modules = cuts[0], rows.alignment.call_column("module")[rows.node]
    is_input_of_a_layer = not rows.is_output[cut] and rows.family[cut] == Family.CONTRACTION
    behind: Bools = lacking & (modules == modules[cut])
    return behind & (is_input_of_a_layer or bool(rows.is_backward[cut]))


def of_shared_weights(rows: Rows, lone: Bools) -> Bools:
    """Those of these one-sided rows that are about a weight which both runs have."""
    if not lone.any():
        return lone
    shared = np.zeros_like(lone)
    weights = rows.is_parameter & rows.paired & (rows.kind == CallKind.MODULE)
    for run in rows.runs:
        known = set(run.weight_names(weights))
        own = lone & (run.slot != ABSENT)
        shared[own] = [name in known for name in run.weight_names(own)]
    return shared


def graph_cuts(rows: Rows) -> list[int]:
    """The rows that autograd tracks on one side only."""
    alignment = rows.alignment
    target, golden = alignment.form_columns(lambda form: form.requires_grad, None)
    forward = (rows.phase == Phase.FORWARD) & rows.is_float & rows.comparable
    tracked = forward & target.astype(bool) & golden.astype(bool)
    is_known = np.logical_and(
        *alignment.form_columns(lambda f: f.requires_grad is not None, False)
    ).astype(bool)
    differs = forward & (target != golden) & is_known
    if not (tracked & rows.is_output).any():
        return []  # a framework that has no such flag
    for run in rows.runs:  # checkpointing runs its first pass without autograd
        differs &= ~is_recomputed(run)[rows.node]
    # So does a custom function. Nothing is cut unless the value leaves it untracked.
    meets_tracked = ~rows.is_output & rows.any_by_node(tracked & rows.is_output)[rows.node]
    leaves = rows.is_output & (rows.kind == CallKind.MODULE)
    cuts = np.flatnonzero(differs & (meets_tracked | leaves | rows.is_parameter))
    return cuts.tolist() or _cut_within_a_module(rows, tracked)


def is_recomputed(run: Run) -> Bools:
    """By node: whether this run makes the call again in backward."""
    calls = run.trace.calls
    return take(np.isin(np.arange(len(calls)), calls.repeats), run.call, False)


def _cut_within_a_module(rows: Rows, tracked: Bools) -> list[int]:
    """With no operators to show it: the input of a module that gives it a gradient in one run."""
    if rows.has_operators:
        return []
    lacking = rows.is_backward & rows.is_output & (rows.kind == CallKind.MODULE) & ~rows.paired
    lacking &= rows.node_paired[rows.node] & ~rows.node_holds[rows.node]
    takes_tracked = rows.any_by_node(tracked & ~rows.is_output & ~rows.is_parameter)
    lacking &= take(takes_tracked, rows.node_forward, False)[rows.node]
    return [int(lacking.argmax())] if lacking.any() else []
