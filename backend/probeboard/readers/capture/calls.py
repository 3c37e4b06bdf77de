"""A capture's rows of calls, put in causal order and linked."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from probeboard.readers.capture.records import Records
from probeboard.readers.limits import MAX_TREE_DEPTH
from probeboard.readers.recomputation import link_recomputation
from probeboard.readers.text import printable
from probeboard.trace import Call, CallKind, Calls, Communication, Pattern, Phase
from probeboard.trace.arrays import ABSENT, Ints

_KINDS = {kind.name.lower(): kind for kind in CallKind}
_PHASES = {phase.name.lower(): phase for phase in Phase}
_RECOMPUTED, _WANTED = 9, 10  # places in a row


def read_calls(
    records: Records, stack_count: int, first_value: Callable[[int], Hashable]
) -> tuple[Calls, Ints]:
    """Also return the place of each row among the calls; ABSENT for one that was left out."""
    rows = records.lists["calls"]
    calls = [_call(row, index, stack_count) for index, row in enumerate(rows)]
    _check_depth(calls)
    # Calls that never ended come last, innermost first.
    order = list(dict.fromkeys([*records.lists["order"], *reversed(range(len(calls)))]))
    if len(order) != len(calls):
        raise ValueError("the order names a call that does not exist")
    recomputed = {index for index, row in enumerate(rows) if row[_RECOMPUTED]}
    link_recomputation(calls, recomputed, first_value, order)
    _point_at_originals(calls)
    if not any(call.micro_step for call in calls):
        for call in calls:
            call.micro_step = ABSENT
    needed = _needed(calls, [bool(row[_WANTED]) for row in rows])
    order = [index for index in order if needed[index]]
    new_index = np.full(len(calls), ABSENT, np.int32)
    new_index[order] = np.arange(len(order))
    return Calls.from_rows([calls[index] for index in order], new_index), new_index


def _call(row: list[Any], index: int, stack_count: int) -> Call:
    name, kind, operator, phase, module, parent, twin, stack, micro_step, _, _, peers, *_ = row
    if not (ABSENT <= parent < index and ABSENT <= twin < index and ABSENT <= stack < stack_count):
        raise ValueError(f"{name} refers to a call or a stack that does not come before it")
    return Call(
        printable(name),
        _KINDS[kind],
        printable(operator),
        _PHASES[phase],
        None if module is None else printable(module),
        parent,
        twin,
        micro_step=micro_step,
        stack=stack,
        communication=(_communication(peers),) if peers else (),
    )


def _communication(fields: dict[str, Any]) -> Communication:
    group, peer = fields.get("group"), fields.get("peer")
    return Communication(
        printable(fields["operation"]),
        Pattern(fields["pattern"]),
        None if group is None else tuple(map(int, group)),
        None if peer is None else int(peer),
    )


def _check_depth(calls: list[Call]) -> None:
    depths: list[int] = []
    for call in calls:
        depths.append(0 if call.parent == ABSENT else depths[call.parent] + 1)
    if max(depths, default=0) > MAX_TREE_DEPTH:
        raise ValueError(f"calls nest more than {MAX_TREE_DEPTH} deep")


def _point_at_originals(calls: list[Call]) -> None:
    """Reentrant checkpointing differentiates the recomputed calls, not the first ones."""
    for call in calls:
        if call.twin != ABSENT and (original := calls[call.twin].repeats) != ABSENT:
            call.twin, call.module = original, calls[original].module
            call.micro_step = calls[original].micro_step
        elif call.repeats != ABSENT:
            call.micro_step = calls[call.repeats].micro_step


def _needed(calls: list[Call], wanted: list[bool]) -> list[bool]:
    """The calls that filters chose, and those that they refer to."""
    for index in reversed(range(len(calls))):
        if wanted[index]:
            for link in (calls[index].parent, calls[index].twin, calls[index].repeats):
                if link != ABSENT:
                    wanted[link] = True
    return wanted
