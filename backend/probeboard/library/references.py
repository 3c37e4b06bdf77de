"""Makes an experiment's reference of a dump that the collector cannot read, or of an alignment."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from probeboard.analysis.flow import Flow
from probeboard.analysis.measure.measures import load_tensor
from probeboard.core.reference import Boundary, GoldenCall, GoldenTensor, Reference, Weight
from probeboard.readers import find_dump
from probeboard.trace import MAX, MIN, NORM, CallKind, Content, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array, Ints


def open_reference(path: Path) -> Reference:
    """The collector calls this. Raises InputError."""
    dump = find_dump(path)
    snapshots = {(one.step, one.rank): one for one in dump.snapshots}

    def read(step: int, rank: int) -> list[GoldenCall]:
        trace = snapshots[step, rank].read()
        # msprobe saves the input of an in-place module only after the call.
        slots = np.where(Flow(trace).overwritten, ABSENT, np.arange(len(trace.slots)))
        return list(_calls(trace, trace, slots))

    return Reference(str(path), snapshots, read, Content.SKETCHES in dump.content)


def aligned_reference(label: str, run: Trace, source: Trace, partner: Ints) -> Reference:
    """For the model that made `run`. `partner` gives each of its slots one of `source`."""
    calls = list(_calls(run, source, partner))
    for call in calls:
        call.weight = None  # nothing is left to pair
    return Reference(label, [(run.step, run.rank)], lambda *_: calls, is_aligned=True)


def _calls(run: Trace, source: Trace, partner: Ints) -> Iterator[GoldenCall]:
    calls, made = run.calls, dict[int, GoldenCall]()
    is_module = (calls.kind == CallKind.MODULE) & (calls.repeats == ABSENT)
    for call in np.flatnonzero(is_module).tolist():
        boundary, weights = Boundary(), []
        for slot in run.slots_of(call):
            form, other = run.slots.form_of(slot), int(partner[slot])
            if other == ABSENT or source.slots.kind[other] != ValueKind.TENSOR:
                continue
            if form.role is Role.PARAMETER:
                high, low, norm = source.slots.statistics[other, [MAX, MIN, NORM]].tolist()
                weights.append(Weight(int(source.slots.size[other]), (high, low, norm)))
            else:
                side = boundary.inputs if form.role is Role.INPUT else boundary.outputs
                side[form.key] = _tensor(source, other)
        if calls.phase[call] != Phase.BACKWARD:
            weight = max(weights, key=lambda one: one.size, default=None)
            made[call] = GoldenCall(
                calls.module[call] or "", calls.operator[call], weight, boundary
            )
            yield made[call]
        elif forward := made.get(int(calls.twin[call])):
            forward.backward.append(boundary)


def _tensor(trace: Trace, slot: int) -> GoldenTensor:
    form, is_kept = trace.slots.form_of(slot), trace.slots.location[slot] is not None
    return GoldenTensor(form.dtype, form.shape, partial(_load, trace, slot) if is_kept else None)


def _load(trace: Trace, slot: int) -> Array:
    array = load_tensor(trace, slot)
    return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)  # not bfloat16
