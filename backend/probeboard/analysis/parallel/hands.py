"""One run's side of each pair of tensors: how it was cut, and what that makes of its pieces."""

import math
from functools import cached_property

import numpy as np

from probeboard.analysis.parallel import values
from probeboard.analysis.parallel.partials import is_declared_partial
from probeboard.analysis.parallel.pile import DATA, MAX_RANK, MICRO, MODEL
from probeboard.analysis.parallel.splits import UNCUT, Pieces, Split
from probeboard.analysis.parallel.survey import EXPERT
from probeboard.analysis.parallel.team import Team
from probeboard.core.operators import Family, family_of
from probeboard.trace import CallKind, Phase, Role, SlotForm
from probeboard.trace.arrays import Array, Bools, Floats, Ints


class Hand:
    """Every column is by row. `cut` must be called before any that depends on the splits."""

    def __init__(self, team: Team, slots: Ints) -> None:
        self.team, self.slots, self.pile = team, slots, team.pile
        self.trace = trace = team.skeleton.trace
        self.call: Ints = trace.slots.call[slots]
        self.kind, self.phase = trace.calls.kind[self.call], trace.calls.phase[self.call]
        self.is_output: Bools = trace.slots.role[slots] == Role.OUTPUT
        self.is_float: Bools = trace.slots.roundoff[slots] > 0
        self.is_backward: Bools = self.phase == Phase.BACKWARD
        self.is_gradient: Bools = team.skeleton.is_gradient[slots]
        self.is_awaited: Bools = team.skeleton.is_awaited[slots]
        self.is_declared_partial: Bools = trace.slots.by_form(is_declared_partial, bool)[slots]
        # Weights, and all that an optimizer takes and gives, are never terms of a sum by default.
        self.is_state: Bools = trace.slots.role[slots] == Role.PARAMETER
        self.is_state |= (self.kind == CallKind.UPDATE) | (trace.slots.parameter[slots] >= 0)
        self.varies: Bools = self.pile.varies[slots]
        self.count, self.extents = self.pile.count[slots], self.pile.extents[slots]
        self.splits: list[Split] = []

    def form(self, row: int) -> SlotForm:
        return self.trace.slots.form_of(self.slots[row])

    def module(self, row: int) -> str | None:
        return self.trace.calls.module[int(self.call[row])]

    def pieces(self, row: int) -> Pieces | None:
        """None if they do not fill a grid, as when one rank alone skipped the call."""
        shape, count = self.form(row).shape, int(self.count[row])
        extents, varies = tuple(self.extents[row].tolist()), tuple(self.varies[row].tolist())
        if math.prod(extents) != count or len(shape) > MAX_RANK:
            return None if any(varies) else Pieces(shape, (1, 1, 1), varies, varies)
        lengths = tuple(self.pile.lengths[self.slots[row], : len(shape)].tolist())
        is_gradient = bool(self.is_gradient[row])
        is_term = self.is_declared_partial[row] or (self.is_awaited[row] and not self.is_state[row])
        return Pieces(lengths, extents, varies, (is_gradient, is_gradient, bool(is_term)))

    def flat(self, pieces: Pieces, row: int) -> Pieces:
        return pieces._replace(lengths=(int(self.pile.size[self.slots[row]]),))

    @cached_property
    def is_padded(self) -> Bools:
        return np.array([bool(split.padded) for split in self.splits], bool)

    @cached_property
    def parts(self) -> Ints:
        return np.array([split.parts for split in self.splits], np.int64)

    @cached_property
    def size(self) -> Floats:
        """Of the whole."""
        size: Floats = self.pile.size[self.slots] * self.parts / np.maximum(self.count, 1)
        return size

    @cached_property
    def is_cut(self) -> Bools:
        """For each axis of the grid."""
        cut = [[axis is not None for axis in split.axes] for split in self.splits]
        is_cut: Bools = np.array(cut, bool).reshape(-1, 3)
        is_cut |= self.varies & self.is_jumbled[:, None]
        return is_cut

    @cached_property
    def is_jumbled(self) -> Bools:
        """The pieces are shards, but nothing says where each belongs."""
        return np.array([one.parts > 1 and one.axes == UNCUT for one in self.splits], bool)

    @cached_property
    def overlaps(self) -> Bools:
        """For each axis of the grid, whether pieces at one place in the whole differ along it."""
        overlaps: Bools = self.varies & ~self.is_cut
        return overlaps

    @cached_property
    def adds_up(self) -> Bools:
        """Overlapping pieces that may be terms of a sum, and need not be faulty copies."""
        over_data = self.overlaps[:, [DATA, MICRO]].any(axis=1) & ~self.is_state
        adds: Bools = self.overlaps.any(axis=1) & (self.is_gradient | self.is_awaited | over_data)
        return adds

    @cached_property
    def copies(self) -> Ints:
        """How many times over the pieces hold each term."""
        copies: Ints = np.where(self.varies | self.is_cut, 1, self.extents).prod(axis=1)
        return copies

    @cached_property
    def contracts(self) -> Bools:
        """The results of products that add over an axis, which sharded operands leave partial."""
        operators = self.trace.calls.operator
        found = [family_of(operators[call]) is Family.CONTRACTION for call in self.call.tolist()]
        contracts: Bools = np.array(found, bool) & self.is_output
        return contracts

    @cached_property
    def is_unreduced(self) -> Bools:
        """Made from shards, different on each rank, and not on its way to a reduction."""
        given = ~self.is_output & self.is_cut[:, MODEL]
        weighs = np.isin(self.call, self.call[given & self.is_state]) & self.is_output
        unreduced: Bools = self.overlaps[:, MODEL] & ~self.is_awaited & ~self.is_gradient
        unreduced &= np.isin(self.call, self.call[given]) & self.is_float & ~self.is_state
        unreduced &= self.contracts | weighs | self.is_output & (self.kind == CallKind.MODULE)
        return unreduced

    @cached_property
    def serves_a_term(self) -> Bools:
        """Gradients of operators that made a term, which a rank may mask as it did the term."""
        slots, calls = self.trace.slots, self.trace.calls
        makers = slots.call[self.team.skeleton.is_awaited & (slots.role == Role.OUTPUT)]
        serves: Bools = np.isin(calls.twin[self.call], makers) & (self.kind == CallKind.OPERATOR)
        return serves

    @cached_property
    def in_expert(self) -> Bools:
        """Tokens reach an expert on another rank in an order of their own."""
        inside = [bool(EXPERT.search(path or "")) for path in self.trace.calls.module]
        found: Bools = np.array(inside, bool)[self.call] & ~self.is_state & ~self.is_gradient
        return found & bool(self.team.expert_shifts)

    def plain(self) -> Array:
        """The values, if each is a copy on every rank, or shards side by side."""
        is_whole = (self.parts == 1) & (self.pile.first_piece[self.slots] >= 0)
        laid_out = self.pile.laid_out(self.slots, self.parts)
        laid_out[is_whole] = self.pile.first[self.slots[is_whole]]
        laid_out[self.is_padded] = values.unknown(1)  # nothing takes the padding out of these
        return laid_out

    def has_whole_sketch(self) -> Bools:
        """Sketches add up to the whole's only if each was made with its place in the whole."""
        frames = (
            form.sharding.global_shape if form.sharding and form.sketch_basis else form.shape
            for form in map(self.form, range(len(self.slots)))
        )
        found = [frame == split.shape for frame, split in zip(frames, self.splits, strict=True)]
        is_whole: Bools = np.array(found, bool) & ~self.in_expert & ~self.is_jumbled
        return is_whole
