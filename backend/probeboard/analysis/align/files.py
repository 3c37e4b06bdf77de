"""Pairs the files of a plain folder with the modules of a dump, by name."""

import re
from collections import defaultdict

from probeboard.analysis.align.sides import Side, Sides, indices
from probeboard.trace import CallKind, Phase, Role, Trace
from probeboard.trace.arrays import ABSENT

_SEPARATORS = re.compile(r"[\W_]+")
_ENDING = re.compile(r"(.*?)(?:\.forward)?(?:\.(in|out)(?:put)?s?(?:\.0)?)?")


def is_plain_files(trace: Trace) -> bool:
    return bool(len(trace.calls) and (trace.calls.kind == CallKind.SAVED).all())


def pair_files(sides: Sides) -> dict[int, int]:
    """Golden slots by target slot. `layers.3.mlp.npy` holds the result of `model.layers.3.mlp`."""
    in_target = is_plain_files(sides.ours.trace)
    if in_target == is_plain_files(sides.theirs.trace):
        return {}
    folder, dump = (sides.ours, sides.theirs)[:: 1 if in_target else -1]
    modules, results, pinned = _modules_by_name(dump), _results_by_name(dump), {}
    for file in filter(folder.is_free, range(len(folder.calls))):
        name = _dotted(folder.calls.name[file])
        path, end = _ENDING.fullmatch(name).groups()  # type: ignore[union-attr]
        call = modules.get(name, modules.get(path, ABSENT))
        if call == ABSENT:
            slot = results.get(name, ABSENT)
        elif end == "in" and name not in modules:
            slot = dump.main_input[call]
        else:
            slot = dump.main_output[call]
        if slot != ABSENT and (own := folder.main_output[file]) != ABSENT:
            ours, theirs = (own, slot) if in_target else (slot, own)
            pinned[ours] = theirs
    return pinned


def _dotted(name: str) -> str:
    return _SEPARATORS.sub(".", name).strip(".")


def _modules_by_name(dump: Side) -> dict[str, int]:
    """Each module's first call, by its path and by every ending of it that no other has."""
    calls, first = dump.calls, {}
    is_forward = (calls.kind == CallKind.MODULE) & (calls.phase == Phase.FORWARD)
    for call in reversed(indices(is_forward & dump.is_original)):
        first[_dotted(calls.module[call] or "")] = call
    endings = defaultdict(list)
    for path, call in first.items():
        parts = path.split(".")
        for start in range(1, len(parts)):
            endings[".".join(parts[start:])].append(call)
    return {name: found[0] for name, found in endings.items() if len(found) == 1} | first


def _results_by_name(dump: Side) -> dict[str, int]:
    """The outermost module's results, as `logits`, or as `output` for the first."""
    is_root = (dump.calls.kind == CallKind.MODULE) & (dump.calls.parent == ABSENT)
    results = {}
    for call in indices(is_root & (dump.calls.phase == Phase.FORWARD))[:1]:
        results["output"] = dump.main_output[call]
        for slot in dump.trace.slots_of(call):
            key = dump.slots.form_of(slot).key.rpartition(".")[2]
            if dump.role[slot] == Role.OUTPUT and dump.is_tensor[slot] and not key.isdigit():
                results[_dotted(key)] = slot
    return results
