"""A dump, its snapshots, and the trace that each snapshot holds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from probeboard.core.warnings import Notice
from probeboard.trace.arrays import ABSENT, Array, Ints
from probeboard.trace.calls import CallKind, Calls, Phase
from probeboard.trace.experiments import Experiments
from probeboard.trace.slots import Slots
from probeboard.trace.stacks import Stack
from probeboard.trace.tokens import Tokens

ALL_STEPS = range(1 << 62)
THE_END = ALL_STEPS[-1:]  # what a run that died lacks. The steps that it finished are sound


class TensorSource(Protocol):
    """Saved tensors. Both methods raise InputError for a missing or damaged file."""

    def load(self, location: str) -> Array:
        """A read-only view. A large tensor is mapped, not read."""

    def verify(self, location: str) -> None:
        """Read the whole tensor and check it against its file's checksum, if it has one."""


@dataclass(frozen=True)
class Scope:
    """What a capture was told to record. Whatever is in scope and absent did not run."""

    phases: frozenset[Phase]
    all_calls: bool


@dataclass(frozen=True)
class Trace:
    """What one rank did in one step."""

    label: str  # how messages name its file
    step: int
    rank: int
    calls: Calls
    slots: Slots
    stacks: list[Stack]
    tensors: TensorSource | None = None
    warnings: list[str] = field(default_factory=list)
    complete: bool = True  # False if records are missing, so that silence proves nothing
    statistics_roundoff: float = 0.0  # relative: few digits were printed, or ranks were joined
    # `conv` and `matmul`, if TF32 or HF32 let them round their float32 operands to 11 bits.
    # None where the switches were not recorded.
    tf32: frozenset[str] | None = None
    scope: Scope | None = None  # None where the dump does not say
    is_ordered: bool = True  # False for plain files, which say nothing of what came first
    run_id: str | None = None  # only captures have one
    experiments: Experiments = field(default_factory=Experiments)
    tokens: Tokens | None = None  # None where no batch was recorded

    @cached_property
    def compiled(self) -> frozenset[CallKind]:
        """The kinds of call that may have run unrecorded, inside `torch.compile`."""
        codes = {getattr(warning, "code", None) for warning in self.warnings}
        if Notice.INSIDE_COMPILE.code in codes:
            return frozenset({CallKind.MODULE, CallKind.OPERATOR})
        return frozenset({CallKind.OPERATOR} if Notice.OPERATORS_COMPILED.code in codes else ())

    @cached_property
    def first_slot(self) -> Ints:
        """Call `i` has the slots from `first_slot[i]` up to `first_slot[i + 1]`."""
        return np.searchsorted(self.slots.call, np.arange(len(self.calls) + 1))

    def slots_of(self, call: int) -> range:
        return range(self.first_slot[call], self.first_slot[call + 1])

    def slot_name(self, slot: int) -> str:
        return self.calls.name[int(self.slots.call[slot])] + self.slots.form_of(slot).suffix

    def stack_of(self, call: int) -> Stack:
        index = int(self.calls.stack[call])
        return () if index == ABSENT else self.stacks[index]


@dataclass(frozen=True)
class Snapshot:
    """A trace that has not been read yet. It pickles, so any worker can read it."""

    step: int
    rank: int
    size: int  # bytes to parse, tensors aside
    read: Callable[[], Trace]

    @property
    def place(self) -> str:
        return f"step {self.step} rank {self.rank}"


class Content(str, Enum):
    """What a dump records about each tensor."""

    STATISTICS = "statistics"
    CHECKSUMS = "checksums"
    SKETCHES = "sketches"
    TENSORS = "tensors"


class Gap(NamedTuple):
    """Where a run lacks evidence. It does not count against one who asks only about the rest."""

    rank: int | None = None  # None for all
    steps: range = ALL_STEPS
    may_be_running: bool = False


class Choice(NamedTuple):
    """What the user chose to record. None is all."""

    steps: tuple[range, ...] | None = None
    ranks: frozenset[int] | None = None
    first_step: int = 0

    def has_step(self, step: int) -> bool:
        return step >= self.first_step and any(step in span for span in self.steps or [ALL_STEPS])

    def covers(self, step: int, rank: int) -> bool:
        return self.has_step(step) and (self.ranks is None or rank in self.ranks)


@dataclass(frozen=True)
class Dump:
    label: str  # how messages name it
    format: str
    framework: str | None
    content: frozenset[Content]
    snapshots: list[Snapshot]  # by step, then rank
    warnings: list[str] = field(default_factory=list)
    complete: bool = True  # False if a snapshot that was begun is missing
    # Versions, device, seeds and switches, by dotted name, as the lowest rank recorded them.
    environment: dict[str, str] = field(default_factory=dict)
    gaps: Sequence[Gap] = ()  # all that keeps it from being complete, where the reader can tell
    choice: Choice = field(default_factory=Choice)
    beside: Sequence["Dump"] = ()  # runs of other kinds that were recorded into the same folder

    def excusing(self, is_excused: Callable[[Gap], bool]) -> "Dump":
        gaps = [gap for gap in self.gaps if not is_excused(gap)]
        return replace(self, gaps=gaps, complete=self.complete or bool(self.gaps and not gaps))
