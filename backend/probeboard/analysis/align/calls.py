"""Pairs calls: modules by path, the operators within each by sequence, backward by forward."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from functools import cached_property

import numpy as np

from probeboard.analysis.align.sequences import pair_in_order
from probeboard.core.operators import canonical_name
from probeboard.trace import CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Bools, Ints


def pair_calls(target: Trace, golden: Trace) -> Ints:
    """For each call of the target, the golden call that does the same work, or ABSENT."""
    ours, theirs = _Side(target, is_target=True), _Side(golden, is_target=False)
    _pair_by_occurrence(ours, theirs, _Side.named_calls)
    _pair_operators(ours, theirs)
    _pair_by_occurrence(ours, theirs, _Side.derived_calls)
    _pair_by_occurrence(ours, theirs, _Side.gradient_calls)
    _pair_leftover_backward(ours, theirs)
    return np.array(ours.partner, np.int64)


class _Side:
    def __init__(self, trace: Trace, is_target: bool) -> None:
        self.trace = trace
        self.calls = calls = trace.calls
        self.partner = [ABSENT] * len(calls)
        self._is_target = is_target
        self._kind, self._phase = calls.kind.tolist(), calls.phase.tolist()
        self.is_original: Bools = (calls.twin == ABSENT) & (calls.repeats == ABSENT)
        self.is_operator: Bools = calls.kind == CallKind.OPERATOR

    def pair_id(self, call: int) -> int:
        """The same number on both sides for a paired call; ABSENT for any other."""
        partner = self.partner[call]
        return call if self._is_target and partner != ABSENT else partner

    def named_calls(self) -> Iterable[tuple[int, Hashable]]:
        is_module = (self.calls.kind == CallKind.MODULE) & (self.calls.phase != Phase.BACKWARD)
        for call in _indices(self.is_original & is_module):
            yield call, self.calls.module[call]
        for call in _indices(self.calls.kind == CallKind.SAVED):
            yield call, (self.calls.name[call],)

    def derived_calls(self) -> Iterable[tuple[int, Hashable]]:
        for link, column in enumerate((self.calls.twin, self.calls.repeats)):
            originals = column.tolist()
            for call in _indices(column != ABSENT):
                if (pair := self.pair_id(originals[call])) != ABSENT:
                    yield call, (link, pair)

    def gradient_calls(self) -> Iterable[tuple[int, Hashable]]:
        """Last first: a writer that keeps one record for each module keeps the last."""
        for call in reversed(_indices(self.calls.kind == CallKind.GRADIENTS)):
            yield call, self.calls.module[call]

    @property
    def nests_operators(self) -> bool:
        return bool((self.is_operator & (self.calls.parent != ABSENT)).any())

    def sequences(self, nested: bool) -> dict[int, list[int]]:
        """What each paired module ran: operators, and paired modules as landmarks among them.

        An unpaired module is see-through: its operators count as its parent's.
        """
        parents = self.calls.parent.tolist()
        sequences: dict[int, list[int]] = defaultdict(list)
        members = self.is_operator & ~self.calls.partial
        if nested:
            members |= (self.calls.kind == CallKind.MODULE) & (np.array(self.partner) != ABSENT)
        for call in _indices(members & self.is_original):
            outer = parents[call] if nested else ABSENT
            while outer != ABSENT and self.partner[outer] == ABSENT:
                outer = parents[outer]
            sequences[ABSENT if outer == ABSENT else self.pair_id(outer)].append(call)
        return sequences

    def name_key(self, call: int) -> Hashable:
        if self._kind[call] == CallKind.OPERATOR:
            return canonical_name(self.calls.operator[call]), self._phase[call]
        return self.calls.module[call]

    def shape_key(self, call: int) -> Hashable:
        return self.name_key(call), self._digests[0][call]

    def exact_key(self, call: int) -> Hashable:
        return self.name_key(call), self._digests[1][call]

    @cached_property
    def _digests(self) -> tuple[list[int], list[int]]:
        """For each operator call, a hash of its input shapes, and one with its numbers too."""
        slots = self.trace.slots
        counted = (slots.role == Role.INPUT) & self.is_operator[slots.call]
        shapes = slots.by_form(
            lambda form: hash(form.shape) if form.kind is ValueKind.TENSOR else 0, np.int64
        )
        is_plain_number = (slots.kind == ValueKind.NUMBER) & ~slots.masked
        numbers = np.where(is_plain_number, slots.statistics[:, 0], 0.0).view(np.int64)
        digests = np.zeros((2, len(self.calls)), np.int64)
        for digest, column in zip(digests, (shapes, shapes + (numbers >> 11)), strict=True):
            np.add.at(digest, slots.call[counted], column[counted])
        return digests[0].tolist(), digests[1].tolist()


def _indices(mask: Bools) -> list[int]:
    return np.flatnonzero(mask).tolist()


def _join(ours: _Side, theirs: _Side, pairs: Iterable[tuple[int, int]]) -> None:
    for our_call, their_call in pairs:
        ours.partner[our_call], theirs.partner[their_call] = their_call, our_call


def _pair_by_occurrence(
    ours: _Side, theirs: _Side, keyed: Callable[[_Side], Iterable[tuple[int, Hashable]]]
) -> None:
    """The nth call with a key pairs with the other side's nth."""
    waiting: dict[Hashable, list[int]] = defaultdict(list)
    for call, key in reversed(list(keyed(theirs))):
        waiting[key].append(call)
    _join(ours, theirs, [(call, waiting[key].pop()) for call, key in keyed(ours) if waiting[key]])


def _pair_sequences(ours: _Side, theirs: _Side, left: list[int], right: list[int]) -> None:
    keys = [
        (ours.exact_key, theirs.exact_key),
        (ours.shape_key, theirs.shape_key),
        (ours.name_key, theirs.name_key),
    ]
    pairs = pair_in_order(left, right, keys)
    _join(ours, theirs, [pair for pair in pairs if ours.partner[pair[0]] == ABSENT])


def _pair_operators(ours: _Side, theirs: _Side) -> None:
    nested = ours.nests_operators and theirs.nests_operators
    their_sequences = theirs.sequences(nested)
    for owner, sequence in ours.sequences(nested).items():
        _pair_sequences(ours, theirs, sequence, their_sequences.get(owner, []))


def _pair_leftover_backward(ours: _Side, theirs: _Side) -> None:
    """Where either side lacks the forward records, backward calls pair by their own sequence."""
    sides = (ours, theirs)
    free = [
        (side.calls.phase == Phase.BACKWARD)
        & (side.calls.partial | (side.calls.kind == CallKind.MODULE))
        & (np.array(side.partner, np.int64) == ABSENT)
        for side in sides
    ]
    if any((mask & side.is_original).any() for mask, side in zip(free, sides, strict=True)):
        _pair_sequences(ours, theirs, *map(_indices, free))
