"""Links calls into a tree, and backward and recomputed calls to their forward calls."""

from collections import defaultdict

import numpy as np

from probeboard.readers.limits import MAX_TREE_DEPTH
from probeboard.readers.msprobe.names import forward_name, parse_name
from probeboard.readers.msprobe.side_files import Construct, Stacks
from probeboard.readers.recomputation import link_recomputation
from probeboard.trace import Call, Stack
from probeboard.trace.arrays import ABSENT, Ints
from probeboard.trace.builder import TraceBuilder
from probeboard.trace.calls import BACKWARD, FORWARD, GRADIENTS, MODULE, OPERATOR, OPTIMIZER, SAVED

_OPTIMIZER_PARENTS = ("optimizer", "clip_grad")  # they have no record


def link_calls(
    builder: TraceBuilder, construct: Construct, stacks: Stacks, flagged: set[int]
) -> list[int]:
    """Fill in the calls' links, and return their causal order.

    `flagged` holds the calls that the dump itself marks as recomputed. Raises ValueError
    if the parents do not form a tree.
    """
    calls, recorded = builder.calls, len(builder.calls)
    _link_parents(builder, construct)
    top_down: list[int] = np.argsort(_depths(calls), kind="stable").tolist()
    for call in calls:
        call.stack = stacks.of_call.get(call.name, ABSENT)
        call.micro_step = construct.micro_step.get(call.name, ABSENT)
    _inherit_from_parents(calls, top_down, has_tree=bool(construct.parent))
    candidates = flagged | _run_by_backward(calls, top_down, stacks.distinct)
    link_recomputation(calls, candidates, builder.first_value, range(len(calls)))
    _link_backward(calls)
    _link_gradients(calls)
    return _causal_order(calls, recorded, top_down)


def _link_parents(builder: TraceBuilder, construct: Construct) -> None:
    calls = builder.calls
    if not construct.parent:
        _nest_modules_by_path(calls)
        return
    index = {call.name: number for number, call in enumerate(calls)}
    for call in calls:  # this list grows: a parent that was not recorded joins it, with no slots
        parent = construct.parent.get(call.name)
        if parent in _OPTIMIZER_PARENTS:
            call.phase = OPTIMIZER
        elif parent is not None:
            if parent not in index and (unrecorded := parse_name(parent)):
                index[parent] = builder.add_call(unrecorded)
            call.parent = index.get(parent, ABSENT)


def _nest_modules_by_path(calls: list[Call]) -> None:
    """With no construct.json, a module's parent is the next to end whose path begins its own."""
    next_to_end: dict[str, int] = {}
    for number in reversed(range(len(calls))):
        call = calls[number]
        if call.kind is MODULE and call.phase is FORWARD:
            path = outer = call.module or ""
            while outer and call.parent == ABSENT:
                outer = outer.rpartition(".")[0]
                call.parent = next_to_end.get(outer, ABSENT)
            next_to_end[path] = number


def _depths(calls: list[Call]) -> Ints:
    parent = np.array([call.parent for call in calls], int)
    depths = np.zeros(len(calls), np.int16)
    climbers = reached = np.arange(len(calls))
    for _ in range(MAX_TREE_DEPTH):
        is_inside = parent[reached] != ABSENT
        climbers, reached = climbers[is_inside], parent[reached[is_inside]]
        if not len(climbers):
            return depths
        depths[climbers] += 1
    raise ValueError(
        f"{calls[climbers[0]].name} is inside itself, or more than {MAX_TREE_DEPTH} modules deep"
    )


def _inherit_from_parents(calls: list[Call], top_down: list[int], has_tree: bool) -> None:
    for number in top_down:
        call = calls[number]
        if call.kind is OPERATOR and has_tree:
            call.module = "" if call.parent == ABSENT else calls[call.parent].module


def _run_by_backward(calls: list[Call], top_down: list[int], stacks: list[Stack]) -> set[int]:
    """Forward records made while autograd ran: recomputation, or a hand-written backward."""
    inside_autograd = {index for index, stack in enumerate(stacks) if _is_inside_autograd(stack)}
    found: set[int] = set()
    for number in top_down:
        call = calls[number]
        if call.phase is FORWARD and (
            call.stack in inside_autograd
            if call.stack != ABSENT
            else call.parent in found
            or (call.parent != ABSENT and calls[call.parent].phase is BACKWARD)
        ):
            found.add(number)
    return found


def _is_inside_autograd(stack: Stack) -> bool:
    return any(
        frame.function in ("recompute_fn", "_engine_run_backward")
        or (frame.function == "backward" and frame.file.endswith(("checkpoint.py", "recompute.py")))
        or (frame.function == "backward" and "/autograd/" in frame.file)
        for frame in stack
    )


def _link_backward(calls: list[Call]) -> None:
    """construct.json is unreliable in backward, so that tree mirrors the forward one."""
    forward = {call.name: number for number, call in enumerate(calls) if call.phase is FORWARD}
    backward_of: dict[int, int] = {}
    for number, call in enumerate(calls):
        if call.phase is BACKWARD:
            twin = forward.get(forward_name(call), ABSENT)
            if twin != ABSENT:
                call.twin = twin if calls[twin].repeats == ABSENT else calls[twin].repeats
                call.module, call.stack = calls[call.twin].module, calls[call.twin].stack
                backward_of[call.twin] = number
    for call in calls:
        if call.twin != ABSENT:
            outer = calls[call.twin].parent
            while outer != ABSENT and outer not in backward_of:
                outer = calls[outer].parent if calls[outer].phase is FORWARD else ABSENT
            call.parent = backward_of.get(outer, ABSENT)


def _link_gradients(calls: list[Call]) -> None:
    """Put each module's parameter gradients inside its backward call."""
    backward: dict[str | None, list[int]] = defaultdict(list)
    gradients: dict[str | None, list[Call]] = defaultdict(list)
    for number, call in enumerate(calls):
        if call.kind is GRADIENTS:
            gradients[call.module].append(call)
        elif call.kind is MODULE and call.phase is BACKWARD:
            backward[call.module].append(number)
    for module, records in gradients.items():
        # Where there are fewer records than backward calls, they tell of the last ones.
        for call, parent in zip(reversed(records), reversed(backward[module]), strict=False):
            call.parent = parent
            call.stack, call.micro_step = calls[parent].stack, calls[parent].micro_step


def _causal_order(calls: list[Call], recorded: int, top_down: list[int]) -> list[int]:
    """File order, but for what was filed ahead of its cause or not filed at all."""
    times = [*map(float, range(recorded)), *[float(ABSENT)] * (len(calls) - recorded)]
    for number in reversed(top_down) if len(calls) > recorded else ():
        parent = calls[number].parent
        if parent >= recorded:
            times[parent] = max(times[parent], times[number] + 1e-3)
    last_backward = next(
        (n for n in reversed(range(recorded)) if calls[n].phase is BACKWARD), ABSENT
    )
    for number, call in enumerate(calls[:recorded]):
        if call.kind is SAVED and call.phase is BACKWARD:
            times[number] = 2 * recorded - number  # gradients flow in reverse
        elif call.kind is GRADIENTS and not call.name[-1].isdigit():  # 8.3
            times[number] = (
                last_backward + 0.5 if call.parent == ABSENT else times[call.parent] - 0.5
            )
    order: list[int] = np.argsort(times, kind="stable").tolist()
    return order
