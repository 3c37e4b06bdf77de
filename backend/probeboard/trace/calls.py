"""The table of calls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, IntEnum

import numpy as np

from probeboard.trace.arrays import ABSENT, Bools, Ints


class Phase(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    OPTIMIZER = 2


class CallKind(IntEnum):
    MODULE = 0
    OPERATOR = 1
    GRADIENTS = 2  # of one module's parameters; they are its outputs
    SAVED = 3  # a value that the user saved by name; it is the output
    UPDATE = 4  # an optimizer's step on one parameter: gradient and settings in, new value out


# For loops over every call: before Python 3.12, finding an enum's member is as slow as a call.
FORWARD, BACKWARD, OPTIMIZER = Phase
MODULE, OPERATOR, GRADIENTS, SAVED, UPDATE = CallKind


class Pattern(str, Enum):
    """Which way data moves in a communication call."""

    SEND = "send"
    RECEIVE = "receive"
    FROM_ROOT = "from_root"  # broadcast, scatter
    TO_ROOT = "to_root"  # reduce, gather
    ALL = "all"  # all_reduce, all_gather, reduce_scatter, all_to_all


@dataclass(frozen=True, slots=True)
class Communication:
    operation: str
    pattern: Pattern
    group: tuple[int, ...] | None = None  # None: every rank
    peer: int | None = None  # the other end of a send or receive, or the root

    @property
    def ranks(self) -> tuple[int, ...]:
        """All that it names."""
        return (*(self.group or ()), *(() if self.peer is None or self.peer < 0 else [self.peer]))


@dataclass(slots=True)
class Call:
    """One row, as a reader fills it in. `parent`, `twin` and `repeats` index other calls."""

    name: str
    kind: CallKind
    operator: str  # with its prefix (`Functional.linear`); a module's class; a saved name
    phase: Phase = Phase.FORWARD
    module: str | None = None  # the innermost one; "" for the root; None where unknown
    parent: int = ABSENT
    twin: int = ABSENT  # the forward call that this backward call differentiates
    repeats: int = ABSENT  # the forward call that this one recomputes
    micro_step: int = ABSENT
    stack: int = ABSENT
    partial: bool = False  # the outputs are those of the last autograd node, not of the operator
    artefact: bool = False  # made by the recording tool's hooks, not by the model
    communication: tuple[Communication, ...] = ()  # more than one for a batch of sends


@dataclass(frozen=True)
class Calls:
    """`Call` as columns, in causal order: a call comes after those that it used or held.

    A backward module call is the exception. It may precede calls that it holds.
    """

    name: list[str]
    kind: Ints
    operator: list[str]
    phase: Ints
    module: list[str | None]
    parent: Ints
    twin: Ints
    repeats: Ints
    micro_step: Ints
    stack: Ints
    partial: Bools
    artefact: Bools
    communication: dict[int, tuple[Communication, ...]]

    @classmethod
    def from_rows(cls, rows: Sequence[Call], new_index: Ints) -> "Calls":
        """`new_index` maps the indices that the rows hold to places in `rows`."""
        relink = np.append(new_index, ABSENT).astype(np.int32)
        return cls(
            name=[row.name for row in rows],
            kind=np.fromiter([row.kind for row in rows], np.int8),
            operator=[row.operator for row in rows],
            phase=np.fromiter([row.phase for row in rows], np.int8),
            module=[row.module for row in rows],
            parent=relink[[row.parent for row in rows]],
            twin=relink[[row.twin for row in rows]],
            repeats=relink[[row.repeats for row in rows]],
            micro_step=np.array([row.micro_step for row in rows], np.int32),
            stack=np.array([row.stack for row in rows], np.int32),
            partial=np.array([row.partial for row in rows], bool),
            artefact=np.array([row.artefact for row in rows], bool),
            communication={i: row.communication for i, row in enumerate(rows) if row.communication},
        )

    def __len__(self) -> int:
        return len(self.name)

    def ancestors(self, call: int) -> Iterator[int]:
        """The calls that hold `call`, innermost first."""
        while (call := int(self.parent[call])) != ABSENT:
            yield call
