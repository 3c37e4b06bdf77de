"""Compares what a step began with: its batch, its weights and its optimizer's settings."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.measure import Measures
from probeboard.analysis.settings.environment import Setting
from probeboard.trace import NORM, CallKind, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import Bools

_MOST_TENSORS = 5  # of each group
_ROUNDINGS = 4  # a cast explains one, and a sketch or a norm may overstate it
_LEAST_ERROR = 1e-4  # norms summed in another order differ by less


def starting_settings(alignment: Alignment, measures: Measures) -> list[Setting]:
    role, node = alignment.slot_column("role"), alignment.node
    inputs = alignment.paired & (role == Role.INPUT)
    if not inputs.any():  # checkpoints and tensor files are not steps
        return []
    is_tensor = alignment.slot_column("kind") == ValueKind.TENSOR
    kind = alignment.call_column("kind")[node]
    forward = is_tensor & (alignment.call_column("phase")[node] == Phase.FORWARD)
    is_root = (kind == CallKind.MODULE) & (alignment.call_column("module")[node] == "")
    fed = inputs & forward & (is_root if (inputs & is_root).any() else True)
    batch = fed & (node == node[np.argmax(fed)])
    weights = alignment.paired & forward & (role == Role.PARAMETER)
    options = inputs & ~is_tensor & (kind == CallKind.UPDATE)
    return [
        *islice(_tensors("batch", alignment, measures, batch), _MOST_TENSORS),
        *islice(_tensors("weight", alignment, measures, weights), _MOST_TENSORS),
        *_optimizer(alignment, options & measures.differs, kind == CallKind.UPDATE),
    ]


def _tensors(
    group: str, alignment: Alignment, measures: Measures, chosen: Bools
) -> Iterator[Setting]:
    """Each as it was first used, since a buffer may change within the step."""
    target, golden = alignment.target, alignment.golden
    rounding = _ROUNDINGS * np.maximum(*alignment.slot_columns("roundoff", 0.0))
    is_off = chosen & (measures.error > np.maximum(rounding, _LEAST_ERROR))
    seen: set[str] = set()
    for row in np.flatnonzero(chosen) if is_off.any() else ():
        ours, theirs = int(alignment.target_slot[row]), int(alignment.golden_slot[row])
        owner = target.calls.module[int(target.slots.call[ours])] if group == "weight" else None
        name = ".".join(filter(None, (group, owner, target.slots.form_of(ours).key)))
        if name not in seen and is_off[row]:
            error = float(measures.error[row])
            is_measured = math.isfinite(error) and not measures.other_shape[row]
            sides = _describe(target, ours), _describe(golden, theirs)
            yield Setting.of(name, *sides, error if is_measured else None)
        seen.add(name)


def _describe(trace: Trace, slot: int) -> str:
    slots, form = trace.slots, trace.slots.form_of(slot)
    text = f"{form.dtype}{list(form.shape)}"
    return f"{text}, norm {slots.statistics[slot, NORM]:.6g}" if slots.known[slot, NORM] else text


def _optimizer(alignment: Alignment, changed: Bools, updates: Bools) -> list[Setting]:
    target, golden = alignment.target, alignment.golden
    sides: dict[str, tuple[object, object]] = {}
    for node in alignment.node[updates & alignment.paired][:1]:
        ours, theirs = alignment.target_call[node], alignment.golden_call[node]
        sides["class"] = target.calls.operator[ours], golden.calls.operator[theirs]
    for ours, theirs in zip(
        alignment.target_slot[changed], alignment.golden_slot[changed], strict=True
    ):
        values = target.slots.value[ours], golden.slots.value[theirs]
        sides.setdefault(target.slots.form_of(ours).key, values)
    return [
        Setting.of(f"optimizer.{key}", str(ours), str(theirs))
        for key, (ours, theirs) in sides.items()
        if ours != theirs
    ]
