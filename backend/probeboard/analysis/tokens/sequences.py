"""Works out one run's sequences from its batches: which cells are tokens, and what each follows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.core.token_sketch import fold
from probeboard.core.tokens import Layout
from probeboard.trace import Phase, Trace
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints
from probeboard.trace.tokens import Batch, Tokens

_ALIKE = 0.25  # the last hidden states of one token in two runs are closer than this


class TokenRun:
    """The batches of one step, from one rank or from several. Their cells are numbered through."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        self.traces = traces
        self.tokens: list[Tokens] = [trace.tokens for trace in traces if trace.tokens]
        self.batches = [batch for tokens in self.tokens for batch in tokens.batches]
        counts = [len(tokens.batches) for tokens in self.tokens]
        self.first_batch = np.cumsum([0, *counts])  # by part, which is a rank's trace
        self.part = np.repeat(np.arange(len(counts)), counts)  # by batch
        self.first_cell = np.cumsum([0, *(batch.size for batch in self.batches)])
        self.size = int(self.first_cell[-1])

    @cached_property
    def batch_of_cell(self) -> Ints:
        return np.repeat(np.arange(len(self.batches)), np.diff(self.first_cell))

    @cached_property
    def is_real(self) -> Bools:
        return np.concatenate([batch.is_real.reshape(-1) for batch in self.batches])

    @cached_property
    def has_backward(self) -> bool:
        return any((trace.calls.phase == Phase.BACKWARD).any() for trace in self.traces)

    def grid(self, number: int) -> Ints:
        cells = np.arange(self.first_cell[number], self.first_cell[number + 1])
        return cells.reshape(self.batches[number].shape)

    def column(self, name: str) -> Ints:
        """One of the batches' grids, by cell; ABSENT where a batch has none."""
        grids = ((getattr(batch, name), batch.size) for batch in self.batches)
        return np.concatenate(
            [np.full(n, ABSENT) if one is None else one.ravel() for one, n in grids]
        )

    def array(self, number: int, array: int) -> Array:
        return self.tokens[int(self.part[number])].array(array)

    def final_states(self, number: int) -> Array | None:
        """By cell of a batch, the sketch of the last hidden state, which tells the context."""
        part = self.part[number]
        tokens, slots = self.tokens[part], self.traces[part].slots
        own = self._full_slots[part].get(number - self.first_batch[part], ())
        hidden = [slot for slot in own if slots.size[slot] == slots.size[own[0]]]
        return tokens.array(tokens.array_of_slot[hidden[-1]]) if hidden else None

    @cached_property
    def _full_slots(self) -> list[dict[int, list[int]]]:
        found: list[dict[int, list[int]]] = [defaultdict(list) for _ in self.traces]
        for by_batch, tokens, trace in zip(found, self.tokens, self.traces, strict=True):
            slots = np.flatnonzero((tokens.array_of_slot != ABSENT) & (trace.slots.roundoff > 0))
            batch, layout = tokens.arrays[tokens.array_of_slot[slots], :2].T
            is_full = np.isin(layout, (Layout.BATCH_FIRST, Layout.FLAT))
            is_full &= trace.calls.phase[trace.slots.call[slots]] == Phase.FORWARD
            for number, slot in zip(batch[is_full].tolist(), slots[is_full].tolist(), strict=True):
                by_batch[number].append(slot)
        return found


class Reading(Enum):
    """How to take a run's batches. Positions and masks may be missing, or be the fault."""

    STATED = auto()  # as its masks, positions and caches say
    IN_ORDER = auto()  # each row goes on from the same row of the call before
    PADDED_BY_ID = auto()  # there is no mask, and a repeated id at the end of a row is padding
    TIME_FIRST = auto()  # the ids are [tokens, batch]


Prefixes = dict[tuple[int, int], int]  # numbers each prefix by its parent's number and its last id


class _Segment(NamedTuple):
    """Tokens that stand side by side in a batch, and follow each other."""

    row: int
    cells: list[int]


class Sequences:
    """A forest of one run's tokens. The lists are by cell, and hold ABSENT for padding.

    Two runs share `prefixes`, so equal `prefix` means the same ids from the start. `guide` is the
    other run, which may tell an engine's requests apart.
    """

    def __init__(
        self,
        run: TokenRun,
        ids: Ints,
        reading: Reading,
        prefixes: Prefixes,
        guide: "Sequences | None",
    ) -> None:
        self.run, self.reading, self._prefixes, self._guide = run, reading, prefixes, guide
        self.ids: list[int] = ids.tolist()
        self.parent, self.prefix, self.position = ([ABSENT] * run.size for _ in range(3))
        self.is_decoded = np.zeros(run.size, bool)
        self.is_crowded = np.zeros(run.size, bool)  # other cells come before it in its row
        self.generated: set[int] = set()  # prefixes whose last token the run itself chose
        self.ends: list[list[int]] = []  # by batch, the last cell of each segment
        self._stamp = self._stamps().tolist()
        self._open: dict[int, list[int]] = defaultdict(list)  # last tokens, by the next one's stamp
        self._row_ends: list[dict[int, int]] = []  # by batch and row
        self._states: dict[int, Array | None] = {}
        for number, batch in enumerate(run.batches):
            if number in run.first_batch:
                self._open.clear()
            self._read(number, batch)
        self.successor = self._successors()

    @cached_property
    def leaves(self) -> list[int]:
        """The last token of each sequence. Beams share their first tokens."""
        parents = set(self.parent)
        return [cell for ends in self.ends for cell in ends if cell not in parents]

    @cached_property
    def holders(self) -> dict[int, list[int]]:
        """The cells that have each prefix."""
        holders = defaultdict(list)
        for cell, prefix in enumerate(self.prefix):
            holders[prefix].append(cell)
        holders.pop(ABSENT, None)
        return dict(holders)

    @cached_property
    def children(self) -> dict[int, list[int]]:
        """The cells that follow each prefix."""
        children = defaultdict(list)
        for cell, parent in enumerate(self.parent):
            if parent != ABSENT:
                children[self.prefix[parent]].append(cell)
        return dict(children)

    @cached_property
    def sequence(self) -> Ints:
        """By cell, from 0 in order of appearance. Shared tokens count to the longest beam."""
        root = list(range(self.run.size))
        for cell, parent in enumerate(self.parent):
            root[cell] = cell if parent == ABSENT else root[parent]
        last = [leaf for leaf in self.leaves if leaf not in self.successor]
        last.sort(key=lambda leaf: (root[leaf], -self.position[leaf]))
        numbers = {leaf: number for number, leaf in enumerate(last)}
        for leaf in sorted(self.successor, reverse=True):
            numbers[leaf] = numbers[self.successor[leaf]]
        sequence = [ABSENT] * self.run.size
        for cell, number in numbers.items():
            while cell != ABSENT and sequence[cell] == ABSENT:
                sequence[cell], cell = number, self.parent[cell]
        return np.array(sequence)

    @cached_property
    def is_search(self) -> bool:
        """Whether a cache was copied from one row to another, as beam search does."""
        parents = (batch.parents for batch in self.run.batches if batch.parents is not None)
        return any(len(set(rows.tolist())) < len(rows) for rows in parents)

    def chain(self, cell: int) -> Iterator[int]:
        """The cell and the tokens before it, last first."""
        while cell != ABSENT:
            yield cell
            cell = self.parent[cell]

    def cells_of(self, number: int, layout: Layout, count: int) -> Ints:
        """For each row of a batch's array, the cells that it stands for; ABSENT for none."""
        grid = self.run.grid(number)
        if layout is Layout.SHARED:
            return grid.T
        if layout is Layout.SEQUENCES:
            ends = self.ends[number]
            return np.array(ends if len(ends) == count else [ABSENT] * count)[:, None]
        grid = grid.T if layout is Layout.TIME_FIRST else grid[:, -(count // len(grid)) :]
        return grid.reshape(-1, 1)

    def _stamps(self) -> Ints:
        """By cell, how many tokens the run says come before it. ABSENT where it does not say."""
        stamps = self.run.column("positions")
        for number, batch in enumerate(self.run.batches):
            if batch.past is not None:
                counted = batch.past[:, None] + np.cumsum(batch.is_real, axis=1) - 1
                stamps[self.run.grid(number)] = counted
        return stamps

    def _read(self, number: int, batch: Batch) -> None:
        segments = self._segments(number, batch)
        parents = self._parents(number, batch, segments)
        ends = dict(self._row_ends[-1]) if self._follows_by_row(number) else {}
        ids, prefixes = self.ids, self._prefixes
        for (row, cells), parent in zip(segments, parents, strict=True):
            is_first = parent == ABSENT
            prefix = self._root(number, row) if is_first else self.prefix[parent]
            position = 0 if is_first else self.position[parent] + 1
            for offset, cell in enumerate(cells):
                prefix = prefixes.setdefault((prefix, ids[cell]), len(prefixes))
                self.parent[cell], self.prefix[cell] = parent, prefix
                self.position[cell], parent = position + offset, cell
            if not is_first and len(cells) == 1:
                self.is_decoded[cells] = True
                if batch.ids is not None:  # floats are computed, not chosen
                    self.generated.add(prefix)
            ends[row] = parent
        for _, cells in segments:
            self._open[self._stamp[cells[-1]] + 1].append(cells[-1])
        self.ends.append([cells[-1] for _, cells in segments])
        self._row_ends.append(ends)

    def _root(self, number: int, row: int) -> int:
        """A decoder's tokens depend on all that its encoder was given."""
        batch = self.run.batches[number]
        if batch.source == ABSENT:
            return ABSENT
        source = int(self.run.first_batch[self.run.part[number]]) + batch.source
        of_source = row * self.run.batches[source].shape[0] // batch.shape[0]
        end = self._row_ends[source].get(of_source, ABSENT)
        return ABSENT if end == ABSENT else ABSENT - 1 - self.prefix[end]

    def _segments(self, number: int, batch: Batch) -> list[_Segment]:
        grid, is_real = self.run.grid(number), batch.is_real
        if self.reading is Reading.PADDED_BY_ID and batch.mask is None and batch.ids is not None:
            is_real = ~_padding_by_id(batch.ids)
        marks = [np.broadcast_to(np.arange(len(grid))[:, None], grid.shape)]
        if self.reading is Reading.TIME_FIRST:
            grid, is_real = grid.T, is_real.T
            marks = [np.broadcast_to(np.arange(len(grid))[:, None], grid.shape)]
        elif self.reading is not Reading.IN_ORDER:
            marks += [] if batch.mask is None else [batch.mask]
            if batch.positions is not None:  # it keeps step with the count within one document
                marks.append(batch.positions - np.cumsum(is_real, axis=1))
        cells, rows = grid[is_real], marks[0][is_real].tolist()
        is_new = np.any([np.diff(mark[is_real], prepend=np.nan) != 0 for mark in marks], axis=0)
        firsts = np.flatnonzero(is_new).tolist()
        is_leftmost = np.isin(cells[firsts], grid[:, 0])
        self.is_crowded[cells] = ~is_leftmost[np.cumsum(is_new) - 1] & (batch.shape[1] > 1)
        flat = cells.tolist()
        bounds = zip(firsts, [*firsts[1:], len(flat)], strict=False)
        segments = [_Segment(rows[first], flat[first:last]) for first, last in bounds]
        is_flat = len(grid) == 1 and self.reading is Reading.STATED and number > 0
        return self._split_requests(number, segments) if is_flat else segments

    def _split_requests(self, number: int, segments: list[_Segment]) -> list[_Segment]:
        """In an engine's flat batch, one request at position 8 and the next at 9 look like one."""
        waiting = Counter(self._stamp[cell] + 1 for cell in self.ends[number - 1])
        waiting.subtract(self._stamp[cells[0]] for _, cells in segments)
        split = []
        for row, cells in segments:
            while (
                len(cells) > 1 and self._stamp[cells[0]] > 0 and waiting[self._stamp[cells[1]]] > 0
            ):
                waiting[self._stamp[cells[1]]] -= 1
                split.append(_Segment(row, cells[:1]))
                cells = cells[1:]
            split.append(_Segment(row, cells))
        return split

    def _follows_by_row(self, number: int) -> bool:
        if number in self.run.first_batch:
            return False
        before, batch = self.run.batches[number - 1 : number + 1]
        if batch.parents is not None:
            return True
        is_alike = before.shape[0] == batch.shape[0] and before.source == batch.source
        if self.reading is Reading.IN_ORDER:
            return is_alike and not before.shape[1] == 1 < batch.shape[1]  # then a prompt begins
        return is_alike and batch.shape[0] > 1 and bool(batch.past is None or batch.past.any())

    def _parents(self, number: int, batch: Batch, segments: list[_Segment]) -> list[int]:
        """The token before each segment."""
        parents = [ABSENT] * len(segments)
        by_row, is_stated = self._follows_by_row(number), self.reading is not Reading.IN_ORDER
        rivals: dict[int, list[int]] = defaultdict(list)
        for index, (row, cells) in enumerate(segments):
            stamp = self._stamp[cells[0]]
            if by_row and not (index and segments[index - 1].row == row):
                before = row if batch.parents is None else int(batch.parents[row])
                end = self._row_ends[-1].get(before, ABSENT)
                is_sure = not is_stated or (batch.parents is not None and stamp == ABSENT)
                if end != ABSENT and (is_sure or self._stamp[end] + 1 == stamp > 0):
                    parents[index] = end
                    continue
            if is_stated and stamp > 0:
                rivals[stamp].append(index)
        taken = set(parents)
        for stamp in {self._stamp[cell] + 1 for cell in taken - {ABSENT}}:
            self._open[stamp] = [cell for cell in self._open[stamp] if cell not in taken]
        for stamp, indices in rivals.items():
            chosen = self._share_out([segments[index].cells[0] for index in indices], stamp)
            for index, parent in zip(indices, chosen, strict=True):
                parents[index] = parent
        return parents

    def _share_out(self, cells: list[int], stamp: int) -> list[int]:
        """Each of these cells goes on from one of the sequences that are that long."""
        # Requests that have finished stay open, so the latest batch's come first.
        ends = sorted(self._open[stamp], key=lambda end: -self.run.batch_of_cell[end])
        chosen: dict[int, int] = {}
        if len(ends) > 1:
            expecting = defaultdict(list)
            for end in ends:
                for token in self._expected_after(end):
                    expecting[token].append(end)
            in_order = dict(zip(cells, ends, strict=False))
            offers = [
                (-self._fit(cell, end) - (in_order.get(cell) == end), cell, end)
                for cell in cells
                for end in {*expecting[self.ids[cell]], in_order.get(cell, ends[0])}
            ]
            for _, cell, end in sorted(offers):
                if cell not in chosen and end not in chosen.values():
                    chosen[cell] = end
        left = [end for end in ends if end not in chosen.values()]
        parents = [
            chosen[cell] if cell in chosen else left.pop(0) if left else ABSENT for cell in cells
        ]
        self._open[stamp] = left
        return parents

    def _expected_after(self, end: int) -> set[int]:
        guide = self._guide
        following = guide.children.get(self.prefix[end], ()) if guide else ()
        return {self._likeliest_after(end), *(guide.ids[cell] for cell in following if guide)}

    def _fit(self, cell: int, end: int) -> float:
        """How well the evidence says that `cell` follows `end`. Keeping their order is worth 1."""
        fit, guide = 2.0 * (self._likeliest_after(end) == self.ids[cell]), self._guide
        prefix = self._prefixes.get((self.prefix[end], self.ids[cell]), ABSENT)
        if guide is None or prefix not in guide.holders:
            return fit
        own, other = self._state(cell), guide._state(guide.holders[prefix][0])
        if own is None or other is None:
            return fit + 1.5
        size = min(len(own), len(other)) - 1
        apart = np.linalg.norm(fold(own[None, 1:], size) - fold(other[None, 1:], size)) / other[0]
        return fit + 1.5 + (16 * (_ALIKE - float(apart)) if apart < _ALIKE else 0)

    def _likeliest_after(self, end: int) -> int:
        number = int(self.run.batch_of_cell[end])
        candidates, ends = self.run.batches[number].candidates, self.ends[number]
        if candidates is None or len(candidates.ends) != len(ends):
            return ABSENT
        row = ends.index(end)
        return int(candidates.ids[row, candidates.log_probs[row].argmax()])

    def _state(self, cell: int) -> Array | None:
        number = int(self.run.batch_of_cell[cell])
        if number not in self._states:
            self._states[number] = self.run.final_states(number)
        states = self._states[number]
        return None if states is None else states[cell - self.run.first_cell[number]]

    def _successors(self) -> dict[int, int]:
        """Without a cache, generation runs each sequence again with one more token."""
        successor = {}
        for earlier, later in zip(self.ends, self.ends[1:], strict=False):
            shorter = {self.prefix[end]: end for end in earlier}
            for end in later:
                before = self.parent[end]
                last = before if before == ABSENT else shorter.get(self.prefix[before], before)
                if last != before and not self.is_decoded[end]:
                    successor[last] = end
                    self.generated.add(self.prefix[end])
        leaves = set(self.leaves)
        return {end: next_end for end, next_end in successor.items() if {end, next_end} <= leaves}


def _padding_by_id(ids: Ints) -> Bools:
    """The run of one id at either end of each row. That id is the one that repeats there most."""
    edges = [*ids[ids[:, 0] == ids[:, :2][:, -1], 0], *ids[ids[:, -1] == ids[:, -2:][:, 0], -1]]
    if not edges or ids.shape[1] == 1:
        return np.zeros(ids.shape, bool)
    is_pad = ids == Counter(edges).most_common(1)[0][0]
    padding: Bools = np.logical_and.accumulate(is_pad, axis=1)
    return padding | np.logical_and.accumulate(is_pad[:, ::-1], axis=1)[:, ::-1]
