"""Reduces one rank's step to what its peers can be held to."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probeboard.analysis.agreement.marks import Mark
from probeboard.analysis.flow import Flow
from probeboard.analysis.layout.partials import is_declared_partial
from probeboard.analysis.layout.survey import Survey, digests_of, parameter_name, survey
from probeboard.analysis.results import JsonNumber, Site, json_number
from probeboard.core.messages import Coded
from probeboard.trace import CallKind, Communication, Phase, Role, Trace, ValueKind
from probeboard.trace.arrays import ABSENT, Array


@dataclass(frozen=True)
class Turn:
    """One rank's part in a collective, a send or a receive."""

    site: Site
    communication: Communication
    reduction: str  # in lower case, as the writer spelled it
    taken: Mark | None
    given: Mark | None


@dataclass(frozen=True)
class Update:
    site: Site
    place: str  # equal on the ranks that a DTensor says hold the same shard; empty for others
    weight: Mark
    gradient: Mark


class Output(NamedTuple):
    call: str
    magnitude: JsonNumber  # the root mean square
    size: int = 0


@dataclass(frozen=True)
class RankSummary:
    step: int
    rank: int
    survey: Survey
    users: dict[str, Site]  # the first call that takes each of the survey's weights
    turns: list[Turn]
    updates: dict[str, Update]
    outputs: dict[str, Output]  # by module: the first output of its largest call
    complete: bool
    warnings: list[Coded]


def scan_trace(trace: Trace) -> RankSummary:
    digests, surveyed = digests_of(trace.slots), survey(trace)
    users = {name: _site(trace, trace.slots.call[w.slot]) for name, w in surveyed.weights.items()}
    return RankSummary(
        trace.step,
        trace.rank,
        surveyed,
        users,
        _turns(trace, digests),
        _updates(trace, digests),
        _outputs(trace),
        trace.complete,
        trace.warnings,
    )


def _site(trace: Trace, call: int) -> Site:
    return Site(**Site.fields_of(trace, int(call)))


def _turns(trace: Trace, digests: Array) -> list[Turn]:
    slots, turns = trace.slots, []
    is_data = (slots.kind == ValueKind.TENSOR) & ~Flow(trace).uninitialised
    for call, batch in sorted(trace.calls.communication.items()):
        own = trace.slots_of(call)
        named = {slots.form_of(s).key: s for s in own if slots.role[s] == Role.INPUT}
        if batch[0].group is None and "group" in named and slots.value[named["group"]] is not None:
            continue  # an old writer, which did not say who is in the group
        taken, given = (
            Mark.of(slots, digests, [s for s in own if is_data[s] and slots.role[s] == role])
            for role in (Role.INPUT, Role.OUTPUT)
        )
        # Only a capture is sure to have read a result after the call was waited for.
        is_async = "async_op" in named and slots.value[named["async_op"]]
        if not slots.has_edges and (is_async or batch[0].operation == "irecv" or len(batch) > 1):
            taken, given = taken if len(batch) == 1 else None, None
        words = (slots.value[named[key]] for key in ("op", "1") if key in named)
        reduction = next((one.lower() for one in words if isinstance(one, str)), "sum")
        turns += [Turn(_site(trace, call), one, reduction, taken, given) for one in batch]
    return turns


def _updates(trace: Trace, digests: Array) -> dict[str, Update]:
    slots, updates = trace.slots, {}
    for call in np.flatnonzero(trace.calls.kind == CallKind.UPDATE).tolist():
        tensors = [s for s in trace.slots_of(call) if slots.kind[s] == ValueKind.TENSOR]
        weights = [s for s in tensors if slots.role[s] == Role.PARAMETER]
        gradients = [s for s in tensors if slots.form_of(s).key.endswith(".grad")]
        weight, gradient = (Mark.of(slots, digests, one) for one in (weights, gradients))
        if weight and gradient and not is_declared_partial(slots.form_of(gradients[0])):
            shard = slots.form_of(weights[0]).sharding
            place = "" if shard is None else str(shard.offset or f"rank {trace.rank}")
            name = parameter_name(trace, weights[0])
            updates[name] = Update(_site(trace, call), place, weight, gradient)
    return updates


def _outputs(trace: Trace) -> dict[str, Output]:
    """A dump without modules has its operators in their place."""
    calls, slots = trace.calls, trace.slots
    is_module = calls.kind == CallKind.MODULE
    shown = is_module if is_module.any() else calls.kind == CallKind.OPERATOR
    shown &= (calls.phase == Phase.FORWARD) & (calls.repeats == ABSENT)
    is_result = (slots.role == Role.OUTPUT) & (slots.roundoff > 0) & slots.known.any(axis=1)
    results = np.flatnonzero(is_result & shown[slots.call])
    firsts = results[np.unique(slots.call[results], return_index=True)[1]]
    sizes = np.nan_to_num(slots.magnitude, nan=np.inf, posinf=np.inf)
    largest: dict[str, int] = {}
    for slot in firsts.tolist():
        call = int(slots.call[slot])
        name = (is_module[call] and calls.module[call]) or calls.name[call]
        if sizes[slot] > sizes[largest.setdefault(name, slot)]:
            largest[name] = slot
    return {
        name: Output(
            calls.name[slots.call[slot]],
            json_number(float(slots.magnitude[slot])),
            int(slots.size[slot]),
        )
        for name, slot in largest.items()
    }
