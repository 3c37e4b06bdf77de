"""The trace of an operator check: each call also has a verdict."""

from dataclasses import dataclass, field

from probeboard.core.errors import InputError
from probeboard.core.opcheck.records import KIND, Check
from probeboard.trace.arrays import Array
from probeboard.trace.dump import Dump, Snapshot, Trace
from probeboard.trace.slots import Role

REFERENCE_SUFFIX = ".reference"  # ends the key of the slot that holds what an output should be


@dataclass(frozen=True)
class CheckedTrace(Trace):
    checks: list[Check] = field(default_factory=list)  # one for each call
    skipped: dict[str, int] = field(default_factory=dict)  # calls that have no row, by cause

    def saved(self, call: int, key: str) -> list[Array]:
        """An output and then its reference, as far as they were saved."""
        locations = {
            form.key: self.slots.location[slot]
            for slot in self.slots_of(call)
            if (form := self.slots.form_of(slot)).role is Role.OUTPUT
        }
        if self.tensors is None or not locations.get(key):
            return []
        found = filter(None, (locations[key], locations.get(key + REFERENCE_SUFFIX)))
        return [self.tensors.load(location) for location in found]


def read_checks(snapshot: Snapshot) -> CheckedTrace:
    """Of a dump that `require_check` accepts."""
    trace = snapshot.read()
    assert isinstance(trace, CheckedTrace)
    return trace


def require_check(dump: Dump) -> None:
    if dump.format != KIND:
        raise InputError(
            dump.label,
            "it is not the output of an operator check. To check the operators of a dump, "
            "run `probeboard replay` on it",
        )
