"""One run's side of each pair of tensors: how it is sharded, and what the layout may change."""

import math
from functools import cached_property

import numpy as np

from probeboard.analysis.layout import values
from probeboard.analysis.layout.accumulator import DATA, MAX_RANK, MICRO, MODEL
from probeboard.analysis.layout.distributed_run import DistributedRun
from probeboard.analysis.layout.partials import is_declared_partial
from probeboard.analysis.layout.passes import POINT_TO_POINT
from probeboard.analysis.layout.splits import UNCUT, Pieces, Split
from probeboard.analysis.layout.survey import EXPERT
from probeboard.core.operators import Family, family_of
from probeboard.trace import MAX, MIN, CallKind, Phase, Role, SlotForm, Trace
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, take


class ShardView:
    """Every column is by row. `cut` must be called before any that depends on the splits."""

    def __init__(self, run: DistributedRun, slots: Ints) -> None:
        self.run, self.slots, self.accumulator = run, slots, run.accumulator
        self.trace = trace = run.skeleton.trace
        self.call: Ints = trace.slots.call[slots]
        self.kind, self.phase = trace.calls.kind[self.call], trace.calls.phase[self.call]
        self.is_output: Bools = trace.slots.role[slots] == Role.OUTPUT
        self.is_float: Bools = trace.slots.roundoff[slots] > 0
        self.is_backward: Bools = self.phase == Phase.BACKWARD
        self.is_gradient: Bools = run.skeleton.is_gradient[slots]
        self.is_partial_sum: Bools = run.skeleton.is_partial_sum[slots]
        self.is_declared_partial: Bools = trace.slots.by_form(is_declared_partial, bool)[slots]
        # Weights, and all that an optimizer takes and gives, are never terms of a sum by default.
        self.is_state: Bools = trace.slots.role[slots] == Role.PARAMETER
        self.is_state |= (self.kind == CallKind.UPDATE) | (trace.slots.parameter[slots] >= 0)
        self.varies: Bools = self.accumulator.varies[slots]
        self.count, self.extents = self.accumulator.count[slots], self.accumulator.extents[slots]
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
        lengths = tuple(self.accumulator.lengths[self.slots[row], : len(shape)].tolist())
        is_gradient = bool(self.is_gradient[row])
        is_term = self.is_declared_partial[row] or (
            self.is_partial_sum[row] and not self.is_state[row]
        )
        return Pieces(lengths, extents, varies, (is_gradient, is_gradient, bool(is_term)))

    def flat(self, pieces: Pieces, row: int) -> Pieces:
        return pieces._replace(lengths=(int(self.accumulator.size[self.slots[row]]),))

    @cached_property
    def is_padded(self) -> Bools:
        return np.array([bool(split.padded) for split in self.splits], bool)

    @cached_property
    def parts(self) -> Ints:
        return np.array([split.parts for split in self.splits], np.int64)

    @cached_property
    def size(self) -> Floats:
        """Of the whole."""
        size: Floats = self.accumulator.size[self.slots] * self.parts / np.maximum(self.count, 1)
        return size

    @cached_property
    def is_cut(self) -> Bools:
        """For each axis of the grid."""
        cut = [[axis is not None for axis in split.axes] for split in self.splits]
        is_cut: Bools = np.array(cut, bool).reshape(-1, 3)
        is_cut |= self.varies & self.is_unordered[:, None]
        return is_cut

    @cached_property
    def is_unordered(self) -> Bools:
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
        adds: Bools = self.overlaps.any(axis=1) & (
            self.is_gradient | self.is_partial_sum | over_data
        )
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
        unreduced: Bools = self.overlaps[:, MODEL] & ~self.is_partial_sum & ~self.is_gradient
        unreduced &= np.isin(self.call, self.call[given]) & self.is_float & ~self.is_state
        unreduced &= self.contracts | weighs | self.is_output & (self.kind == CallKind.MODULE)
        return unreduced

    @cached_property
    def is_partial_sum_gradient(self) -> Bools:
        """Gradients of operators that made a term, which a rank may mask as it did the term."""
        slots, calls = self.trace.slots, self.trace.calls
        makers = slots.call[self.run.skeleton.is_partial_sum & (slots.role == Role.OUTPUT)]
        serves: Bools = np.isin(calls.twin[self.call], makers) & (self.kind == CallKind.OPERATOR)
        return serves

    @cached_property
    def is_in_custom_backward(self) -> Bools:
        """A backward that is written out as operators also works on what forward saved."""
        has_no_forward = self.trace.calls.twin[self.call] == ABSENT
        found: Bools = self.is_backward & (self.kind == CallKind.OPERATOR) & has_no_forward
        return found

    @cached_property
    def in_expert(self) -> Bools:
        """Tokens reach an expert on another rank in an order of their own."""
        inside = [bool(EXPERT.search(path or "")) for path in self.trace.calls.module]
        found: Bools = np.array(inside, bool)[self.call] & ~self.is_state & ~self.is_gradient
        return found & bool(self.run.expert_shifts)

    def plain(self) -> Array:
        """The values, if each is a copy on every rank, or shards side by side."""
        is_whole = (self.parts == 1) & (self.accumulator.first_piece[self.slots] >= 0)
        laid_out = self.accumulator.laid_out(self.slots, self.parts)
        laid_out[is_whole] = self.accumulator.first[self.slots[is_whole]]
        laid_out[self.is_padded] = values.unknown(1)  # nothing takes the padding out of these
        return laid_out

    def has_whole_sketch(self) -> Bools:
        """Sketches add up to the whole's only if each was made with its place in the whole."""
        frames = (
            form.sharding.global_shape if form.sharding and form.sketch_basis else form.shape
            for form in map(self.form, range(len(self.slots)))
        )
        found = [
            split.shape in (frame, (math.prod(frame or ()),))
            for frame, split in zip(frames, self.splits, strict=True)
        ]
        is_whole: Bools = np.array(found, bool) & ~self.in_expert & ~self.is_unordered
        return is_whole


def layout_specific(view: ShardView) -> Bools:
    """By row."""
    calls, run = view.trace.calls, view.run
    is_operator, is_once = view.kind == CallKind.OPERATOR, run.skeleton.is_once[view.slots]
    specific: Bools = np.isin(view.call, list(calls.communication))
    specific |= ~is_once & ~view.is_state & (view.extents[:, MICRO] < view.accumulator.grid[MICRO])
    if len(run.chunks) > 1 or (calls.kind == CallKind.UPDATE).any():
        specific |= is_once & is_operator  # such as each stage's own norm of the gradients
    if run.survey.absent:
        is_result = (view.kind == CallKind.MODULE) & ~view.is_backward & ~view.is_partial_sum
        specific |= ~(view.is_state | is_result)
    specific |= is_operator & _only_fits_as_shards(view)
    tied = np.array([path in run.tied_modules for path in calls.module], bool)
    specific |= tied[view.call] & view.is_gradient
    specific |= layout_only_calls(run)[view.call] & ~view.is_state
    return specific | _is_rounding(view)


def _only_fits_as_shards(view: ShardView) -> Bools:
    """Equal pieces, as of `arange(len(batch))`, or of the script's own cutting of a batch."""
    is_flat = np.array([len(view.form(row).shape) == 1 for row in range(len(view.slots))], bool)
    is_outside = view.trace.calls.parent[view.call] == ABSENT
    are_equal = (view.is_cut & ~view.varies).any(axis=1) & ~view.is_state
    found: Bools = are_equal & (is_flat & ~view.is_float | is_outside)
    return found


def layout_only_calls(run: DistributedRun) -> Bools:
    """By call: those that move tokens between ranks, or work on them in the order they came."""
    calls = run.skeleton.trace.calls
    found = _on_others_tokens(run)
    found[list(calls.communication)] = True
    if run.expert_shifts:
        experts = np.array([bool(EXPERT.search(path or "")) for path in calls.module], bool)
        routers = calls.parent[experts & (calls.kind == CallKind.MODULE)]
        is_routing = np.isin(calls.parent, routers[~experts[routers]])
        found |= is_routing & (calls.kind == CallKind.OPERATOR)
    return found


def _on_others_tokens(run: DistributedRun) -> Bools:
    """What attention does under context parallelism. It ends at any module that has weights."""
    trace = run.skeleton.trace
    calls, found = trace.calls, np.zeros(len(trace.calls), bool)
    exchanges = [call for call in calls.communication if _exchanges_tokens(run, call)]
    if not exchanges:
        return found
    first = {  # a ring may work on its own block before it passes any on
        int(calls.parent[call]): ABSENT if _is_passed_on(trace, call) else call
        for call in sorted(exchanges, reverse=True)
    }
    owners = set(trace.slots.call[trace.slots.role == Role.PARAMETER].tolist())
    weighted = owners.union(*map(calls.ancestors, owners))
    for call in np.flatnonzero(calls.phase == Phase.FORWARD)[::-1].tolist():
        if (parent := int(calls.parent[call])) != ABSENT and call not in weighted:
            found[call] = found[parent] or call > first.get(parent, call)
    either: Bools = found | take(found, calls.twin, False)
    return either


def _exchanges_tokens(run: DistributedRun, call: int) -> bool:
    """Weights and buffers also travel between shares of the data, but flat."""
    trace, coords = run.skeleton.trace, run.mesh.coords
    if trace.calls.phase[call] != Phase.FORWARD or trace.calls.parent[call] == ABSENT:
        return False
    group = trace.calls.communication[call][0].group or coords
    if len({coords[rank].data for rank in group if rank in coords}) < 2:
        return False
    shapes = trace.slots.shape[trace.slots_of(call)]
    return _is_passed_on(trace, call) or any(len(shape) > 1 for shape in shapes)


def _is_passed_on(trace: Trace, call: int) -> bool:
    return trace.calls.communication[call][0].pattern in POINT_TO_POINT


def _is_rounding(view: ShardView) -> Bools:
    """Gradients that are zero in theory, as a key bias's is, when an optimizer takes them."""
    is_taken = view.trace.slots.role[view.slots] == Role.INPUT
    rows = np.flatnonzero((view.kind == CallKind.UPDATE) & is_taken)
    first = view.accumulator.first["statistics"][view.slots[rows]]
    peak = np.fmax(np.abs(first[:, MAX]), np.abs(first[:, MIN]))
    paths = [str(view.module(row)) for row in rows.tolist()]
    module = np.unique(np.array(paths, str), return_inverse=True)[1]
    largest = np.zeros(len(rows))
    np.fmax.at(largest, module, peak)
    faint = (peak > 0) & (peak < view.run.tolerance * largest[module])
    return np.isin(np.arange(len(view.slots)), rows[faint])
