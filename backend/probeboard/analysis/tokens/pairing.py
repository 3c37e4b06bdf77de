"""Two runs' streams side by side, with the sketches of the tokens that both have."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.alignment import invert
from probeboard.analysis.measure.tokens import TokenErrors, TokenLine, token_errors
from probeboard.analysis.tokens.plan import TokenPlan
from probeboard.analysis.tokens.streams import Streams, shortened
from probeboard.core.tokens import Layout
from probeboard.trace import Phase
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
        self.alignment = alignment
        self.stream_of_row = take(stream_of[0], alignment.target_slot, ABSENT)
        golden = take(stream_of[1], alignment.golden_slot, ABSENT)
        rows = np.flatnonzero(np.minimum(self.stream_of_row, golden) != ABSENT)
        self.partner = np.full(len(streams[0]), ABSENT)  # by the target's stream
        self.partner[self.stream_of_row[rows[::-1]]] = golden[rows[::-1]]
        self.first_row = np.full(len(streams[0]), ABSENT)
        self.first_row[self.stream_of_row[rows[::-1]]] = rows[::-1]
        self.gradient_factors = 1.0, 1.0

    def shared(self, stream: int, cells: tuple[Ints, Ints] | None = None) -> Shared | None:
        """For a stream of the target. `cells` are each run's, in place of the plan's."""
        cells = cells or (self.plan.target_cell, self.plan.golden_cell)
        if self.partner[stream] == ABSENT:
            return None
        found = (self._shared(stream, cells, flips) for flips in self._orders(stream))
        candidates = [one for one in found if one]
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
        target = self.streams[0].sketches(stream, transposed=flips[0])
        golden = self.streams[1].sketches(self.partner[stream], transposed=flips[1])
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
