"""Two traces side by side: a node for each call or pair of calls, a row for each slot or pair."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from probeboard.analysis.align.arrangements import (
    Arrangement,
    find_arrangements,
    with_joined_tensors,
)
from probeboard.analysis.align.calls import pair_calls
from probeboard.analysis.align.fusions import (
    Merge,
    absorbed_calls,
    pair_fused_slots,
    with_merged_values,
)
from probeboard.analysis.align.mappings import NO_MAPPINGS, Mappings
from probeboard.analysis.align.matching import Body, Fusion, Matching, same_order
from probeboard.analysis.align.outcomes import pair_last_results, pair_outcomes
from probeboard.analysis.align.overrides import Overrides, resolve
from probeboard.analysis.align.slots import pair_files, pair_slots, unpair_unbiased_results
from probeboard.analysis.flow import Flow
from probeboard.trace import CallKind, Role, SlotForm, Trace
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints, take


@dataclass(frozen=True)
class Alignment:
    """Nodes and rows follow the target's order. What a side lacks is ABSENT."""

    target: Trace
    golden: Trace
    target_call: Ints  # by node
    golden_call: Ints
    node: Ints  # by row, ascending
    target_slot: Ints
    golden_slot: Ints
    substituted: Bools  # by node: another class, operator or signature does the same job
    bodies: list[Body]  # of nodes; empty if both runs ran the same calls
    pinned: Bools  # by node: the user's mapping made the pair
    pinned_rows: Bools  # paired by a mapping or by role, and not through their calls
    layout_only: Bools  # by node: only its run's layout, parallel or unfused, needs the call
    misses: dict[str, str]  # a warning for each idle mapping line
    merges: list[Merge] = field(default_factory=list)  # the values of fused projections
    arrangements: dict[Fusion, Arrangement] = field(default_factory=dict)  # in checkpoints

    def __len__(self) -> int:
        return len(self.node)

    @cached_property
    def paired(self) -> Bools:
        paired: Bools = (self.target_slot != ABSENT) & (self.golden_slot != ABSENT)
        return paired

    @cached_property
    def regrouped(self) -> Bools:
        """Rows where one side has merged axes, as [B * T, H] for [B, T, H]. They compare flat."""
        target, golden = self.slot_columns("shape", None)
        rewritten = self.substituted.copy()
        rewritten[[node for body in self.bodies if body.edits for node in body.target]] = True
        rewritten |= take(rewritten, self.twin, False)
        rewritten &= self.call_column("kind") != CallKind.SAVED
        found: Bools = self.paired & rewritten[self.node] & (target != golden)
        found[found] = list(map(same_order, target[found], golden[found]))
        return found

    @cached_property
    def target_flow(self) -> Flow:
        return Flow(self.target)

    @cached_property
    def is_first_output(self) -> Bools:
        """By row, of its call."""
        is_output: Bools = self.slot_column("role") == Role.OUTPUT
        follows: Bools = np.append(False, is_output[:-1] & (np.diff(self.node) == 0))
        return is_output & ~follows

    def slot_columns(self, name: str, missing: object) -> tuple[Array, Array]:
        """A column of `Slots` by row, from the target and from the golden run."""
        return (
            take(getattr(self.target.slots, name), self.target_slot, missing),
            take(getattr(self.golden.slots, name), self.golden_slot, missing),
        )

    def form_columns(
        self, describe: Callable[[SlotForm], object], missing: object
    ) -> tuple[Array, Array]:
        """Like `slot_columns`, for anything that a slot's form decides."""
        return (
            take(self.target.slots.by_form(describe, object), self.target_slot, missing),
            take(self.golden.slots.by_form(describe, object), self.golden_slot, missing),
        )

    def slot_column(self, name: str) -> Array:
        """A column of `Slots` by row: the target's value, or failing that the golden one."""
        return np.where(self.target_slot != ABSENT, *self.slot_columns(name, 0))

    def call_column(self, name: str) -> Array:
        """A column of `Calls` by node: the target's value, or failing that the golden one."""
        target, golden = (getattr(trace.calls, name) for trace in (self.target, self.golden))
        if isinstance(target, list):
            target, golden = np.array(target, object), np.array(golden, object)
        both = take(target, self.target_call, 0), take(golden, self.golden_call, 0)
        return np.where(self.target_call != ABSENT, *both)

    @cached_property
    def parent(self) -> Ints:
        """By node."""
        return self._linked("parent")

    @cached_property
    def twin(self) -> Ints:
        """By node, the forward call of a backward one."""
        return self._linked("twin")

    def _linked(self, column: str) -> Ints:
        target, golden = (
            take(
                invert(calls, len(trace.calls)),
                take(getattr(trace.calls, column), calls, ABSENT),
                ABSENT,
            )
            for trace, calls in ((self.target, self.target_call), (self.golden, self.golden_call))
        )
        return np.where(self.target_call != ABSENT, target, golden)


def invert(indices: Ints, size: int) -> Ints:
    """Where each of 0 to `size` stands in `indices`, or ABSENT."""
    places = np.full(size + 1, ABSENT)
    places[indices] = np.arange(len(indices))
    return places[:size]


@dataclass(frozen=True)
class Pairs:
    """Calls and slots as names and structure pair them."""

    matching: Matching
    overrides: Overrides
    bodies: list[Body]
    partner: Ints  # by target slot
    substituted: Bools  # by target call
    merges: list[Merge]


def align(target: Trace, golden: Trace, mappings: Mappings = NO_MAPPINGS) -> Alignment:
    return assemble(pair(target, golden, mappings), target, golden)


def pair(target: Trace, golden: Trace, mappings: Mappings) -> Pairs:
    overrides = resolve(mappings, target, golden)
    matching = Matching(target, golden)
    bodies = pair_calls(matching, overrides)
    partner, substituted = pair_slots(matching, overrides)
    merges = pair_fused_slots(matching, partner)
    unpair_unbiased_results(matching, partner, substituted)
    merges = [one for one in merges if partner[one.target_slot] != ABSENT]
    return Pairs(matching, overrides, bodies, partner, substituted, merges)


def assemble(pairs: Pairs, target: Trace, golden: Trace) -> Alignment:
    """Lay the pairs out as rows.

    The traces have the calls and slots of those that were paired, but may hold other values.
    """
    matching, overrides, partner = pairs.matching, pairs.overrides, pairs.partner
    if target is not matching.target.trace:
        matching = Matching(target, golden)
        matching.target.partner = pairs.matching.target.partner
        matching.golden.partner = pairs.matching.golden.partner
    by_role = pair_files(matching) | pair_outcomes(matching, partner)
    by_role |= pair_last_results(matching, partner)
    _pin_slots(partner, by_role)
    _pin_slots(partner, overrides.slots)

    target_call, golden_call = _merge(
        np.array(matching.target.partner, np.int64), len(golden.calls)
    )
    target_nodes = invert(target_call, len(target.calls))
    golden_nodes = invert(golden_call, len(golden.calls))
    golden_only = np.flatnonzero(invert(partner, len(golden.slots)) == ABSENT)
    node = np.append(target_nodes[target.slots.call], golden_nodes[golden.slots.call[golden_only]])
    role = np.append(target.slots.role, golden.slots.role[golden_only])
    order = np.argsort(node * len(Role) + role, kind="stable")
    target_slot = np.append(np.arange(len(partner)), np.full(len(golden_only), ABSENT))[order]
    other_operators = set(target_nodes[pairs.substituted & matching.target.is_operator].tolist())
    bodies = [_in_nodes(one, target_nodes, golden_nodes, other_operators) for one in pairs.bodies]
    is_absorbed, fusions = np.zeros(len(target_call), bool), pairs.matching.fusions
    is_absorbed[target_nodes[absorbed_calls(matching.target, fusions, is_target=True)]] = True
    is_absorbed[golden_nodes[absorbed_calls(matching.golden, fusions, is_target=False)]] = True
    merged, arrangements = _with_parts_joined(target, golden, pairs.merges)
    return Alignment(
        merged[0],
        merged[1],
        target_call,
        golden_call,
        node=node[order],
        target_slot=target_slot,
        golden_slot=np.append(partner, golden_only)[order],
        substituted=take(pairs.substituted, target_call, False),
        bodies=bodies,
        pinned=np.isin(target_call, overrides.pinned_calls(target)),
        pinned_rows=np.isin(target_slot, [*by_role, *overrides.slots]),
        layout_only=is_absorbed,
        misses=overrides.misses.warnings,
        merges=pairs.merges,
        arrangements=arrangements,
    )


def _with_parts_joined(
    target: Trace, golden: Trace, merges: list[Merge]
) -> tuple[tuple[Trace, Trace], dict[Fusion, Arrangement]]:
    merged = with_merged_values(target, golden, merges)
    if not (merges and all(one.slots.are_only_weights and one.tensors for one in (target, golden))):
        return merged, {}
    found = find_arrangements(target, golden, merges)
    in_target = [one for one in merges if not one.fusion.in_target]
    in_golden = [one for one in merges if one.fusion.in_target]
    return (
        with_joined_tensors(merged[0], target, in_target, found),
        with_joined_tensors(merged[1], golden, in_golden, found),
    ), found


def _pin_slots(partner: Ints, pinned: dict[int, int]) -> None:
    """A golden slot has one partner, so the last line that names it has it."""
    owners = {golden: target for target, golden in pinned.items() if golden != ABSENT}
    partner[np.isin(partner, list(owners))] = ABSENT
    partner[list(pinned)] = ABSENT
    partner[list(owners.values())] = list(owners)


def _in_nodes(body: Body, target_nodes: Ints, golden_nodes: Ints, substituted: set[int]) -> Body:
    target, golden = target_nodes[body.target].tolist(), golden_nodes[body.golden].tolist()
    edits = substituted.intersection(target)
    if target != golden:
        before = dict(zip([*golden, ABSENT], [None, *golden], strict=True))
        steps = zip([None, *target], [*target, ABSENT], strict=True)
        edits.update(node for previous, node in steps if before.get(node, ABSENT) != previous)
    owner = ABSENT if body.owner == ABSENT else int(target_nodes[body.owner])
    return Body(owner, body.phase, target, golden, frozenset(edits))


def _merge(partner: Ints, golden_count: int) -> tuple[Ints, Ints]:
    """Each golden-only call goes after the paired call that preceded it."""
    in_target = invert(partner, golden_count)
    alone = np.flatnonzero(in_target == ABSENT)
    last_paired = np.maximum.accumulate(np.where(in_target != ABSENT, np.arange(golden_count), -1))
    times = np.concatenate([np.arange(len(partner)), take(in_target, last_paired[alone], -1) + 0.5])
    order = np.argsort(times, kind="stable")
    target_call = np.concatenate([np.arange(len(partner)), np.full(len(alone), ABSENT)])
    return target_call[order], np.concatenate([partner, alone])[order]
