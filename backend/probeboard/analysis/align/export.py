"""Says what an alignment paired under other names."""

from probeboard.analysis.align.alignment import Alignment
from probeboard.core.operators import job_of
from probeboard.core.warnings import Warn
from probeboard.trace import CallKind, Role
from probeboard.trace.arrays import ABSENT, Bools

_LISTED = 3


def export_mapping(alignment: Alignment, excused: Bools) -> dict[str, str]:
    """Golden names by target name, for `mapping_text`: each module, and what else was renamed.

    Operators of one name are left out, since their numbers change from step to step. So are
    the `excused` rows: a pair that a mapping names is always judged.
    """
    target, golden = alignment.target.calls, alignment.golden.calls
    is_input = alignment.slot_column("role") == Role.INPUT
    compared = set(alignment.node[alignment.paired & ~excused & ~is_input].tolist())
    has_values = set(alignment.node[~is_input].tolist())
    lines: dict[str, str] = {}
    pairs = zip(alignment.target_call.tolist(), alignment.golden_call.tolist(), strict=True)
    for node, (call, other) in enumerate(pairs):
        if ABSENT in (call, other) or (node in has_values and node not in compared):
            continue
        if target.twin[call] != ABSENT or target.repeats[call] != ABSENT:
            continue
        kind, name, its_name = target.kind[call], target.operator[call], golden.operator[other]
        if kind == CallKind.MODULE and target.module[call] and golden.module[other]:
            cell = f"{target.module[call]}.{name}".rstrip(".")
            lines.setdefault(cell, f"{golden.module[other]}.{its_name}".rstrip("."))
        elif kind == CallKind.SAVED:
            lines.setdefault(name, its_name)
        elif kind == CallKind.OPERATOR and job_of(name) != job_of(its_name):
            lines[target.name[call]] = golden.name[other]
    return lines


def renamed_weights(alignment: Alignment) -> list[str]:
    """For two checkpoints, a warning if weights paired under other names: they will not load."""
    target, golden = alignment.target, alignment.golden
    if (target.slots.role != Role.PARAMETER).any():
        return []
    rows = alignment.paired
    slots = zip(alignment.target_slot[rows], alignment.golden_slot[rows], strict=True)
    names = ((target.slot_name(slot), golden.slot_name(other)) for slot, other in slots)
    renamed = [f"{slot} is {other}" for slot, other in names if slot != other]
    if not renamed:
        return []
    more = f", and {len(renamed) - _LISTED:,} more" if len(renamed) > _LISTED else ""
    listed = ", ".join(renamed[:_LISTED])
    return [Warn.WEIGHTS_RENAMED.about(target.label, golden=golden.label, names=listed + more)]
