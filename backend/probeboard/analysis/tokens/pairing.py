"""Two runs' streams side by side, with the sketches of the tokens that both have."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.alignment import invert
from probeboard.analysis.measure.tokens import TokenErrors, TokenLine, token_errors
from probeboard.analysis.tokens.plan import TokenPlan
from probeboard.analysis.tokens.streams import Sketches, Streams, shortened
from probeboard.core.token_sketch import TOKEN_SKETCH_SIZE
from probeboard.core.tokens import Layout
from probeboard.trace import Phase, Role
from probeboard.trace.arrays import ABSENT, Array, Ints, take

_NOISIER = 5.0  # than the tokens, padding is when it has gone its own way
_LEAST_ERROR = 2e-5
_NARROWEST = 4  # the error of fewer elements varies too much to be called a token's


class Shared(NamedTuple):
    """The sketches of one stream's tokens, a row for each pair that both runs sketched."""

    key: Hashable  # equal for streams that hold the same values
    pairs: Ints
    target: Array
    golden: Array
    width: int


class StreamPairing:
    """`stream_of` gives the stream of each slot of the alignment's two traces.

    Those are the traces as recorded, or if `is_joined`, the skeletons of the streams.
    """

    def __init__(
        self,
        plan: TokenPlan,
        streams: tuple[Streams, Streams],
        alignment: Alignment,
        stream_of: tuple[Ints, Ints],
        *,
        is_joined: bool,
    ) -> None:
        self.plan, self.streams, self.is_joined = plan, streams, is_joined
        self.alignment, self.stream_of = alignment, stream_of
        self.stream_of_row = take(stream_of[0], alignment.target_slot, ABSENT)
        golden = take(stream_of[1], alignment.golden_slot, ABSENT)
        rows = np.flatnonzero(np.minimum(self.stream_of_row, golden) != ABSENT)
        self.partner = np.full(len(streams[0]), ABSENT)  # by the target's stream
        self.partner[self.stream_of_row[rows[::-1]]] = golden[rows[::-1]]
        self.first_row = np.full(len(streams[0]), ABSENT)
        self.first_row[self.stream_of_row[rows[::-1]]] = rows[::-1]
        self.gradient_factors = 1.0, 1.0
        # By the target's stream: each side's streams that make up a fused value.
        self._parts: dict[int, tuple[list[int], list[int]]] = {}
        for merge in alignment.merges:
            slots = ([merge.fused], merge.parts)[:: 1 if merge.fusion.in_target else -1]
            own, other = (stream_of[side][one].tolist() for side, one in enumerate(slots))
            self._parts[int(stream_of[0][merge.target_slot])] = own, other
        self._residuals = dict(self._find_residuals()) if is_joined else {}

    def shared(self, stream: int, cells: tuple[Ints, Ints] | None = None) -> Shared | None:
        """For a stream of the target. `cells` are each run's, in place of the plan's."""
        cells = cells or (self.plan.target_cell, self.plan.golden_cell)
        if self.partner[stream] == ABSENT:
            return None
        found = (self._shared(stream, cells, flips) for flips in self._orders(stream))
        candidates = [one for one in found if one]
        if stream in self._residuals and (whole := self._with_residual(stream, cells)):
            candidates.append(whole)
        if len(candidates) > 1:
            return min(candidates, key=lambda one: np.abs(one.target - one.golden).sum())
        return candidates[0] if candidates else None

    def errors(self, stream: int, scale: float = 1.0) -> Array:
        """By pair; NaN where there is none. The target's values are divided by `scale`."""
        return self._errors_of(self.shared(stream), scale)

    def _errors_of(self, shared: Shared | None, scale: float = 1.0) -> Array:
        errors = np.full(len(self.plan.target_cell), np.nan, np.float32)
        if shared:
            errors[shared.pairs] = token_errors(shared.target / scale, shared.golden)
        return errors

    @cached_property
    def forward_streams(self) -> list[int]:
        """The target's streams of floats that have a partner, in causal order."""
        streams = np.flatnonzero(self.first_row != ABSENT)
        slots, trace = self.alignment.target_slot[self.first_row[streams]], self.alignment.target
        chosen = trace.calls.phase[trace.slots.call[slots]] == Phase.FORWARD
        chosen &= (trace.slots.roundoff[slots] > 0) & ~trace.slots.masked[slots]
        found: list[int] = streams[chosen & self.streams[0].has_tokens[streams]].tolist()
        return found

    @cached_property
    def lines(self) -> dict[int, TokenLine]:
        """By stream, for those of the forward pass."""
        lines, known = {}, dict[Hashable, TokenLine]()
        for stream in self.forward_streams:
            key = self.streams[0].key(stream), self.streams[1].key(self.partner[stream])
            if first := known.get(key):
                lines[stream] = TokenLine(self._rows_of(stream), first.error, first.size, True)
            elif (shared := self.shared(stream)) and shared.width >= _NARROWEST:
                size = shared.target.shape[1] - 1
                line = TokenLine(self._rows_of(stream), self._errors_of(shared), size, False)
                lines[stream] = known[key] = line
        return lines

    def token_errors(self) -> TokenErrors:
        plan = self.plan
        of_pass = plan.target.run.batch_of_cell[plan.target_cell]
        lines = list(self.lines.values())
        return TokenErrors(lines, of_pass, plan.sequence, plan.position, plan.is_decoded)

    def differs_in_padding(self) -> bool:
        """For runs of the same shapes. It then spoils the sketch of each tensor as a whole."""
        target, golden = (side.run for side, _ in self.plan.sides)
        padding = np.flatnonzero(~target.is_real & ~golden.is_real)
        for stream, line in self.lines.items() if len(padding) else ():
            if not line.is_repeat and (shared := self.shared(stream, (padding, padding))):
                of_padding = np.nan_to_num(token_errors(shared.target, shared.golden), nan=np.inf)
                of_tokens = np.nan_to_num(line.error[np.isfinite(line.error)]).mean()
                if of_padding.mean() > max(_NOISIER * of_tokens, _LEAST_ERROR):
                    return True
        return False

    @cached_property
    def _row_of_slot(self) -> Ints:
        return invert(self.alignment.target_slot, len(self.alignment.target.slots))

    def _rows_of(self, stream: int) -> Ints:
        run = self.plan.target.run
        if self.is_joined:
            return np.broadcast_to(self.first_row[stream], len(run.batches))
        rows, (_, slots) = np.full(len(run.batches) + 1, ABSENT), self.streams[0].members(stream)
        rows[run.tokens[0].batch_of_slot(slots)] = self._row_of_slot[slots]
        return rows[:-1]

    def _orders(self, stream: int) -> Iterator[tuple[bool, bool]]:
        """A flat or square value may be time first in either run. Its tokens then tell."""
        yield False, False
        row = self.first_row[stream]
        if not self.is_joined or self.alignment.parent[self.alignment.node[row]] == ABSENT:
            return
        for side, own in enumerate((stream, self.partner[stream])):
            layouts = self.streams[side].layouts(own)
            if any(layout is Layout.FLAT or rows == length for layout, (rows, length) in layouts):
                yield not side, bool(side)

    def _shared(
        self, stream: int, cells: tuple[Ints, Ints], flips: tuple[bool, bool]
    ) -> Shared | None:
        parts = self._parts.get(stream, ([stream], [self.partner[stream]]))
        target, golden = (
            [streams.sketches(one, transposed=flip) for one in own]
            for streams, own, flip in zip(self.streams, parts, flips, strict=True)
        )
        is_sharded = any(one and np.isnan(one.values[:, 1]).all() for one in (target[0], golden[0]))
        if stream in self._parts or is_sharded:
            return _side_by_side(_norms_only(target), _norms_only(golden), cells)
        return _side_by_side(target[0], golden[0], cells)

    def _find_residuals(self) -> Iterator[tuple[int, tuple[int, int]]]:
        """An engine hands on a block's result and the residual apart, and adds them in a norm.

        For the target's stream, this gives the side that has two values for one, and the other.
        """
        alignment = self.alignment
        is_forward = alignment.call_column("phase") == Phase.FORWARD
        is_data = alignment.slot_column("role") != Role.PARAMETER
        is_data &= (alignment.substituted & is_forward)[alignment.node]
        is_data &= alignment.slot_column("roundoff") > 0
        sides = (alignment.target, alignment.target_slot), (alignment.golden, alignment.golden_slot)
        lone = [set(slots[is_data & ~alignment.paired].tolist()) for _, slots in sides]
        for row in np.flatnonzero(is_data & alignment.paired).tolist():
            for side, (trace, of_row) in enumerate(sides):
                slot, slots = int(of_row[row]), trace.slots
                if slot + 1 in lone[side] and all(
                    column[slot] == column[slot + 1]
                    for column in (slots.call, slots.role, slots.shape)
                ):
                    yield int(self.stream_of_row[row]), (side, int(self.stream_of[side][slot + 1]))

    def _with_residual(self, stream: int, cells: tuple[Ints, Ints]) -> Shared | None:
        """Sketches add. The norm of the sum is not known, so the other run's stands in."""
        side, residual = self._residuals[stream]
        both = [self.streams[0].sketches(stream), self.streams[1].sketches(self.partner[stream])]
        own, added = (
            both[side],
            None if residual == ABSENT else self.streams[side].sketches(residual),
        )
        if own is None or added is None or not np.array_equal(own.row_of_cell, added.row_of_cell):
            return None
        size = min(own.values.shape[1], added.values.shape[1]) - 1
        values = shortened(own.values, size) + shortened(added.values, size)
        both[side] = own._replace(key=(own.key[0] + added.key[0], False), values=values)
        if shared := _side_by_side(both[0], both[1], cells):
            total, known = (shared.target, shared.golden)[:: -1 if side else 1]
            is_finite = np.isfinite(total[:, 0]) & np.isfinite(known[:, 0])
            total[is_finite, 0] = known[is_finite, 0]
        return shared


def _norms_only(parts: list[Sketches | None]) -> Sketches | None:
    """Of the parts as one value, in any order. Each token's norm is spread over its sketch."""
    known = [one for one in parts if one and parts[0] and len(one.values) == len(parts[0].values)]
    if len(known) < len(parts):
        return None
    norms = np.linalg.norm([one.values[:, :1] for one in known], axis=0)
    spread = np.repeat(norms / TOKEN_SKETCH_SIZE**0.5, TOKEN_SKETCH_SIZE, axis=1)
    key = b"norms" + known[0].key[0], known[0].key[1]
    width = sum(one.width for one in known)
    return Sketches(key, known[0].row_of_cell, np.hstack([norms, spread]), width)


def _side_by_side(
    target: Sketches | None, golden: Sketches | None, cells: tuple[Ints, Ints]
) -> Shared | None:
    if target is None or golden is None or target.width != golden.width:
        return None
    rows = target.row_of_cell[cells[0]], golden.row_of_cell[cells[1]]
    pairs = np.flatnonzero(np.minimum(*rows) != ABSENT)
    if not len(pairs):
        return None
    size = min(target.values.shape[1], golden.values.shape[1]) - 1
    own, other = (
        shortened(one.values[at[pairs]], size)
        for one, at in zip((target, golden), rows, strict=True)
    )
    return Shared((target.key, golden.key), pairs, own, other, golden.width)
