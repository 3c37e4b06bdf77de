"""Finds differences that go nowhere, because the two runs reach one result by different ways."""

import numpy as np

from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import Family
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE
from probeboard.analysis.diagnose.windows import recent_ranked
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools, Floats, take

_DEPTH = 3  # of the calls within a call that are asked what was usual
_SOUND = 6.0  # a call's results are sound within this many times the usual error around it
# How many times larger than the error of a sound result an error must be to have left no trace.
_IF_REWRITTEN, _OTHERWISE = 4.0, 60.0


def without_effect(facts: Facts) -> Bools:
    """Rows that differ widely, inside or on the way into a call whose results agree."""
    usual = _usual_error(facts)
    loud = facts.is_tensor & ~facts.is_parameter & (facts.error > _IF_REWRITTEN * usual)
    if not loud.any():
        return loud
    loud &= ~_is_miscomputed(facts, loud, usual)
    node, parent = facts.node, facts.alignment.parent
    result = _sound_result_error(facts, usual)
    rewritten = np.zeros(facts.nodes + 1, bool)
    rewritten[parent[~facts.node_paired]] = True
    rewritten = rewritten[:-1] | take(rewritten[:-1], facts.node_forward, False)

    loud &= ~_is_result_of_a_block(facts, rewritten)

    limit = result * np.where(rewritten, _IF_REWRITTEN, _OTHERWISE)
    inside = take(limit, parent, np.inf)
    # A module such as a dropout or a softmax is only a wrapper around one of its parent's steps.
    is_wrapper = np.bincount(parent + 1, minlength=facts.nodes + 1)[1:] == 1
    inside = np.minimum(inside, take(np.where(is_wrapper, inside, np.inf), parent, np.inf))
    idle = loud & (facts.error > inside[node]) & (facts.phase == Phase.FORWARD)
    unused = loud & ~facts.is_output & (facts.error > _IF_REWRITTEN * result[node])
    if (unused & (facts.origin == ABSENT)).any() or rewritten.any():
        rewired = np.not_equal(*facts.producers)
        idle |= unused & (rewired | (rewritten | take(rewritten, parent, False))[node])

    # Such a call was paired with one that does something else, so its gradients are unlike too.
    unlike = facts.any_by_node(idle) & (facts.node_kind == CallKind.OPERATOR)
    unlike |= take(unlike, facts.node_forward, False)
    without: Bools = idle | unlike[node] & (loud | facts.is_argument)
    return without


def _is_miscomputed(facts: Facts, loud: Bools, usual: Floats) -> Bools:
    """A layer that makes another result of the same input and weights is wrong, effect or none."""
    inputs = ~facts.is_output & facts.alignment.paired
    is_layer = (facts.node_family == Family.CONTRACTION) & facts.node_paired
    is_layer &= facts.any_by_node(inputs & facts.is_parameter)
    is_layer &= ~facts.any_by_node(~facts.is_output & (~inputs | (facts.error > _SOUND * usual)))
    wrong: Bools = loud & facts.is_computed & is_layer[facts.node] & ~facts.measures.other_shape
    return wrong


def _is_result_of_a_block(facts: Facts, rewritten: Bools) -> Bools:
    """What a module with layers hands to unchanged code is held to, though a norm may erase it."""
    parent = facts.alignment.parent
    holds_layers = np.zeros(facts.nodes + 1, bool)
    is_module = (facts.node_kind == CallKind.MODULE) & (facts.node_phase == Phase.FORWARD)
    holds_layers[parent[is_module & facts.any_by_node(facts.is_parameter)]] = True
    is_block = holds_layers[:-1] & facts.node_paired & ~take(rewritten, parent, False)
    result: Bools = facts.alignment.is_first_output & is_block[facts.node]
    return result & ~facts.measures.other_shape


def _usual_error(facts: Facts) -> Floats:
    outputs = facts.is_output & facts.is_float & facts.comparable
    usual = recent_ranked(facts.error, outputs & (facts.error > 0), 64, 32)
    floor = np.maximum.accumulate(np.where(facts.measures.differs, facts.roundoff, 0.0))
    return np.maximum(np.maximum(usual, floor), FLOAT32_NOISE)


def _sound_result_error(facts: Facts, usual: Floats) -> Floats:
    """By node, the largest error of its results; infinite if they are unsound or unchecked."""
    results = facts.is_output & facts.is_tensor & facts.comparable
    # What is usual when a call begins: a fault within it would soon make large errors usual.
    at_start = np.full(facts.nodes + 1, np.inf)
    np.minimum.at(at_start, facts.node, usual)
    for _ in range(_DEPTH):
        np.minimum.at(at_start, facts.alignment.parent, at_start[:-1].copy())
    usual = at_start[facts.node]
    worst = facts.most_by_node(np.maximum(facts.error, usual), results)
    unsound = facts.any_by_node(results & (facts.error > _SOUND * usual))
    telling = facts.any_by_node(results & facts.is_float & (facts.size > 1))
    return np.where(telling & ~unsound, worst, np.inf)
