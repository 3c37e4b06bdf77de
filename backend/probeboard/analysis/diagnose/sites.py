"""Places a suspect in the user's own model and code."""

from dataclasses import replace

from probeboard.analysis.align import Alignment
from probeboard.analysis.reasons import Parameter, Reason
from probeboard.analysis.results import Cause, Site, Suspect
from probeboard.trace import CallKind, Trace
from probeboard.trace.arrays import ABSENT


def one_sided_suspect(alignment: Alignment, node: int) -> Suspect:
    in_target = alignment.target_call[node] != ABSENT
    trace = alignment.target if in_target else alignment.golden
    call = int((alignment.target_call if in_target else alignment.golden_call)[node])
    is_module = trace.calls.kind[call] == CallKind.MODULE
    name = (is_module and trace.calls.module[call]) or trace.calls.operator[call]
    reason = Reason.ONLY_IN_TARGET if in_target else Reason.ONLY_IN_GOLDEN
    suspect = Suspect.at(trace, call, Cause.STRUCTURE, reason, {"name": name})
    parent = int(alignment.parent[node])
    if in_target or parent == ABSENT or alignment.target_call[parent] == ABSENT:
        return suspect
    # The target may wrap or rename the module around it.
    ours = alignment.target.calls.module[alignment.target_call[parent]] or ""
    theirs = alignment.golden.calls.module[alignment.golden_call[parent]] or ""
    inner = (suspect.module or "").removeprefix(theirs).strip(".")
    return replace(suspect, module=f"{ours}.{inner}".strip("."))


def suspect_at(
    trace: Trace,
    call: int,
    cause: Cause,
    reason: Reason,
    parameters: dict[str, Parameter],
    slot: int,
) -> Suspect:
    """A call with no stack of its own, such as an update, takes that of its module."""
    suspect = Suspect.at(trace, call, cause, reason, parameters, slot)
    if suspect.source or suspect.module is None:
        return suspect
    first = trace.calls.module.index(suspect.module)
    return replace(suspect, source=Site.fields_of(trace, first)["source"])
