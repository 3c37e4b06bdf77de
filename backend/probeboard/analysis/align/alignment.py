"""Two traces side by side: a node for each call or pair of calls, a row for each slot or pair."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from probeboard.analysis.align.calls import pair_calls
from probeboard.analysis.align.mappings import NO_MAPPINGS, Mappings
from probeboard.trace import Role, SlotForm, Trace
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
    misses: dict[str, str] = field(default_factory=dict)  # a warning for each idle mapping line

    def __len__(self) -> int:
        return len(self.node)

    @cached_property
    def paired(self) -> Bools:
        paired: Bools = (self.target_slot != ABSENT) & (self.golden_slot != ABSENT)
        return paired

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
        ours, theirs = (getattr(trace.calls, name) for trace in (self.target, self.golden))
        if isinstance(ours, list):
            ours, theirs = np.array(ours, object), np.array(theirs, object)
        both = take(ours, self.target_call, 0), take(theirs, self.golden_call, 0)
        return np.where(self.target_call != ABSENT, *both)

    @cached_property
    def parent(self) -> Ints:
        """By node."""
        ours, theirs = (
            take(invert(calls, len(trace.calls)), take(trace.calls.parent, calls, ABSENT), ABSENT)
            for trace, calls in ((self.target, self.target_call), (self.golden, self.golden_call))
        )
        return np.where(self.target_call != ABSENT, ours, theirs)


def invert(indices: Ints, size: int) -> Ints:
    """Where each of 0 to `size` stands in `indices`, or ABSENT."""
    places = np.full(size + 1, ABSENT)
    places[indices] = np.arange(len(indices))
    return places[:size]


def align(target: Trace, golden: Trace, mappings: Mappings = NO_MAPPINGS) -> Alignment:
    target_call, golden_call = _merge(pair_calls(target, golden), len(golden.calls))
    our_nodes = invert(target_call, len(target.calls))[target.slots.call]
    their_nodes = invert(golden_call, len(golden.calls))[golden.slots.call]

    partner = _pair_slots(target, golden, our_nodes, their_nodes)
    golden_only = np.flatnonzero(invert(partner, len(golden.slots)) == ABSENT)
    node = np.concatenate([our_nodes, their_nodes[golden_only]])
    role = np.concatenate([target.slots.role, golden.slots.role[golden_only]])
    order = np.argsort(node * len(Role) + role, kind="stable")
    target_slot = np.concatenate([np.arange(len(partner)), np.full(len(golden_only), ABSENT)])
    golden_slot = np.concatenate([partner, golden_only])
    return Alignment(
        target,
        golden,
        target_call,
        golden_call,
        node[order],
        target_slot[order],
        golden_slot[order],
    )


def _merge(partner: Ints, golden_count: int) -> tuple[Ints, Ints]:
    """Each golden-only call goes after the paired call that preceded it."""
    in_target = invert(partner, golden_count)
    alone = np.flatnonzero(in_target == ABSENT)
    last_paired = np.maximum.accumulate(np.where(in_target != ABSENT, np.arange(golden_count), -1))
    times = np.concatenate([np.arange(len(partner)), take(in_target, last_paired[alone], -1) + 0.5])
    order = np.argsort(times, kind="stable")
    target_call = np.concatenate([np.arange(len(partner)), np.full(len(alone), ABSENT)])
    return target_call[order], np.concatenate([partner, alone])[order]


def _pair_slots(target: Trace, golden: Trace, our_nodes: Ints, their_nodes: Ints) -> Ints:
    """For each target slot, the golden slot with the same node, role and key."""
    numbers: dict[tuple[Role, str], int] = {}

    def number(form: SlotForm) -> int:
        return numbers.setdefault((form.role, form.key), len(numbers))

    def places(trace: Trace, nodes: Ints) -> Ints:
        # The outputs of a partial record are comparable only with those of another.
        partial = trace.calls.partial[trace.slots.call] & (trace.slots.role == Role.OUTPUT)
        place: Ints = nodes << 32 | trace.slots.by_form(number, np.int64) << 1 | partial
        return place

    ours, theirs = places(target, our_nodes), places(golden, their_nodes)
    _, our_slots, their_slots = np.intersect1d(ours, theirs, return_indices=True)
    partner = np.full(len(ours), ABSENT)
    partner[our_slots] = their_slots
    return partner
