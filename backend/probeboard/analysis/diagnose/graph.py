"""Finds where gradients stop flowing in one run only, as after a `detach` or a frozen weight."""

import numpy as np

from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.families import Family
from probeboard.analysis.diagnose.lineage import weight_name
from probeboard.trace import CallKind, Phase, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, take


def gradients_of_one_side(facts: Facts) -> Bools:
    """Gradients that one run lacks, though it has others: a weight's, or a layer's input's."""
    ours, theirs = (kind == ValueKind.TENSOR for kind in facts.alignment.slot_columns("kind", -1))
    is_gradient = facts.kind == CallKind.GRADIENTS
    alone: Bools = is_gradient & (ours != theirs) & (is_gradient & ours & theirs).any()
    of_input = facts.is_backward & facts.is_output & (facts.kind == CallKind.MODULE)
    return of_shared_weights(facts, alone) | _behind_the_cut(facts, of_input & (ours != theirs))


def _behind_the_cut(facts: Facts, rows: Bools) -> Bools:
    """Tools differ in which inputs' gradients they record, so forward must show the cut too."""
    if not rows.any() or (cut := first_cut(facts)) == ABSENT:
        return np.zeros_like(rows)
    modules = facts.alignment.call_column("module")[facts.node]
    is_input_of_a_layer = not facts.is_output[cut] and facts.family[cut] == Family.CONTRACTION
    behind: Bools = (
        rows & (modules == modules[cut]) & (is_input_of_a_layer | facts.is_backward[cut])
    )
    return behind


def of_shared_weights(facts: Facts, rows: Bools) -> Bools:
    """Those of these one-sided rows that are about a weight which both runs have."""
    if not rows.any():
        return rows
    alignment, shared = facts.alignment, np.zeros_like(rows)
    weights = facts.is_parameter & alignment.paired & (facts.kind == CallKind.MODULE)
    for trace, slots in (
        (alignment.target, alignment.target_slot),
        (alignment.golden, alignment.golden_slot),
    ):
        known = {weight_name(trace, slot) for slot in slots[weights].tolist()}
        own = rows & (slots != ABSENT)
        shared[own] = [weight_name(trace, slot) in known for slot in slots[own].tolist()]
    return shared


def first_cut(facts: Facts) -> int:
    """The first row that autograd tracks on one side only, or ABSENT."""
    alignment = facts.alignment
    ours, theirs = alignment.form_columns(lambda form: form.requires_grad, None)
    forward = (facts.phase == Phase.FORWARD) & facts.is_float & facts.comparable
    tracked = forward & ours.astype(bool) & theirs.astype(bool)
    is_known = np.logical_and(
        *alignment.form_columns(lambda f: f.requires_grad is not None, False)
    ).astype(bool)
    differs = forward & (ours != theirs) & is_known
    if not (tracked & facts.is_output).any():
        return ABSENT  # a framework that has no such flag
    for trace, calls in (
        (alignment.target, alignment.target_call),
        (alignment.golden, alignment.golden_call),
    ):
        # Checkpointing runs its first pass without autograd.
        recomputed = np.isin(np.arange(len(trace.calls)), trace.calls.repeats)
        differs &= ~take(recomputed, calls, False)[facts.node]
    # So does a custom function. Nothing is cut unless the value leaves it untracked.
    meets_tracked = ~facts.is_output & facts.any_by_node(tracked & facts.is_output)[facts.node]
    leaves = facts.is_output & (facts.kind == CallKind.MODULE)
    rows = np.flatnonzero(differs & (meets_tracked | leaves | facts.is_parameter))
    return int(rows[0]) if len(rows) else _cut_within_a_module(facts, tracked)


def _cut_within_a_module(facts: Facts, tracked: Bools) -> int:
    """With no operators to show it: the input of a module that gives it a gradient in one run."""
    if (facts.node_kind == CallKind.OPERATOR).any():
        return ABSENT
    ours, theirs = (
        slots != ABSENT for slots in (facts.alignment.target_slot, facts.alignment.golden_slot)
    )
    lacking = (
        facts.is_backward & facts.is_output & (facts.kind == CallKind.MODULE) & (ours != theirs)
    )
    lacking &= facts.node_paired[facts.node] & ~facts.node_holds[facts.node]
    takes_tracked = facts.any_by_node(tracked & ~facts.is_output & ~facts.is_parameter)
    lacking &= take(takes_tracked, facts.node_forward, False)[facts.node]
    return int(lacking.argmax()) if lacking.any() else ABSENT
