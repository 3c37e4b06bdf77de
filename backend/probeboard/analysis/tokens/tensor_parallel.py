"""Makes one trace of tensor-parallel ranks, to compare with a model that is laid out otherwise.

A converted model orders its rows in its own way, so nothing says where a shard belongs. Sharded
values keep only what no order changes: their statistics, and each token's norm.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from probeboard.analysis.layout import values
from probeboard.core.operators import layer_type
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Phase, Role, Trace
from probeboard.trace.arrays import ABSENT, Bools, Ints, take
from probeboard.trace.tokens import Tokens


def whole_models(ranks: Sequence[Trace]) -> list[Trace] | None:
    """One for each set of ranks that were given the same tokens. None for a pipeline's stages."""
    groups: dict[bytes, list[Trace]] = defaultdict(list)
    for trace in ranks:
        if not trace.tokens or trace.tokens.batches[0].ids is None:
            return None
        groups[trace.tokens.batches[0].ids.tobytes()].append(trace)
    models = []
    for group in groups.values():
        slots = [_slots_by_name(trace) for trace in group]
        if len({frozenset(trace.calls.module) for trace in group}) > 1:
            return None
        places = np.array([[own.get(name, ABSENT) for name in slots[0]] for own in slots])
        models.append(_joined(group, places) if len(group) > 1 else group[0])
    return models


def _slots_by_name(trace: Trace) -> dict[object, int]:
    """Ranks run a few operators of their own, so those count within their module's call."""
    calls, slots, found = trace.calls, trace.slots, dict[object, int]()
    seen: dict[object, int] = defaultdict(int)
    for slot, call in enumerate(slots.call.tolist()):
        what = calls.module[call], calls.operator[call], calls.phase[call], slots.form_of(slot)[:2]
        found[what, seen[what]] = slot
        seen[what] += 1
    return found


def _joined(ranks: Sequence[Trace], places: Ints) -> Trace:
    """`places` has a row for each rank, with its slot for each of the first one's."""
    first, slots = ranks[0], ranks[0].slots
    own = np.array(
        [take(one.slots.statistics, at, np.nan) for one, at in zip(ranks, places, strict=True)]
    )
    differs = (own != own[0]).any(axis=(0, 2)) & (places != ABSENT).all(axis=0)
    axis = _sharded_axes(first, differs & (slots.roundoff > 0))
    sharded = np.flatnonzero(axis != ABSENT)
    held = values.values_of(slots, np.arange(len(slots)))
    known, own = held["known"][sharded], own[:, sharded]
    held[sharded] = values.unknown(1)
    held["known"][sharded] = known
    held["statistics"][sharded] = np.stack(
        [
            own[..., MAX].max(axis=0),
            own[..., MIN].min(axis=0),
            own[..., MEAN].mean(axis=0),
            np.linalg.norm(own[..., NORM], axis=0),
        ],
        axis=1,
    )
    forms = slots.by_form(lambda form: form, object)
    for slot in sharded.tolist():
        shape = list(forms[slot].shape)
        shape[axis[slot]] *= len(ranks)
        forms[slot] = forms[slot]._replace(shape=tuple(shape), strides=None)
    return replace(
        first,
        slots=values.filled(slots, held, forms, np.full(len(slots), None, object)),
        tensors=None,
        tokens=_token_norms([one.tokens for one in ranks if one.tokens], places[:, sharded]),
        warnings=[warning for one in ranks for warning in one.warnings],
        complete=all(one.complete for one in ranks),
    )


def _sharded_axes(trace: Trace, differs: Bools) -> Ints:
    """By slot, or ABSENT. Values are sharded from a column-parallel layer to a row-parallel one."""
    calls, slots = trace.calls, trace.slots
    takes, gives = np.zeros((2, len(calls)), bool)
    weight_axis: dict[str | None, int] = {}
    is_within = False
    for call in np.flatnonzero((calls.phase == Phase.FORWARD) & (calls.repeats == ABSENT)).tolist():
        takes[call], name = is_within, calls.operator[call]
        if "Parallel" in name and layer_type(name) in ("linear", "embedding"):
            weight_axis[calls.module[call]] = takes[call] = "Row" in name
            is_within = layer_type(name) == "linear" and "Row" not in name
        gives[call] = is_within
    is_backward = calls.twin != ABSENT
    twins = calls.twin[is_backward]
    takes[is_backward], gives[is_backward] = gives[twins], takes[twins]

    count = slots.by_form(lambda form: len(form.shape), np.int64)
    is_sharded = np.where(slots.role == Role.OUTPUT, gives[slots.call], takes[slots.call])
    of_weight = np.array([weight_axis.get(path, ABSENT) for path in calls.module], int)[slots.call]
    is_weight = np.isin(calls.kind, (CallKind.GRADIENTS, CallKind.UPDATE))[slots.call]
    is_weight |= slots.role == Role.PARAMETER
    of_weight[(of_weight >= count) | (slots.size == 1)] = ABSENT  # a row-parallel bias is whole
    return np.where(is_weight, of_weight, np.where(is_sharded & differs, count - 1, ABSENT))


def _token_norms(ranks: Sequence[Tokens], places: Ints) -> Tokens:
    """The first rank's, with the whole norms of these slots' tokens, and NaN for their sketches."""
    whole = replace(ranks[0], values=ranks[0].values.copy())
    arrays = np.array([one.array_of_slot[at] for one, at in zip(ranks, places, strict=True)])
    for of_ranks in arrays.T[(arrays != ABSENT).all(axis=0)].tolist():
        norms = [one.array(number)[:, 0] for one, number in zip(ranks, of_ranks, strict=True)]
        array = whole.array(of_ranks[0])
        array[:, 0], array[:, 1:] = np.linalg.norm(norms, axis=0), np.nan
    return whole
