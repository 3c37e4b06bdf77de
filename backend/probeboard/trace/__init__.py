"""The one model of a run. Readers make it; nothing after them knows what wrote the file."""

from probeboard.core import dtypes
from probeboard.trace.calls import Call, CallKind, Calls, Communication, Pattern, Phase
from probeboard.trace.dump import Content, Dump, Scope, Snapshot, TensorSource, Trace
from probeboard.trace.slots import (
    MAX,
    MEAN,
    MIN,
    NORM,
    Count,
    Role,
    Sharding,
    SlotForm,
    Slots,
    ValueKind,
)
from probeboard.trace.stacks import Frame, Stack

__all__ = [
    "MAX",
    "MEAN",
    "MIN",
    "NORM",
    "Call",
    "CallKind",
    "Calls",
    "Communication",
    "Content",
    "Count",
    "Dump",
    "Frame",
    "Pattern",
    "Phase",
    "Role",
    "Scope",
    "Sharding",
    "SlotForm",
    "Slots",
    "Snapshot",
    "Stack",
    "TensorSource",
    "Trace",
    "ValueKind",
    "dtypes",
]
