"""All the ranks of one run in one step, read one at a time."""

from collections import defaultdict
from collections.abc import Hashable
from fnmatch import fnmatchcase
from functools import cached_property

import numpy as np

from probeboard.analysis.layout.accumulator import MODEL, GridCoord, ShardAccumulator
from probeboard.analysis.layout.hints import Hints
from probeboard.analysis.layout.mesh import (
    Chunk,
    Experts,
    Mesh,
    expert_shifts,
    infer_mesh,
    number_chunks,
)
from probeboard.analysis.layout.pairing import WorldSnapshot
from probeboard.analysis.layout.passes import Passes, passes_of
from probeboard.analysis.layout.skeleton import Part, Skeleton
from probeboard.analysis.layout.survey import Survey, survey
from probeboard.analysis.layout.values import tolerance_of
from probeboard.core.errors import InputError
from probeboard.core.warnings import Warn
from probeboard.trace import MAX, MIN, NORM, CallKind, Role, Snapshot, Trace, ValueKind
from probeboard.trace.arrays import Ints


class RunSurvey:
    """The first reading. Of the ranks that ran one program, only one trace is kept."""

    def __init__(self, snapshot: WorldSnapshot) -> None:
        self.snapshot = snapshot
        self.surveys: list[Survey] = []
        self.programs: dict[int, tuple[Trace, Passes]] = {}  # by rank
        self.warnings: list[str] = []
        self.complete = True
        distinct: dict[Hashable, tuple[Trace, Passes]] = {}
        for member in snapshot.members:
            trace = member.read()
            if (key := _program_of(trace)) not in distinct:
                distinct[key] = trace, passes_of(trace)
            self.programs[trace.rank] = distinct[key]
            self.surveys.append(survey(trace))
            self.warnings += trace.warnings
            self.complete &= trace.complete

    @cached_property
    def absent(self) -> list[int]:
        groups = {group for one in self.surveys for group in (*one.groups, one.neighbours)}
        return sorted(self.snapshot.world.union(*groups) - self.programs.keys())


class DistributedRun:
    """The second reading, which piles up every rank's values."""

    def __init__(self, ours: RunSurvey, other: RunSurvey, hints: Hints, hints_label: str) -> None:
        self.survey, self.hints, self._hints_label = ours, hints, hints_label
        self.mesh: Mesh = infer_mesh(ours.surveys, len(hints.first_layers) or None)
        self.chunks = self._chunks()
        self.expert_shifts = expert_shifts(ours.surveys, self.mesh, Experts.of(other.surveys))
        self._parts = self._find_parts()
        self.skeleton = Skeleton(list(dict.fromkeys(self._parts.values())))

        _, data, model = self.mesh.extent
        micro_steps = max(part.passes.count for part in self._parts.values())
        self.accumulator = ShardAccumulator(
            len(self.skeleton.trace.slots), (data, micro_steps, model)
        )
        for rank, part in self._parts.items():
            micro_step = part.passes.micro_step[part.trace.slots.call]
            self.accumulator.add(
                self.read(rank), self.mesh.coords[rank], self.skeleton.slots[part], micro_step
            )

    @cached_property
    def tolerance(self) -> float:
        """The relative error within which two values agree beyond doubt."""
        return tolerance_of(self.skeleton.trace.slots)

    @cached_property
    def tied_modules(self) -> set[str | None]:
        """Those that share a weight with another stage, which has the rest of its gradient."""
        slots, calls = self.skeleton.trace.slots, self.skeleton.trace.calls
        owners = defaultdict(set)
        statistics = self.accumulator.first["statistics"]
        is_distinctive = (slots.role == Role.PARAMETER) & (statistics[:, MAX] > statistics[:, MIN])
        for slot in np.flatnonzero(is_distinctive).tolist():
            call = int(slots.call[slot])
            owner = self.skeleton.stage_of(call), calls.module[call]
            owners[statistics[slot].tobytes()].add(owner)
        shared = (found for found in owners.values() if len({stage for stage, _ in found}) > 1)
        return {path for found in shared for _, path in found}

    def idle_hints(self) -> list[str]:
        paths = {path or "" for path in self.skeleton.trace.calls.module}
        return [
            Warn.HINT_UNUSED.about(
                self._hints_label, pattern=pattern, run=self.survey.snapshot.label
            )
            for pattern, _ in self.hints.fused
            if not any(fnmatchcase(path, pattern) for path in paths)
        ]

    def read(self, rank: int) -> Trace:
        kept = self.survey.programs[rank][0]
        return kept if kept.rank == rank else self._snapshots[rank].read()

    def rank_at(self, call: int, place: GridCoord) -> int:
        """The rank that ran this piece of one of the skeleton's calls."""
        return self._ranks[self.skeleton.stage_of(call), place[0], place[2]]

    def places_of(self, call: int) -> list[GridCoord]:
        """Where one of the skeleton's calls was run."""
        steps = {
            part: part.passes.micro_step[own == call].tolist()
            for part, own in self.skeleton.calls.items()
        }
        coords = self.mesh.coords
        return [
            (coords[rank].data, micro_step, coords[rank].model)
            for rank, part in self._parts.items()
            for micro_step in steps[part]
        ]

    def own_call(self, call: int, place: GridCoord) -> int:
        """That piece's index among its rank's calls."""
        part = self._parts[self.rank_at(call, place)]
        found = (self.skeleton.calls[part] == call) & (part.passes.micro_step == place[1])
        return int(np.argmax(found))

    @cached_property
    def _snapshots(self) -> dict[int, Snapshot]:
        return {one.rank: one for one in self.survey.snapshot.members}

    @cached_property
    def _ranks(self) -> dict[tuple[int, int, int], int]:
        return {coord: rank for rank, coord in self.mesh.coords.items()}

    def _chunks(self) -> list[Chunk]:
        programs, first_layers = self.survey.programs, self.hints.first_layers
        stages = {
            self.mesh.coords[one.rank].stage: (one, programs[one.rank][1].prefixes)
            for one in reversed(self.survey.surveys)
        }
        found = {stage: len(prefixes) for stage, (_, prefixes) in sorted(stages.items())}
        listed = dict(enumerate(map(len, first_layers)))
        is_short = not self.survey.absent and len(found) < len(listed)
        if listed and (is_short or not found.items() <= listed.items()):
            raise InputError(
                self._hints_label,
                f"its `first_layers` gives the stages {list(listed.values())} virtual stages, "
                f"while those of {self.survey.snapshot.label} have {list(found.values())}",
            )
        return number_chunks(stages, first_layers)

    def _find_parts(self) -> dict[int, Part]:
        distinct: dict[Hashable, Part] = {}
        parts = {}
        for rank, (trace, passes) in self.survey.programs.items():
            stage, shift = self.mesh.coords[rank].stage, self.expert_shifts.get(rank, 0)
            own = {chunk.prefix: chunk for chunk in self.chunks if chunk.stage == stage}
            chunks = [own.get(prefix, next(iter(own.values()))) for prefix in passes.prefixes]
            part = Part(trace, passes, chunks, shift)
            parts[rank] = distinct.setdefault((trace.rank, stage, shift), part)
        return parts


def _program_of(trace: Trace) -> Hashable:
    """Equal for traces that differ only in their values and shapes."""
    calls, slots = trace.calls, trace.slots
    forms = slots.by_form(lambda form: hash((form.role, form.key, form.kind)), np.int64)
    columns = (calls.parent, calls.twin, slots.call, forms)
    return hash((*calls.name, *calls.module, *(column.tobytes() for column in columns)))


def flat_updates(run: DistributedRun) -> list[int]:
    calls = run.skeleton.trace.calls
    updates = np.flatnonzero(calls.kind == CallKind.UPDATE).tolist()
    return [call for call in updates if calls.module[call] is None]


def gradient_norm(run: DistributedRun) -> float:
    """Of all that the optimizers took. NaN if buffers may hold a weight more than once."""
    is_repeated = run.tied_modules or (flat_updates(run) and run.accumulator.grid[MODEL] > 1)
    if is_repeated or run.survey.absent:
        return np.nan
    slots = _gradients(run)
    parts = np.array([*map(run.accumulator.distinct, slots.tolist())], int)
    return float(np.linalg.norm(run.accumulator.laid_out(slots, parts)["statistics"][:, NORM]))


def _gradients(run: DistributedRun) -> Ints:
    calls, slots = run.skeleton.trace.calls, run.skeleton.trace.slots
    is_gradient = slots.by_form(lambda form: form.key.endswith(".grad"), bool)
    is_gradient &= (slots.kind == ValueKind.TENSOR) & (slots.role == Role.INPUT)
    return np.flatnonzero(is_gradient & (calls.kind[slots.call] == CallKind.UPDATE))
