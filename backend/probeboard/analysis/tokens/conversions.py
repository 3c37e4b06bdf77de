"""Traces a fault back to a fused projection whose rows are right, but not where they are read.

Its tokens then have the right norms, and the error first shows in what the model makes of them. The
pieces that the model cuts from its result tell whether the order of the rows is to blame.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from probeboard.analysis.align.fusions import Merge
from probeboard.analysis.diagnose import Finding
from probeboard.analysis.diagnose.conversions import converter_finding
from probeboard.analysis.reasons.conversions import Conversion
from probeboard.analysis.results import Cause, Statement
from probeboard.analysis.tokens.pairing import StreamPairing
from probeboard.analysis.tokens.streams import Streams, shortened
from probeboard.core.operators import Family, Trait, family_of, has_trait
from probeboard.trace import NORM, CallKind, Phase, Role, Trace
from probeboard.trace.arrays import ABSENT, Array, Floats

_MARGIN, _LEAST_ERROR = 4.0, 1e-5  # a piece may be this much further off than the whole
_AFTER_WRONG_ORDER = (Cause.COMPUTATION, Cause.INPUT, Cause.STRUCTURE)
_AT_THE_START = 0.75  # of a part, for it to count as the first of those that lie end to end


def blame_converter(pairing: StreamPairing, findings: list[Finding]) -> list[Finding]:
    alignment = pairing.alignment
    slots, calls = alignment.target.slots, alignment.target.calls
    results = {
        int(pairing.first_row[pairing.stream_of[0][one.target_slot]]): one
        for one in alignment.merges
        if slots.role[one.target_slot] == Role.OUTPUT
        and calls.phase[slots.call[one.target_slot]] == Phase.FORWARD
    }

    def traced_back(finding: Finding) -> Finding:
        row = max((one for one in results if one < finding.row), default=ABSENT)
        if row == ABSENT or finding.suspect.kind not in _AFTER_WRONG_ORDER:
            return finding
        node = int(alignment.node[finding.row])
        around = {node, int(alignment.parent[node])}
        if alignment.parent[alignment.node[row]] not in around:
            return finding
        projection = _FusedResult(pairing, results[row])
        if (is_swapped := projection.is_swapped()) is None:
            is_lone = finding.suspect.kind is Cause.STRUCTURE
            return finding.detailed(Statement.of(Conversion.MAY_BE_INLINE)) if is_lone else finding
        is_plain = not is_swapped and projection.leading_part() == 0
        details = [Statement.of(Conversion.JOINED_END_TO_END)] * is_plain
        found = converter_finding(alignment, results[row].fusion, row, is_swapped, *details)
        suspect = replace(found.suspect, consequences=finding.suspect.consequences + 1)
        return replace(found, suspect=suspect, harm=finding.harm)

    return [*map(traced_back, findings)]


class _FusedResult:
    """The token sketches of a fused result and of its parts. A row is a pair of tokens."""

    def __init__(self, pairing: StreamPairing, merge: Merge) -> None:
        whole, split = (0, 1) if merge.fusion.in_target else (1, 0)
        self._cells = pairing.plan.sides[whole][1]
        self._streams, self._stream = pairing.streams[whole], pairing.stream_of[whole][merge.fused]
        self._fused = _by_pair(self._streams, self._stream, self._cells)[0]
        separate = pairing.streams[split]
        # The gate comes first, whichever part the model computes first.
        streams = sorted(
            pairing.stream_of[split][merge.parts].tolist(),
            key=lambda stream: not _is_activated(*_first_member(separate, stream)),
        )
        parts = [_by_pair(separate, one, pairing.plan.sides[split][1]) for one in streams]
        self._parts, self._widths = [one[0] for one in parts], [one[1] for one in parts]
        together = np.linalg.norm([part[:, 0] for part in self._parts], axis=0)
        self._tolerance = _MARGIN * _apart(self._fused[:, 0], together) + _LEAST_ERROR

    def is_swapped(self) -> bool | None:
        """True if whole parts are in each other's places, and False if their rows are mixed up.

        None if the order is right, or nothing tells.
        """
        if not self._tolerance < 1:
            return None
        pieces = self._pieces()
        if sorted(width for width, _ in pieces) != sorted(self._widths):
            return True if self.leading_part() > 0 else None
        is_part = np.array([errors for _, errors in pieces]) <= self._tolerance
        if is_part.diagonal().all():
            return None
        is_whole = is_part.any(axis=0).all() or self.leading_part() > 0
        return bool(is_whole)

    def leading_part(self) -> int:
        """The one that comes first, or ABSENT. Its sketch alone is a term of the fused one."""
        size = min(one.shape[1] for one in (self._fused, *self._parts)) - 1
        fused, *parts = (
            np.nan_to_num(shortened(one, size)[:, 1:] / self._fused[:, :1])
            for one in (self._fused, *self._parts)
        )
        shares = np.array([np.sum(fused * part) / np.sum(part * part) for part in parts])
        noise = np.sqrt([np.mean(fused * fused) / np.sum(part * part) for part in parts])
        is_clear = (shares > _AT_THE_START) & (shares > _MARGIN * noise)
        return int(is_clear.argmax()) if is_clear.any() else ABSENT

    def _pieces(self) -> list[tuple[int, list[float]]]:
        """What the model cuts from its first result: each piece's width, and error as each part."""
        trace, slot = _first_member(self._streams, self._stream)
        assert trace.tokens
        batch = int(trace.tokens.batch_of_slot(np.array([slot]))[0])
        run = self._streams.run
        pairs = np.flatnonzero(run.batch_of_cell[self._cells] == batch)
        pairs = pairs[np.unique(self._cells[pairs], return_index=True)[1]]
        count, pieces = run.batches[batch].size, []
        for aliases in sorted(_cuts(trace, slot), key=lambda one: not _is_activated(trace, *one)):
            width = int(trace.slots.size[aliases[0]]) // count
            streams = self._streams.of_slot[0][aliases]
            streams = streams[(streams != ABSENT) & self._streams.has_tokens[streams]]
            if len(streams):  # a module is given it, so each token's norm is known
                own = _by_pair(self._streams, streams[0], self._cells)[0][:, 0]
                pieces.append((width, [_apart(own, part[:, 0]) for part in self._parts]))
            elif len(pairs) == count:
                own = trace.slots.statistics[aliases[:1], NORM]
                norms = (np.linalg.norm(part[pairs, :1], axis=0) for part in self._parts)
                pieces.append((width, [_apart(own, norm) for norm in norms]))
        return pieces


def _by_pair(streams: Streams, stream: int, cells: Array) -> tuple[Floats, int]:
    """Its sketches, with NaN for a token that has none, and its width."""
    if (own := streams.sketches(stream)) is None:
        return np.full((len(cells), 2), np.nan), 0
    rows = own.row_of_cell[cells]
    return np.where(rows[:, None] == ABSENT, np.nan, own.values[rows]).astype(float), own.width


def _apart(norms: Floats, expected: Floats) -> float:
    return float(np.sqrt(np.nansum((norms - expected) ** 2) / np.nansum(expected**2)))


def _first_member(streams: Streams, stream: int) -> tuple[Trace, int]:
    parts, slots = streams.members(stream)
    return streams.run.traces[parts[0]], int(slots[0])


def _takers(trace: Trace, slot: int) -> list[int]:
    """The inputs that are this very tensor."""
    return np.flatnonzero(
        (trace.slots.producer == slot) & (trace.slots.role == Role.INPUT)
    ).tolist()


def _moved(trace: Trace, slot: int) -> Iterator[int]:
    """What views, slices and copies make of it."""
    for call in trace.slots.call[_takers(trace, slot)].tolist():
        is_move = family_of(trace.calls.operator[call]) in (Family.MOVE, Family.COPY)
        if is_move and trace.calls.kind[call] == CallKind.OPERATOR:
            yield from (one for one in trace.slots_of(call) if trace.slots.role[one] == Role.OUTPUT)


def _cuts(trace: Trace, slot: int) -> Iterator[list[int]]:
    """The pieces that are cut from it, in order, each as the slots that hold its elements."""
    for moved in _moved(trace, slot):
        if trace.slots.size[moved] == trace.slots.size[slot]:
            yield from _cuts(trace, moved)
        else:
            aliases = [moved]
            for alias in aliases:  # it grows
                same = trace.slots.size == trace.slots.size[moved]
                aliases += [one for one in _moved(trace, alias) if same[one]]
            yield [*aliases, *(taker for alias in aliases for taker in _takers(trace, alias))]


def _is_activated(trace: Trace, *slots: int) -> bool:
    calls = trace.slots.call[[taker for slot in slots for taker in _takers(trace, slot)]]
    return any(has_trait(trace.calls.operator[call], Trait.ACTIVATION) for call in calls.tolist())
