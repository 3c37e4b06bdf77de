"""Gathers what each module took and gave over all the passes of a step.

A *stream* is one such value, as `layers.3.mlp`'s output, with a member in each pass that has it.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.tokens.sequences import Sequences
from probeboard.core.token_sketch import fold
from probeboard.core.tokens import Layout
from probeboard.trace import Call, CallKind, Phase, Role, SlotForm, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array, Bools, Floats, Ints, take
from probeboard.trace.builder import TraceBuilder

LOSS = SlotForm(Role.OUTPUT, "loss", ".output.loss", ValueKind.TENSOR, "float32", "float32")
_GIVEN_INTEGERS = ("position", "label", "target", "type")  # others may describe the layout


class Sketches(NamedTuple):
    """A stream's, with a row for each token."""

    key: tuple[bytes, bool]  # the stream's own, and whether it was transposed
    row_of_cell: Ints
    values: Array  # a norm, and then the sketch
    width: int


class Streams:
    """They are numbered as the slots of `skeleton`, a trace of one pass that has no values.

    Operators are left out, since only values at modules' boundaries are sketched by token.
    """

    def __init__(self, sequences: Sequences, *, forward_only: bool = False) -> None:
        self.sequences, self.run = sequences, sequences.run
        self._cells: dict[Hashable, Ints] = {}
        self._place_calls(forward_only)
        self._place_slots()

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def members(self, stream: int) -> tuple[Ints, Ints]:
        """Their parts and their slots, in the order in which they ran."""
        span = slice(self._bounds[stream], self._bounds[stream + 1])
        return self._part[span], self._slot[span]

    def key(self, stream: int) -> bytes:
        """Equal for streams that hold the same values."""
        span = slice(self._bounds[stream], self._bounds[stream + 1])
        return bytes(self._part[span].tobytes() + self._array[span].tobytes())

    def statistics(self, stream: int) -> Floats:
        """A row for each member."""
        return self._statistics[self._bounds[stream] : self._bounds[stream + 1]]

    def call_in(self, call: int, batch: int) -> tuple[Trace, int]:
        """The call that a call of the skeleton stands for in a batch's pass, or else the first."""
        part = int(self.run.part[batch])
        own = np.flatnonzero(self._calls[part] == call)
        begun = own[self._passes[part][own] <= batch - self.run.first_batch[part]]
        if not len(begun):
            part, first = self._origins[call]
            return self.run.traces[part], first
        return self.run.traces[part], int(begun[self._passes[part][begun].argmax()])

    def sketches(self, stream: int, *, transposed: bool = False) -> Sketches | None:
        """None unless its members have tokens, all of one width.

        `transposed` takes the other order of the two axes, wherever the shape allows both.
        """
        parts, slots = self.members(stream)
        arrays = self._array[self._bounds[stream] : self._bounds[stream + 1]]
        parts, slots, arrays = (one[arrays != ABSENT] for one in (parts, slots, arrays))
        if not len(arrays):
            return None
        described = self._arrays[self._first_array[parts] + arrays]
        widths = self._size[self._first_slot[parts] + slots] // described[:, 2]
        if widths.min() != widths.max():
            return None
        size = int(described[:, 3].min()) - 1
        tokens = self.run.tokens
        blocks = (
            tokens[part].array(one)
            for part, one in zip(parts.tolist(), arrays.tolist(), strict=True)
        )
        values = np.concatenate([shortened(block, size) for block in blocks])
        cells = self._row_of_cell(described[:, :3], transposed)
        return Sketches((self.key(stream), transposed), cells, values, int(widths[0]))

    def layouts(self, stream: int) -> Iterator[tuple[Layout, tuple[int, int]]]:
        """Of its members, each with its batch's shape. Only those where the order matters."""
        span = slice(self._bounds[stream], self._bounds[stream + 1])
        parts, arrays = self._part[span], self._array[span]
        described = self._arrays[(self._first_array[parts] + arrays)[arrays != ABSENT]]
        for batch, layout in described[self._is_grid[described[:, 0]], :2].tolist():
            yield Layout(layout), self.run.batches[batch].shape

    def _row_of_cell(self, described: Ints, transposed: bool) -> Ints:
        key = described.tobytes(), transposed
        if key not in self._cells:
            found, start = np.full(self.run.size + 1, ABSENT), 0
            for batch, number, count in described.tolist():
                layout, (rows, length) = Layout(number), self.run.batches[batch].shape
                if transposed and (
                    layout is Layout.FLAT or (layout, rows) == (Layout.BATCH_FIRST, length)
                ):
                    layout = Layout.TIME_FIRST
                found[self.sequences.cells_of(batch, layout, count)] = np.arange(
                    start, start + count
                )[:, None]
                start += count
            self._cells[key] = found[:-1]
        return self._cells[key]

    @cached_property
    def _arrays(self) -> Ints:
        """Of all parts, with their batches numbered through."""
        shifts = ([first, 0, 0, 0] for first in self.run.first_batch)
        return np.concatenate(
            [one.arrays + shift for one, shift in zip(self.run.tokens, shifts, strict=False)]
        )

    @cached_property
    def _is_grid(self) -> Bools:
        return np.array([min(batch.shape) > 1 for batch in self.run.batches])

    def _place_calls(self, forward_only: bool) -> None:
        """A call that only a later pass makes goes after the one that it followed there."""
        places: dict[Hashable, tuple[int, ...]] = {}
        origins: dict[Hashable, tuple[int, int]] = {}
        keys, self._passes = [], []
        for part, trace in enumerate(self.run.traces):
            assert trace.tokens
            twin = trace.calls.twin
            passes = trace.tokens.pass_of_call
            self._passes.append(np.where(twin == ABSENT, passes, passes[twin]))
            keys.append(dict(_keyed_calls(trace, self._passes[-1].tolist(), forward_only)))
            latest: dict[tuple[int, int], tuple[int, ...]] = {}
            for call, key in keys[-1].items():
                stretch = int(self._passes[-1][call]), int(trace.calls.phase[call])
                if key not in places:
                    places[key] = (*latest.get(stretch, (stretch[1], len(places))), len(places))
                    origins[key] = part, call
                else:
                    latest[stretch] = places[key]
        order = sorted(places, key=places.__getitem__)
        numbers = {key: number for number, key in enumerate(order)}
        self._origins = [origins[key] for key in order]
        self._calls = [np.full(len(trace.calls), ABSENT) for trace in self.run.traces]
        for calls, keyed in zip(self._calls, keys, strict=True):
            calls[list(keyed)] = [numbers[key] for key in keyed.values()]

    def _place_slots(self) -> None:
        traces, names = self.run.traces, dict[str, int]()
        places = []
        for trace, calls in zip(traces, self._calls, strict=True):
            slots = trace.slots
            name = slots.by_form(lambda form: names.setdefault(form.key, len(names)), np.int64)
            place = (calls[slots.call] * len(Role) + slots.role) << 28 | name
            places.append(np.where((calls[slots.call] != ABSENT) & _is_kept(trace), place, ABSENT))
        place = np.concatenate(places)
        kept = np.flatnonzero(place != ABSENT)
        distinct, first, number = np.unique(place[kept], return_index=True, return_inverse=True)
        order = np.lexsort((first, distinct >> 28))
        stream = np.argsort(order)[number]
        self.call: Ints = (distinct[order] >> 28) // len(Role)  # by stream

        self._first_slot = np.cumsum([0, *(len(trace.slots) for trace in traces)])
        self._first_array = np.cumsum([0, *(len(one.arrays) for one in self.run.tokens)])
        self._size = np.concatenate([trace.slots.size for trace in traces]).astype(np.int64)
        members = kept[np.argsort(stream, kind="stable")]
        self._bounds = np.append(0, np.cumsum(np.bincount(stream)))
        self._part = np.searchsorted(self._first_slot, members, "right") - 1
        self._slot = members - self._first_slot[self._part]
        self._array = np.concatenate([one.array_of_slot for one in self.run.tokens])[members]
        self._statistics: Floats = np.concatenate([one.slots.statistics for one in traces])[members]
        self.has_tokens: Bools = np.maximum.reduceat(self._array, self._bounds[:-1]) != ABSENT
        of_slot = np.full(len(place), ABSENT)
        of_slot[kept] = stream
        self.of_slot: list[Ints] = np.split(of_slot, self._first_slot[1:-1])  # by part

    def skeleton(self, has_loss: bool) -> tuple[Trace, Ints]:
        """With the stream of each of its slots. The loss is ABSENT, as it is no one call's."""
        builder, traces, stacks = TraceBuilder(), self.run.traces, dict[object, int]()
        bounds = np.searchsorted(self.call, np.arange(len(self._origins) + 1)).tolist()
        rows = [self._row(part, call) for part, call in self._origins]
        outermost = (n for n, row in reversed([*enumerate(rows)]) if _is_outermost(row))
        last, streams = next(outermost, ABSENT), []
        for number, (row, (part, call)) in enumerate(zip(rows, self._origins, strict=True)):
            if stack := traces[part].stack_of(call):
                row.stack = stacks.setdefault(stack, len(stacks))
            builder.add_call(row)
            for stream in range(bounds[number], bounds[number + 1]):
                first = self._bounds[stream]
                builder.add_slot(
                    builder.intern(traces[self._part[first]].slots.form_of(self._slot[first]))
                )
                streams.append(stream)
            if has_loss and number == last:
                builder.add_slot(builder.intern(LOSS))
                streams.append(ABSENT)
        calls, slots = builder.build()
        stream_of = np.array(streams, np.int64)
        slot_of = np.flatnonzero(stream_of != ABSENT)
        producer = take(take(slot_of, self._producers(), ABSENT), stream_of, ABSENT)
        producer[producer >= np.arange(len(producer))] = ABSENT
        slots = replace(slots, producer=producer)
        trace = replace(traces[0], calls=calls, slots=slots, stacks=list(stacks), tokens=None)  # type: ignore[arg-type]
        substituted = {
            int(slot_of[stream]): error
            for slot, error in trace.experiments.substituted.items()
            if (stream := self.of_slot[0][slot]) != ABSENT
        }
        return replace(
            trace, experiments=replace(trace.experiments, substituted=substituted)
        ), stream_of

    def _producers(self) -> Ints:
        producers = np.full(len(self), ABSENT)
        parts, slots = self._part[self._bounds[:-1]], self._slot[self._bounds[:-1]]
        for part, (trace, of_slot) in enumerate(zip(self.run.traces, self.of_slot, strict=True)):
            producers[parts == part] = take(
                of_slot, trace.slots.producer[slots[parts == part]], ABSENT
            )
        return producers

    def _row(self, part: int, call: int) -> Call:
        calls, numbers = self.run.traces[part].calls, self._calls[part]
        outer = (int(numbers[one]) for one in calls.ancestors(call))
        return Call(
            calls.name[call],
            CallKind(calls.kind[call]),
            calls.operator[call],
            Phase(calls.phase[call]),
            calls.module[call],
            parent=next((one for one in outer if one != ABSENT), ABSENT),
            twin=ABSENT if calls.twin[call] == ABSENT else int(numbers[calls.twin[call]]),
        )


def shortened(values: Array, size: int) -> Array:
    if values.shape[1] == 1 + size:
        return values
    return np.concatenate([values[:, :1], fold(values[:, 1:], size)], axis=1)


def _is_outermost(row: Call) -> bool:
    return (row.kind, row.phase, row.parent) == (CallKind.MODULE, Phase.FORWARD, ABSENT)


def _keyed_calls(
    trace: Trace, passes: list[int], forward_only: bool
) -> Iterator[tuple[int, Hashable]]:
    """Calls with one key do the same job: the nth call of a module in a pass, or its backward."""
    calls = trace.calls
    chosen = (calls.kind != CallKind.OPERATOR) & (calls.repeats == ABSENT) & ~calls.artefact
    chosen &= (calls.phase == Phase.FORWARD) | (not forward_only)
    seen: Counter[Hashable] = Counter()
    keys: dict[int, Hashable] = {}
    columns = (one[chosen].tolist() for one in (calls.kind, calls.phase, calls.twin))
    for call, kind, phase, twin in zip(np.flatnonzero(chosen).tolist(), *columns, strict=True):
        if kind == CallKind.GRADIENTS:  # they add up
            yield call, (kind, calls.module[call])
        elif kind == CallKind.UPDATE:
            yield call, calls.name[call]
        else:
            what = phase, calls.module[call], calls.operator[call], keys.get(twin)
            keys[call] = what, seen[passes[call], what]
            seen[passes[call], what] += 1
            yield call, keys[call]


def _is_kept(trace: Trace) -> Bools:
    """By slot. Masks, caches, scalars and most arguments describe the layout, not the model."""
    slots, calls, tokens = trace.slots, trace.calls, trace.tokens
    assert tokens
    is_setting = slots.by_form(lambda form: form.key.startswith("self."), bool)
    is_whole = np.isin(calls.kind, (CallKind.GRADIENTS, CallKind.UPDATE))[slots.call]
    is_whole |= is_setting | (slots.role == Role.PARAMETER)
    is_float = (slots.roundoff > 0) & (slots.size > 1) & (slots.kind == ValueKind.TENSOR)
    is_float &= slots.by_form(lambda form: len(form.shape) < 4 and "mask" not in form.key, bool)
    is_leaf = ~np.isin(np.arange(len(calls)), calls.parent[calls.kind == CallKind.MODULE])
    is_given = slots.by_form(lambda form: any(word in form.key for word in _GIVEN_INTEGERS), bool)
    is_given &= slots.by_form(lambda form: "cache" not in form.key, bool)
    is_telling = (slots.roundoff > 0) | is_given | is_leaf[slots.call]
    kept: Bools = is_whole | is_float | (tokens.array_of_slot != ABSENT) & is_telling
    return kept
