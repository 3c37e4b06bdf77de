"""The calls of one pass through the whole model, put together from what the ranks ran."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.layout.mesh import Chunk, shift_expert
from probeboard.analysis.layout.partials import Partials
from probeboard.analysis.layout.passes import Passes
from probeboard.trace import Call, CallKind, Phase, Role, Stack, Trace
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints, take
from probeboard.trace.builder import TraceBuilder


@dataclass(frozen=True, eq=False)
class Part:
    """What some ranks of a stage all ran. The trace is that of the first."""

    trace: Trace
    passes: Passes
    chunks: Sequence[Chunk]
    expert_shift: int

    @cached_property
    def paths(self) -> list[str | None]:
        """By call, its module's path in the whole model."""
        local = list(zip(self.trace.calls.module, self.passes.chunk.tolist(), strict=True))
        whole = {
            (path, chunk): shift_expert(self.chunks[chunk].whole_path(path), self.expert_shift)
            for path, chunk in set(local)
            if path is not None
        }
        return [None if path is None else whole[path, chunk] for path, chunk in local]


class _Origin(NamedTuple):
    position: tuple[int, ...]
    part: Part
    call: int


class Skeleton:
    """`trace` has no values. `slots` maps each part's slots to its own, or to ABSENT."""

    def __init__(self, parts: Sequence[Part]) -> None:
        origins: dict[Hashable, _Origin] = {}
        spanning = _spanning_modules(parts)
        keys = {part: _add_calls(part, spanning, origins) for part in parts}
        order = sorted(origins, key=lambda key: origins[key].position)
        index = {key: number for number, key in enumerate(order)}
        self._origins = [origins[key] for key in order]
        self.calls = {
            part: np.array([index.get(k, ABSENT) for k in keys[part]], int) for part in parts
        }
        self._sources, self.slots = self._unite_slots(parts)
        self.trace = self._build(parts[0].trace)

        partials = {part: Partials(part.trace) for part in parts}
        self.is_gradient: Bools = self._gather({p: one.gradients() for p, one in partials.items()})
        self.is_partial_sum: Bools = self._gather(
            {p: one.partial_sums() for p, one in partials.items()}
        )
        self.is_once: Bools = self._gather({p: p.passes.once[p.trace.slots.call] for p in parts})

    def stage_of(self, call: int) -> int:
        return self._origins[call].part.chunks[0].stage

    def _unite_slots(
        self, parts: Sequence[Part]
    ) -> tuple[dict[Part, tuple[Ints, Ints]], dict[Part, Ints]]:
        """For each part, which slots it describes and by which of its own; and its whole map."""
        names: dict[str, int] = {}
        places = []
        for part in parts:
            slots, calls = part.trace.slots, self.calls[part][part.trace.slots.call]
            name = slots.by_form(lambda form: names.setdefault(form.key, len(names)), np.int64)
            places.append(np.where(calls < 0, -1, (calls * len(Role) + slots.role) << 28 | name))
        distinct, first, number = np.unique(
            np.concatenate(places), return_index=True, return_inverse=True
        )
        order = np.lexsort((first, distinct >> 28))[int((distinct < 0).sum()) :]
        index = np.full(len(distinct), ABSENT)
        index[order] = np.arange(len(order))
        sources, maps, start = {}, {}, 0
        for part, own in zip(parts, places, strict=True):
            described = np.flatnonzero((start <= first[order]) & (first[order] < start + len(own)))
            sources[part] = described, first[order][described] - start
            maps[part] = index[number[start : start + len(own)]]
            start += len(own)
        return sources, maps

    def _gather(self, columns: dict[Part, Array]) -> Array:
        """A column by our slots, from one by each part's."""
        size = sum(len(ours) for ours, _ in self._sources.values())
        gathered = np.empty(size, next(iter(columns.values())).dtype)
        for part, (ours, theirs) in self._sources.items():
            gathered[ours] = columns[part][theirs]
        return gathered

    def _build(self, first: Trace) -> Trace:
        builder = TraceBuilder()
        stacks: dict[Stack, int] = {}
        names: set[str] = set()
        owners = self._gather({p: own[p.trace.slots.call] for p, own in self.calls.items()})
        forms = self._gather({p: p.trace.slots.by_form(builder.intern, int) for p in self.calls})
        bounds = np.searchsorted(owners, np.arange(len(self._origins) + 1))
        for number, (_, part, call) in enumerate(self._origins):
            row = self._row(part, call)
            if row.name in names:  # each stage numbers its operators from 0
                row.name = f"rank{part.trace.rank}.{row.name}"
            names.add(row.name)
            if stack := part.trace.stack_of(call):
                row.stack = stacks.setdefault(stack, len(stacks))
            builder.add_call(row)
            for form in forms[bounds[number] : bounds[number + 1]].tolist():
                builder.add_slot(form)
        calls, slots = builder.build()
        producer, parameter = (
            self._gather(
                {
                    p: take(own, getattr(p.trace.slots, name), ABSENT)
                    for p, own in self.slots.items()
                }
            )
            for name in ("producer", "parameter")
        )
        producer[producer >= np.arange(len(producer))] = ABSENT
        slots = replace(slots, producer=producer, parameter=parameter)
        return replace(first, calls=calls, slots=slots, stacks=list(stacks), tensors=None)

    def _row(self, part: Part, call: int) -> Call:
        calls = part.trace.calls
        links = np.array([calls.parent[call], calls.twin[call], calls.repeats[call]])
        parent, twin, repeats = take(self.calls[part], links, ABSENT).tolist()
        name, local, path = calls.name[call], calls.module[call], part.paths[call]
        return Call(
            name.replace(f".{local}.", f".{path}.", 1) if local and path else name,
            CallKind(calls.kind[call]),
            calls.operator[call],
            Phase(calls.phase[call]),
            path,
            parent,
            twin,
            repeats,
            partial=bool(calls.partial[call]),
            artefact=bool(calls.artefact[call]),
            communication=calls.communication.get(call, ()),
        )


def _spanning_modules(parts: Sequence[Part]) -> set[str | None]:
    """Containers, such as the root, of which each stage runs only a piece."""
    places = defaultdict(set)
    for part in parts:
        calls = part.trace.calls
        for call in set(calls.parent[calls.kind == CallKind.MODULE].tolist()) - {ABSENT}:
            places[part.paths[call]].add(part.chunks[part.passes.chunk[call]].place)
    return {path for path, chunks in places.items() if len(chunks) > 1}


def _add_calls(
    part: Part, spanning: set[str | None], origins: dict[Hashable, _Origin]
) -> list[Hashable]:
    """Give each call's key. One that is new goes after the last known call of its stretch."""
    keys: list[Hashable] = [None] * len(part.trace.calls)
    seen: Counter[Hashable] = Counter()
    known: dict[Hashable, tuple[int, ...]] = {}
    for call, micro_step, stretch, description in _described(part, spanning):
        key = keys[call] = description, seen[micro_step, description]
        seen[micro_step, description] += 1
        if key in origins:
            known[micro_step, stretch] = origins[key].position
        else:
            after = known.get((micro_step, stretch), stretch)
            origins[key] = _Origin((*after, len(origins)), part, call)
    return keys


def _described(
    part: Part, spanning: set[str | None]
) -> Iterator[tuple[int, int, tuple[int, int], Hashable]]:
    """All stages' forward stretches come first, then their backward ones, then the rest."""
    calls, passes = part.trace.calls, part.passes
    turned: set[tuple[int, int]] = set()
    columns = (passes.micro_step, passes.chunk, passes.once, calls.kind, calls.phase)
    rows = zip(*(column.tolist() for column in columns), part.paths, strict=True)
    for call, (micro_step, chunk, once, kind, phase, path) in enumerate(rows):
        if micro_step == ABSENT or (kind == CallKind.MODULE and path in spanning):
            continue
        place = part.chunks[chunk].place
        if phase == Phase.BACKWARD:
            turned.add((micro_step, chunk))
        is_backward = (micro_step, chunk) in turned
        stretch = (2, place) if once else (1, -place) if is_backward else (0, place)
        detail: Hashable = None
        if kind == CallKind.OPERATOR:  # so that one rank's extra call shifts no other
            detail = part.trace.stack_of(call)[:1]
        elif kind == CallKind.UPDATE:
            detail = calls.name[call]
        is_repeat = calls.repeats[call] != ABSENT
        # A module is known by its place, even where one rank has another class there.
        operator = None if kind == CallKind.MODULE else calls.operator[call]
        what = place, once, path, kind, phase, operator, is_repeat, detail
        yield call, micro_step, stretch, what
