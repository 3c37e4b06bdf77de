"""The rows of an operator check's file. docs/operator-check.md describes the format."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, is_dataclass
from enum import Enum
from typing import Any

KIND = "opcheck"
VERSION = 1
CHECKS_FILE = "checks.probe"

# The methods of checking.
REFERENCE = "float64"
PERTURBATIONS = ("precision", "noise", "bit", "swap", "repeat", "cpu")

# msprobe's two tables, and the column that ours add first.
RESULT_COLUMNS = ("API name", "Forward Test Success", "Backward Test Success", "Message")
DETAILS_COLUMNS = (
    "Npu Name", "Bench Dtype", "NPU Dtype", "Shape", "error_balance", "max_abs_diff", "max_abs_idx",
    "max_rel_diff", "max_rel_idx", "eb_thd", "error_thd", "Status", "Message",
)  # fmt: skip
OUR_STATUS_COLUMN = "Probeboard Status"


class Status(str, Enum):
    FAILED = "failed"
    UNCHECKED = "unchecked"
    PASSED = "passed"


class Flaw(str, Enum):
    """How a result is wrong."""

    ELEMENTS = "elements"
    SPREAD = "spread"  # each element is within its bound, but together they are too far off
    BIAS = "bias"
    UNEQUAL = "unequal"  # integers, booleans or chosen indices
    NONFINITE = "nonfinite"
    SHAPE = "shape"
    SHARE = "share"  # of a random mask's ones
    UNREPEATABLE = "unrepeatable"
    UNSTABLE = "unstable"
    WORSE = "worse"  # than on another device
    BALANCE = "balance"  # msprobe's figure, held to its limit on both sides
    REPORTED = "reported"  # by msprobe, with no tensors to judge anew


class Excuse(str, Enum):
    """Why a call has no verdict."""

    NO_REFERENCE = "no_reference"
    REFERENCE_RAISED = "reference_raised"
    REFERENCE_NAN = "reference_nan"
    RANDOM = "random"
    UNDEFINED = "undefined"  # any of several results is right
    SAME_KERNEL = "same_kernel"
    UNREADABLE = "unreadable"
    CALIBRATING = "calibrating"
    NOT_REPLAYED = "not_replayed"
    UNPAIRED = "unpaired"
    SWAPPED = "swapped"
    NO_EVIDENCE = "no_evidence"


@dataclass(frozen=True)
class Figures:
    """msprobe's single-benchmark standard. Indices are flat."""

    passes: bool
    balance: float | None = None
    max_absolute: float | None = None
    max_absolute_index: int | None = None
    max_relative: float | None = None
    max_relative_index: int | None = None
    balance_limit: float | None = None
    error_limit: float | None = None


@dataclass(frozen=True)
class Element:
    index: int  # flat
    actual: float
    expected: float


@dataclass(frozen=True)
class Tensor:
    """A description, with the place of its bytes if they were saved."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None = None  # None if it is contiguous
    statistics: tuple[float | None, float | None, float | None, float | None] | None = None
    saved: tuple[int, int] | None = None  # its offset in the tensors file, and its CRC-32


@dataclass(frozen=True)
class Measure:
    """One result against its reference."""

    status: Status
    flaw: Flaw | None = None
    ratio: float | None = None  # of the error to its bound; above 1 fails
    error: float | None = None  # the norm of the difference over the norm of the reference
    bias: float | None = None  # the part of the error that scales the whole result
    wrong: int = 0  # elements beyond their bound
    worst: Element | None = None


@dataclass(frozen=True)
class Output:
    key: str  # its position among the results, or the name of the argument that was written
    actual: Tensor
    measure: Measure
    expected: Tensor | None = None
    figures: Figures | None = None


@dataclass(frozen=True)
class Check:
    """One call of an operator."""

    name: str  # unique within its step: `aten.mm.3`
    operator: str
    status: Status
    overload: str = "default"
    phase: str = "forward"
    module: str | None = None
    stack: int = -1
    origin: str | None = None  # the call of a dump whose replay ran this one
    device: str | None = None
    method: str = REFERENCE
    excuse: Excuse | None = None
    detail: str = ""
    fixed: bool = False  # training went on with the reference's result
    arguments: dict[str, Any] = field(default_factory=dict)  # by the schema's names
    outputs: list[Output] = field(default_factory=list)

    @property
    def passes_msprobe(self) -> bool | None:
        verdicts = [output.figures.passes for output in self.outputs if output.figures]
        return all(verdicts) if verdicts else None


def worst_status(statuses: Iterable[Status]) -> Status:
    found = set(statuses)
    return next((status for status in Status if status in found), Status.UNCHECKED)


def plain(value: Any) -> Any:
    """As strict JSON, in which a number that is not finite is text. Null fields are left out."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, (list, tuple)):
        return [plain(member) for member in value]
    if is_dataclass(value):
        return {name: plain(member) for name, member in vars(value).items() if member is not None}
    return {name: plain(member) for name, member in value.items()}
