"""What one step and rank tells about its non-finite values."""

from dataclasses import dataclass, field
from enum import Enum

from probeboard.analysis.causality import Event
from probeboard.analysis.results import Hop, Suspect
from probeboard.core.messages import Coded


class Nature(str, Enum):
    BORN = "born"  # computed, or brought in by an input or a parameter
    SATURATED = "saturated"
    RECEIVED = "received"  # from another rank, unless no peer sent it
    MASK = "mask"
    UNINITIALISED = "uninitialised"


@dataclass
class Origin:
    """A place where non-finite values first appear on a rank."""

    nature: Nature
    position: int  # the call's index
    suspect: Suspect
    harmless: Suspect  # how to list it if it does no harm
    harmful: bool = False  # it reaches an output, the loss or a gradient of this rank
    path: list[Hop] = field(default_factory=list)
    sent_by: list[int] = field(default_factory=list)  # the communication calls that pass it on


@dataclass(frozen=True)
class OverflowSummary:
    step: int
    rank: int
    origins: list[Origin]
    omitted: int  # harmless origins beyond those listed
    events: list[Event]
    complete: bool
    warnings: list[Coded]
