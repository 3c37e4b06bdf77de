"""Pairs a fused projection, such as `qkv` or gate-and-up, with the separate ones that it joins.

One of the parts, the *lead*, pairs with the fused module and stands for them all. Its values become
the statistics of all the parts together, which no order of their rows changes.
"""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, combinations
from typing import NamedTuple

import numpy as np

from probeboard.analysis.align.matching import Fusion, Matching, Side, indices, pair_in_order
from probeboard.core.module_paths import unwrapped
from probeboard.core.operators import layer_type, value_name
from probeboard.trace import MAX, MEAN, MIN, NORM, CallKind, Phase, Role, Slots, Trace
from probeboard.trace.arrays import ABSENT, Floats, Ints

_MOST_SIBLINGS = 8  # in a checkpoint; more are a list of experts or of layers
_MOST_PARTS = 3
_INPUT_GRADIENT = CallKind.MODULE, Phase.BACKWARD, Role.OUTPUT
_DIGITS = re.compile(r"\d+")


class Merge(NamedTuple):
    """One value of a fusion, as slots."""

    fusion: Fusion
    fused: int
    lead: int
    parts: list[int]
    is_sum: bool  # the gradient of their input, of which each part has a term. It is not compared

    @property
    def target_slot(self) -> int:
        return self.fused if self.fusion.in_target else self.lead


class _Projection(NamedTuple):
    path: str
    fan_in: int
    fan_out: int
    slot: int  # its input; in a checkpoint, its weight


_Found = Iterator[tuple[bool, _Projection, Sequence[_Projection]]]


def find_fusions(
    matching: Matching, first_calls: Sequence[Mapping[str, int]], paired: Mapping[str, str]
) -> list[Fusion]:
    """`first_calls` has each run's modules by path, and `paired` golden paths by target path.

    A pair of unequal widths may be a fusion: msprobe's mappings pair `linear_fc1` with `up_proj`.
    """
    sides = matching.target, matching.golden
    target, golden = ([*_projections(*one)] for one in zip(sides, first_calls, strict=True))
    widths = {one.path: one.fan_out for one in golden}
    settled = [one.path for one in target if widths.get(paired.get(one.path, "")) == one.fan_out]
    taken = {True: set(settled), False: {paired[path] for path in settled}}
    partners = {True: paired, False: {other: path for path, other in paired.items()}}
    if all(side.slots.are_only_weights for side in sides):
        free = [
            [one for one in own if one.path not in taken[own is target]] for own in (target, golden)
        ]
        found = _by_weights(sides, free)
    else:
        found = _by_inputs(_groups(sides[0], target), _groups(sides[1], golden))
    fusions = []
    for in_target, fused, parts in found:
        paths = tuple(part.path for part in parts)
        if fused.path not in taken[in_target] and taken[not in_target].isdisjoint(paths):
            named = partners[in_target].get(fused.path, "")
            lead = named if named in paths else paths[0]
            fusions.append(Fusion(in_target, fused.path, paths, lead))
            taken[in_target].add(fused.path)
            taken[not in_target].update(paths)
    return fusions


def most_side_by_side(trace: Trace) -> int:
    """The most sibling projections that read one input: 3 for query, key and value."""
    side, calls = Side(trace), trace.calls
    forward = indices((calls.kind == CallKind.MODULE) & (calls.phase == Phase.FORWARD))
    first_calls = {calls.module[call] or "": call for call in reversed(forward)}
    return max(map(len, _groups(side, [*_projections(side, first_calls)])), default=0)


def _projections(side: Side, first_calls: Mapping[str, int]) -> Iterator[_Projection]:
    """An engine may repack a layer's weight out of sight, so its class can tell too."""
    slots = side.slots
    for path, call in first_calls.items():
        own = (slot for slot in side.trace.slots_of(call) if side.role[slot] == Role.PARAMETER)
        matrices = [slot for slot in own if len(slots.shape[slot]) == 2]
        taken, given = side.main_input[call], side.main_output[call]
        if slots.are_only_weights:
            for slot in matrices[:1]:
                yield _Projection(path, slots.shape[slot][1], slots.shape[slot][0], slot)
        elif ABSENT not in (taken, given) and call not in side.holders and slots.roundoff[taken]:
            is_linear = matrices or layer_type(side.calls.operator[call]) == "linear"
            if is_linear and slots.shape[taken] and slots.shape[given]:
                yield _Projection(path, slots.shape[taken][-1], slots.shape[given][-1], taken)


def _groups(side: Side, projections: list[_Projection]) -> list[list[_Projection]]:
    """Siblings that read one input."""
    groups: dict[Hashable, list[_Projection]] = defaultdict(list)
    for one in projections:
        is_known = side.slots.known[one.slot, MAX]
        value = side.slots.statistics[one.slot].tobytes() if is_known else one.path
        groups[unwrapped(one.path).rpartition(".")[0], one.fan_in, value].append(one)
    return list(groups.values())


def _by_inputs(target: list[list[_Projection]], golden: list[list[_Projection]]) -> _Found:
    """Groups pair in order, by their widths. The values are left out, since they may be wrong."""

    def widths(group: list[_Projection]) -> Hashable:
        return group[0].fan_in, sum(one.fan_out for one in group)

    keys = [([*map(widths, target)].__getitem__, [*map(widths, golden)].__getitem__)]
    for left, right in pair_in_order(range(len(target)), range(len(golden)), keys):
        in_target = len(target[left]) < len(golden[right])
        fewer, more = (target[left], golden[right])[:: 1 if in_target else -1]
        ends, start = [*accumulate(one.fan_out for one in more)], 0
        for fused, end in zip(fewer, accumulate(one.fan_out for one in fewer), strict=True):
            if end not in ends:
                break
            parts, start = more[start : ends.index(end) + 1], ends.index(end) + 1
            if len(parts) > 1:
                yield in_target, fused, parts


def _by_weights(sides: Sequence[Side], free: Sequence[list[_Projection]]) -> _Found:
    """In a checkpoint: the siblings, of the same layer number, that are most like each weight."""
    found = []
    for own, other in ((0, 1), (1, 0)):
        choices = _choices(free[other])
        for fused in free[own]:
            key = *_DIGITS.findall(fused.path.rpartition(".")[0]), fused.fan_in, fused.fan_out
            expected = sides[own].slots.statistics[fused.slot]
            gaps = {
                parts: _gap(together(sides[other].slots, [one.slot for one in parts]), expected)
                for parts in choices.get(key, ())
            }
            if len(parts := min(gaps, key=gaps.__getitem__, default=())) > 1:
                found.append((gaps[parts], own == 0, fused, parts))
    return (one[1:] for one in sorted(found))


def _choices(projections: list[_Projection]) -> dict[Hashable, list[tuple[_Projection, ...]]]:
    siblings: dict[tuple[str, int], list[_Projection]] = defaultdict(list)
    for one in projections:
        siblings[one.path.rpartition(".")[0], one.fan_in].append(one)
    choices: dict[Hashable, list[tuple[_Projection, ...]]] = defaultdict(list)
    for (outer, fan_in), members in siblings.items():
        for count in range(1, 1 + (_MOST_PARTS if len(members) <= _MOST_SIBLINGS else 1)):
            for parts in combinations(members, count):
                rows = sum(one.fan_out for one in parts)
                choices[(*_DIGITS.findall(outer), fan_in, rows)].append(parts)
    return choices


@np.errstate(all="ignore")
def _gap(statistics: Floats, expected: Floats) -> float:
    sizes = np.abs(expected[[MAX, MIN, MAX, NORM]])
    return float(np.nan_to_num(np.sum(np.abs(statistics - expected) / sizes), nan=math.inf))


@np.errstate(all="ignore")
def together(slots: Slots, parts: list[int]) -> Floats:
    """The statistics that these values would have as one."""
    own, sizes = slots.statistics[parts], slots.size[parts]
    mean = own[:, MEAN] @ sizes / sizes.sum()
    return np.array([own[:, MAX].max(), own[:, MIN].min(), mean, np.linalg.norm(own[:, NORM])])


def pair_fused_slots(matching: Matching, partner: Ints) -> list[Merge]:
    """Pair anew the slots of each fusion's calls: forward, backward, gradients and updates."""
    if not matching.fusions:
        return []
    merges = []
    values = {side: _values_by_module(side) for side in (matching.target, matching.golden)}
    for fusion in matching.fusions:
        whole, split = (matching.target, matching.golden)[:: 1 if fusion.in_target else -1]
        fused, lead = values[whole][fusion.fused], values[split][fusion.lead]
        # Transformer Engine puts the norm into the layer, so that its input is another value.
        has_norm = any("norm" in place.key for place in fused.keys() - lead.keys())
        for place, slot in fused.items():
            if place.kind == CallKind.UPDATE and whole.size(slot) == 1:
                continue  # the optimizer's settings pair as they are
            if not fusion.in_target:
                partner[partner == slot] = ABSENT
            parts = [values[split][path].get(place, ABSENT) for path in fusion.parts]
            target, golden = (slot, lead.get(place, ABSENT))[:: 1 if fusion.in_target else -1]
            is_input = (place.phase, place.role) == (Phase.FORWARD, Role.INPUT)
            is_sum = (place.kind, place.phase, place.role) == _INPUT_GRADIENT
            is_alike = ABSENT not in parts and whole.is_tensor[slot] and split.is_tensor[parts[0]]
            is_paired = is_alike and not (is_input and has_norm)
            if target != ABSENT:
                partner[target] = golden if is_paired else ABSENT
            if is_paired and not is_input and whole.size(slot) > 1:
                merges.append(Merge(fusion, slot, lead[place], parts, is_sum))
    return merges


class _Place(NamedTuple):
    kind: int
    phase: int
    role: int
    key: str
    occurrence: int


def _values_by_module(side: Side) -> dict[str | None, dict[_Place, int]]:
    found: dict[str | None, dict[_Place, int]] = defaultdict(dict)
    seen: dict[Hashable, int] = defaultdict(int)
    for call in indices(~side.is_operator):
        module, own = side.calls.module[call], side.trace.slots_of(call)
        keys = [value_name(side.slots.form_of(slot).key) for slot in own]
        is_update = side.kind[call] == CallKind.UPDATE
        weights = (
            key for slot, key in zip(own, keys, strict=True) if side.role[slot] == Role.PARAMETER
        )
        prefix = next(weights, "") * is_update
        for slot, key in zip(own, keys, strict=True):
            what = side.kind[call], side.phase[call], side.role[slot], f"{prefix}:{key}"
            found[module][_Place(*what, seen[module, what])] = slot
            seen[module, what] += 1
    return found


def with_merged_values(target: Trace, golden: Trace, merges: list[Merge]) -> tuple[Trace, Trace]:
    """Both traces, with only order-blind evidence in those values. Merged ones stay as they are."""
    traces = target, golden
    changes: tuple[dict[int, Merge], dict[int, Merge]] = {}, {}
    for merge in merges:
        whole, split = (0, 1) if merge.fusion.in_target else (1, 0)
        size = traces[split].slots.size[merge.parts].sum()
        if merge.is_sum or traces[whole].slots.size[merge.fused] == size:
            changes[split][merge.lead] = merge
    return _merged(target, changes[0], golden), _merged(golden, changes[1], target)


def _merged(trace: Trace, merges: dict[int, Merge], other: Trace) -> Trace:
    if not merges:
        return trace
    old, leads = trace.slots, list(merges)
    blanks = {"checksum": None, "location": None, "plain_norm": np.nan}
    blanks |= dict.fromkeys(("counts", "digest", "fingerprint", "sketch"), ABSENT)
    columns = {name: getattr(old, name).copy() for name in (*blanks, "form", "statistics", "known")}
    for name, blank in blanks.items():
        columns[name][leads] = blank
    numbers = {form: number for number, form in enumerate(old.forms)}
    forms = list(old.forms)
    for lead, merge in merges.items():
        form = old.form_of(lead)._replace(shape=other.slots.shape[merge.fused], strides=None)
        if form not in numbers:
            numbers[form] = len(forms)
            forms.append(form)
        columns["form"][lead] = numbers[form]
        columns["statistics"][lead] = together(old, merge.parts)
        columns["known"][lead] = old.known[merge.parts].all(axis=0) & (not merge.is_sum)
    return replace(trace, slots=replace(old, forms=forms, **columns))


def absorbed_calls(side: Side, fusions: list[Fusion], is_target: bool) -> list[int]:
    """Those of the parts that their leads stand for."""
    paths = {
        path
        for fusion in fusions
        if fusion.in_target != is_target
        for path in fusion.parts
        if path != fusion.lead
    }
    return [call for call, path in enumerate(side.calls.module) if path in paths] if paths else []
