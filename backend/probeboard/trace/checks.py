"""The trace of an operator check: each call also has a verdict."""

from dataclasses import dataclass, field

from probeboard.core.opcheck.records import Check
from probeboard.trace.arrays import Array
from probeboard.trace.dump import Snapshot, Trace

REFERENCE_SUFFIX = ".reference"  # ends the key of the slot that holds what an output should be


@dataclass(frozen=True)
class CheckedTrace(Trace):
    checks: list[Check] = field(default_factory=list)  # one for each call
    skipped: dict[str, int] = field(default_factory=dict)  # calls that have no row, by cause

    def reference_of(self, slot: int) -> Array | None:
        """What an output should have been, if that was saved. Its slot is the next one."""
        following = slot + 1
        if self.tensors is None or following == len(self.slots):
            return None
        location = self.slots.location[following]
        is_reference = self.slot_name(following) == self.slot_name(slot) + REFERENCE_SUFFIX
        return self.tensors.load(location) if is_reference and location else None


def read_checks(snapshot: Snapshot) -> CheckedTrace:
    """Of a run that is known to be an operator check."""
    trace = snapshot.read()
    assert isinstance(trace, CheckedTrace)
    return trace
