"""Cuts what one rank did in a step into micro steps and virtual stages."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from probeboard.analysis.flow import Flow
from probeboard.trace import CallKind, Calls, Pattern, Phase, Stack, Trace
from probeboard.trace.arrays import ABSENT, Bools, Ints, take

POINT_TO_POINT = (Pattern.SEND, Pattern.RECEIVE)


@dataclass(frozen=True)
class Passes:
    """The columns are by call."""

    count: int
    prefixes: tuple[str, ...]  # of the paths in each virtual stage
    micro_step: Ints  # ABSENT for a rehearsal, and for a training stack's bookkeeping
    chunk: Ints  # the virtual stage
    once: Bools  # it follows the last backward pass, as the optimizer does


def passes_of(trace: Trace) -> Passes:
    """Writers number micro steps only at times, so the outermost modules' calls are counted."""
    calls = trace.calls
    rehearsed = take(np.array([*map(_rehearses, trace.stacks)], bool), calls.stack, False)
    is_original = (calls.twin == ABSENT) & (calls.repeats == ABSENT) & ~rehearsed
    is_module = (calls.kind == CallKind.MODULE) & (calls.phase == Phase.FORWARD)
    outermost = np.flatnonzero(is_original & is_module & (calls.parent == ABSENT)).tolist()
    prefixes = _virtual_stages(calls, outermost)
    times = Counter(calls.module[call] for call in outermost)
    count = math.gcd(*times.values())

    once = _after_backward(calls)
    if outermost:
        seen: Counter[str | None] = Counter()
        anchors = {}
        for call in outermost:
            path = calls.module[call]
            chunk = next((n for n, one in enumerate(prefixes) if f"{path}.".startswith(one)), 0)
            anchors[call] = seen[path] * count // times[path], chunk
            seen[path] += 1
        micro_step, chunks = _spread(trace, anchors)
    else:
        micro_step, chunks = np.maximum(calls.micro_step, 0), np.zeros(len(calls), int)
        count = int(micro_step.max(initial=0)) + 1
    micro_step = np.where(
        rehearsed | Flow(trace).bookkeeping, ABSENT, np.where(once, 0, micro_step)
    )
    for number, prefix in enumerate(prefixes):
        chunks[[f"{path}.".startswith(prefix) for path in calls.module]] = number
    return Passes(count, prefixes, micro_step, chunks, once)


def _rehearses(stack: Stack) -> bool:
    """torch's pipelines run each stage once more in the first step, to learn its shapes."""
    return any("pipelining" in frame.file and "_inference" in frame.function for frame in stack)


def _virtual_stages(calls: Calls, outermost: list[int]) -> tuple[str, ...]:
    """Numbered outermost modules are stages of their own if the rank sends between them."""
    first_calls: dict[str, int] = {}
    for call in outermost:
        if (head := (calls.module[call] or "").partition(".")[0]).isdigit():
            first_calls.setdefault(f"{head}.", call)
    sends = [
        call
        for call, batch in calls.communication.items()
        if calls.parent[call] == ABSENT and any(one.pattern in POINT_TO_POINT for one in batch)
    ]
    apart = [any(a < send < b for send in sends) for a, b in pairwise(first_calls.values())]
    return tuple(first_calls) if apart and all(apart) else ("",)


def _after_backward(calls: Calls) -> Bools:
    belongs = (calls.twin != ABSENT) | (calls.kind == CallKind.GRADIENTS)
    belongs |= (calls.kind == CallKind.MODULE) | (calls.parent != ABSENT)
    if not (calls.phase == Phase.BACKWARD).any():
        belongs |= calls.phase == Phase.FORWARD
    last = np.flatnonzero(belongs).max(initial=ABSENT)
    once: Bools = (np.arange(len(calls)) > last) | (calls.kind == CallKind.UPDATE)
    return once


def _spread(trace: Trace, anchors: dict[int, tuple[int, int]]) -> tuple[Ints, Ints]:
    """A call is in the pass of what holds it, of its forward call, or of what made its input."""
    calls = trace.calls
    sources = np.maximum(calls.twin, calls.repeats)
    links = np.where(sources == ABSENT, calls.parent, sources).tolist()
    makers = take(trace.slots.call, Flow(trace).producer, ABSENT).tolist()
    places: dict[int, tuple[int, int]] = dict(anchors)
    guessed: set[int] = set()  # such as the cutting of a batch, which serves every pass
    latest = 0, 0
    for call in range(len(calls)):
        chain = [call]
        while chain[-1] not in places and links[chain[-1]] not in (ABSENT, *chain):
            chain.append(links[chain[-1]])
        if (root := chain[-1]) not in places:
            made = (makers[slot] for slot in trace.slots_of(root))
            maker = next((one for one in made if one in places and one not in guessed), None)
            places[root] = latest if maker is None else places[maker]
            guessed.update([root] if maker is None else [])
        latest = places[root]
        places.update(dict.fromkeys(chain, latest))
    micro_step, chunk = np.array([places[call] for call in range(len(calls))]).T
    return micro_step, chunk
