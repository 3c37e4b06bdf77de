"""Finds differences that cancel or lead nowhere, as permuted heads and merged adapters do.

A difference cancels if every path from it ends in a value that agrees far better than the
difference would allow. One that is merely drowned, in a large sum or in later noise, does not.
"""

import numpy as np

from probeboard.analysis.diagnose.dataflow import Dataflow, recent_ranked
from probeboard.analysis.diagnose.rows import FLOAT32_NOISE, Rows
from probeboard.core.operators import Family
from probeboard.trace import NORM, CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, Ints, take

_DEPTH = 3  # of the calls within a module that are asked what was usual
_SOUND = 6.0  # a value agrees within this many times the usual error around it
_LONGEST_PATH = 64  # in calls
# How many times more than the error that was found a difference must have led one to expect.
_IF_COMPENSATED, _OTHERWISE = 4.0, 60.0
_IF_UNSEEN = 1000.0  # for a weight whose path was not recorded, as through flat attention


def cancelled(rows: Rows, flow: Dataflow) -> Bools:
    """The rows of such differences, with their gradients and updates."""
    usual = _usual_error(rows)
    loud = rows.is_tensor & (rows.error > _IF_COMPENSATED * usual)
    adapted = _adapted_weights(rows)
    if not loud.any():
        return adapted
    forward = loud & (rows.phase == Phase.FORWARD)
    is_held = _is_miscomputed(rows, loud, usual) | _is_result_of_a_block(rows, flow)
    is_held |= rows.is_substituted
    vanishing, is_dead = _vanishing_error(rows, flow, usual)
    rewritten = _in_rewritten_code(rows, flow)

    ratio = np.where(rewritten[rows.node] | is_dead, _IF_COMPENSATED, _OTHERWISE)
    found = forward & ~is_held & ~rows.is_parameter & (rows.error > ratio * vanishing)
    # What the caller passes in is the run's data, unless the two runs make it in different ways.
    found &= ~_is_data(rows) | rewritten[rows.node] | flow.node_rewritten[rows.node]
    found |= _cancelled_weights(rows, forward, vanishing)
    lasts = (rows.error > _SOUND * usual) & np.isinf(vanishing)
    found |= adapted & ~lasts
    # One operator may cancel a value that the next hands on, as a norm and a residual do.
    is_handed_on = forward & (rows.kind == CallKind.OPERATOR) & lasts
    found |= loud & take(found, flow.origin, False) & ~rows.is_computed & ~is_held & ~is_handed_on
    found = _with_effects(rows, found, forward & ~is_held & np.isfinite(vanishing))
    whole: Bools = (found | _derived(rows, found, loud, usual)) & ~rows.is_substituted
    return whole


def _with_effects(rows: Rows, found: Bools, vanishes: Bools) -> Bools:
    """What is made only from differences that cancel, and ends in agreement too."""
    for _ in range(_LONGEST_PATH):
        inputs = vanishes & ~rows.is_output
        is_made = rows.any_by_node(inputs & found) & ~rows.any_by_node(inputs & ~found)
        follows = np.where(
            rows.is_output, is_made[rows.node], take(found, rows.target.producer, False)
        )
        if not (follows := follows & vanishes & ~found).any():
            break
        found = found | follows
    return found


def _adapted_weights(rows: Rows) -> Bools:
    """Of a layer that one run splits into a base and an adapter, only the result can be judged."""
    lone: Bools = _is_weight(rows) & ~rows.paired & (rows.kind == CallKind.MODULE)
    if not lone.any():
        return lone
    is_module = (rows.node_kind == CallKind.MODULE) & rows.node_paired
    layer = np.where(is_module, np.arange(rows.nodes), _paired_parent(rows))[rows.node]
    of_adapter = layer[lone & ~is_module[rows.node]]
    weights = rows.is_parameter & rows.measures.differs & rows.comparable & (rows.axes > 1)
    adapted: Bools = weights & np.isin(layer, of_adapter[of_adapter != ABSENT])
    return adapted & np.isin(layer, layer[_is_weight(rows) & is_module[rows.node]])


def _is_weight(rows: Rows) -> Bools:
    held = [take(run.flow.parameter, run.slot, ABSENT) != ABSENT for run in rows.runs]
    in_either: Bools = held[0] | held[1]
    return in_either


def _paired_parent(rows: Rows) -> Ints:
    """By node. A wrapper that one run lacks, such as an adapter's, is passed over."""
    parent = rows.node_parent.copy()
    while (is_lone := (parent != ABSENT) & ~rows.node_paired[parent]).any():
        parent[is_lone] = rows.node_parent[parent[is_lone]]
    return parent


def _is_data(rows: Rows) -> Bools:
    arrives = ~rows.is_output & (np.maximum(rows.target.producer, rows.golden.producer) == ABSENT)
    value = take(rows.target.flow.fingerprint, rows.target.slot, ABSENT)
    outermost = arrives & rows.is_tensor & (rows.node_parent[rows.node] == ABSENT)
    is_data: Bools = arrives & np.isin(value, value[outermost])
    return is_data


def _usual_error(rows: Rows) -> Floats:
    outputs = rows.is_output & rows.is_float & rows.comparable
    usual = recent_ranked(rows.error, outputs & (rows.error > 0), 64, 32)
    # Under autocast all is float32 until the first layer, whose rounding is usual even so.
    of_layers = rows.roundoff[rows.is_computed & (rows.family == Family.CONTRACTION)][:1]
    floor: Floats = np.maximum(rows.precision, of_layers.max(initial=FLOAT32_NOISE))
    return np.maximum(usual, floor)


def _usual_at_start(rows: Rows, usual: Floats) -> Floats:
    """By node, as its module began: a fault within would soon make large errors usual."""
    at_start = np.full(rows.nodes + 1, np.inf)
    np.minimum.at(at_start, rows.node, usual)
    for _ in range(_DEPTH):
        np.minimum.at(at_start, rows.node_parent, at_start[:-1].copy())
    is_own = rows.node_holds | (rows.node_parent == ABSENT)
    return np.where(is_own, at_start[:-1], at_start[rows.node_parent])


def _vanishing_error(rows: Rows, flow: Dataflow, usual: Floats) -> tuple[Floats, Bools]:
    """By row, the largest error that its value can have had, to judge by what was made from it.

    It is infinite if the value reaches anything that disagrees. Also, whether nothing takes it.
    """
    usual = _usual_at_start(rows, usual)[rows.node]
    values = (rows.is_tensor | rows.is_output) & (rows.phase == Phase.FORWARD)
    agrees = rows.comparable & (rows.error <= _SOUND * usual)
    agrees &= rows.is_float & (rows.size > 1) | rows.is_discrete & (rows.error == 0)
    agrees |= ~rows.is_tensor & ~(rows.comparable & rows.measures.differs)
    parent = rows.node_parent[rows.node]
    is_final = rows.is_output & ((parent == ABSENT) | _is_result_of_a_block(rows, flow))
    is_final |= rows.is_substituted
    # Statistics agree behind any norm, so by them a difference must end within its own module.
    is_final |= (
        rows.stats_only & rows.is_output & (rows.kind == CallKind.MODULE) & ~_wraps(rows)[rows.node]
    )
    disagrees = rows.any_by_node(rows.stats_only & rows.is_output & is_final & ~agrees)
    agrees &= ~(rows.stats_only & rows.is_output & take(disagrees, parent, False))
    is_open = values & ~agrees & ~is_final

    takers = np.concatenate([np.flatnonzero(values)] * 2)
    makers = np.concatenate([run.producer[values] for run in rows.runs])
    takers, makers = (one[take(is_open, makers, False)] for one in (takers, makers))
    is_dead = rows.is_output.copy()
    is_dead[makers] = False
    inputs = np.flatnonzero(is_open & ~rows.is_output)
    outputs = np.flatnonzero(is_open & rows.is_output)
    results = np.flatnonzero(values & rows.is_output & rows.is_tensor)
    # Where operators are not recorded, a module's own code may take a value as well.
    is_unseen = is_dead[outputs] | (not rows.has_operators)

    limit = np.where(agrees, np.maximum(rows.error, usual) * rows.is_tensor, np.inf)
    for _ in range(_LONGEST_PATH):
        of_node = np.zeros(rows.nodes)
        np.maximum.at(of_node, rows.node[results], limit[results])
        of_node[of_node == 0] = np.inf  # it gave no tensor
        taken = np.zeros(len(rows))
        np.maximum.at(taken, makers, limit[takers])
        before = limit[is_open]
        limit[inputs] = of_node[rows.node[inputs]] / flow.share[inputs]
        limit[outputs] = np.maximum(
            taken[outputs], np.where(is_unseen, of_node[parent[outputs]], 0)
        )
        if np.array_equal(before, limit[is_open]):
            break
    has_edges = rows.has_operators and all(run.trace.slots.has_edges for run in rows.runs)
    return np.where(is_open, limit, np.inf), is_dead & has_edges


def _in_rewritten_code(rows: Rows, flow: Dataflow) -> Bools:
    parent = rows.node_parent
    rewritten = take(flow.node_rewritten, parent, False)
    inside: Bools = rewritten | take(rewritten & _wraps(rows), parent, False)
    return inside


def _wraps(rows: Rows) -> Bools:
    """By node. A module such as a dropout or a softmax only wraps one of its parent's steps."""
    wraps: Bools = np.bincount(rows.node_parent + 1, minlength=rows.nodes + 1)[1:] == 1
    return wraps


def _cancelled_weights(rows: Rows, loud: Bools, vanishing: Floats) -> Bools:
    """Other weights must make up for it, unless it is a bias whose effect cancels by itself.

    A weight is state, so one that this batch merely left unused is still wrong.
    """
    weights = loud & rows.is_parameter
    if not weights.any():
        return weights
    ratio = _OTHERWISE if rows.has_operators else _IF_UNSEEN
    found = rows.any_by_node(loud & rows.is_output & (rows.error > ratio * vanishing))[rows.node]
    found &= rows.is_bias  # as a key's does in the softmax
    is_made_up_for = rows.any_by_node(weights & (rows.error > _IF_COMPENSATED * vanishing))
    found |= (_has_companion(rows, weights) & is_made_up_for)[rows.node]
    # A module and its operator both hold the weight, and either may show that it cancels.
    return weights & np.isin(rows.parameter_slot, rows.parameter_slot[found & weights])


def _has_companion(rows: Rows, weights: Bools) -> Bools:
    """By node: whether another layer beside it has weights that differ, or that one run lacks."""
    layers = rows.any_by_node(weights | _is_weight(rows) & ~rows.paired)
    layers &= (rows.node_kind == CallKind.MODULE) & (rows.node_phase == Phase.FORWARD)
    parent = _paired_parent(rows)
    count = np.bincount(parent[layers] + 1, minlength=rows.nodes + 1)[1:]
    has_companion = (take(count, parent, 0) > 1) | (count > 0)
    is_operator = rows.node_kind == CallKind.OPERATOR
    return np.where(is_operator, take(has_companion, rows.node_parent, False), has_companion)


def _derived(rows: Rows, found: Bools, loud: Bools, usual: Floats) -> Bools:
    """A call whose counterpart does something else has other arguments and gradients."""
    is_leaf = (rows.node_kind == CallKind.OPERATOR) | ~rows.node_holds | _wraps(rows)
    unlike = rows.any_by_node(found) & is_leaf
    unlike |= rows.any_by_node(found & rows.is_parameter)
    derived = take(unlike, rows.node_forward, False)[rows.node] & (loud | rows.is_argument)
    derived |= (unlike & (rows.node_kind == CallKind.OPERATOR))[rows.node] & rows.is_argument
    derived &= rows.kind != CallKind.GRADIENTS
    weights = unlike[rows.node] & rows.is_parameter & (rows.kind == CallKind.MODULE) & rows.paired
    # A weight's gradient may be laid out as the weight is, but it may not be of another size.
    names = set(rows.target.weight_names(weights))
    own = loud & np.isin(rows.kind, (CallKind.GRADIENTS, CallKind.UPDATE))
    own &= np.abs(np.divide(*rows.statistic(NORM)) - 1) < np.maximum(_SOUND * usual, 0.1)
    own[own] = [name in names for name in rows.target.weight_names(own)]
    same_size: Bools = derived | own
    return same_size


def _is_miscomputed(rows: Rows, loud: Bools, usual: Floats) -> Bools:
    """A layer that makes another result of the same input and weights is wrong, effect or none."""
    inputs = ~rows.is_output & rows.paired
    is_layer = (rows.node_family == Family.CONTRACTION) & rows.node_paired
    is_layer &= rows.any_by_node(inputs & rows.is_parameter)
    is_layer &= ~rows.any_by_node(
        ~rows.is_output & (~inputs | loud | (rows.error > _SOUND * usual))
    )
    wrong: Bools = loud & rows.is_computed & is_layer[rows.node] & ~rows.measures.other_shape
    return wrong


def _is_result_of_a_block(rows: Rows, flow: Dataflow) -> Bools:
    """Check a block's output even when the next norm would hide its error."""
    is_module = (rows.node_kind == CallKind.MODULE) & (rows.node_phase == Phase.FORWARD)
    is_block = rows.parents_of(is_module & rows.any_by_node(rows.is_parameter)) & rows.node_paired
    is_block &= ~take(flow.node_rewritten, rows.node_parent, False)
    result: Bools = rows.alignment.is_first_output & is_block[rows.node]
    return result & ~rows.measures.other_shape
