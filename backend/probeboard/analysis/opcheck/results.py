"""What the analysis of an operator check answers."""

from dataclasses import dataclass, field

from probeboard.analysis.reasons import Sentence
from probeboard.analysis.reasons.opcheck import CheckHeadline
from probeboard.analysis.results import JsonNumber, Result, Site, Statement, Suspect, Verdict
from probeboard.core.messages import Coded
from probeboard.core.opcheck.records import Status


@dataclass(frozen=True, kw_only=True)
class MsprobeFigures:
    """Its single-benchmark standard, under its own names."""

    passes: bool
    error_balance: JsonNumber | None
    max_abs_diff: JsonNumber | None
    max_abs_idx: int | None
    max_rel_diff: JsonNumber | None
    max_rel_idx: int | None
    eb_thd: JsonNumber | None
    error_thd: JsonNumber | None


@dataclass(frozen=True, kw_only=True)
class CheckedOutput:
    key: str
    dtype: str
    shape: list[int]
    status: Status
    ratio: JsonNumber | None  # of the error to its bound; above 1 fails
    error: JsonNumber | None  # relative, in the norm
    saved: bool
    msprobe: MsprobeFigures | None


@dataclass(frozen=True, kw_only=True)
class CheckedCall(Site):
    status: Status
    ratio: JsonNumber | None
    reason: Statement | None
    detail: str  # such as the error that a reference raised
    origin: str | None  # the call of a dump whose replay ran this one
    inputs: list[str]
    outputs: list[CheckedOutput]


@dataclass(frozen=True, kw_only=True)
class OperatorGroup:
    operator: str
    status: Status  # its worst call's
    ratio: JsonNumber | None
    calls: int
    failed: int
    unchecked: int
    msprobe_failed: int  # the calls that msprobe's standard would fail
    worst: list[CheckedCall]  # a few


@dataclass(frozen=True, kw_only=True)
class CallCounts:
    passed: int
    failed: int
    unchecked: int
    skipped: dict[str, int]  # by cause: view, sampled or filtered


@dataclass(frozen=True, kw_only=True)
class CheckResult(Result):
    calls: CallCounts
    operators: list[OperatorGroup] = field(default_factory=list)  # the worst first

    @property
    def headline(self) -> Sentence:
        own = {Verdict.CLEAN: CheckHeadline.OP_CLEAN, Verdict.FAILED: CheckHeadline.OP_FAILED}
        return own.get(self.verdict) or super().headline


@dataclass(frozen=True, kw_only=True)
class CheckSummary:
    """Of one step and rank."""

    operators: list[OperatorGroup]
    first_failures: list[Suspect]  # one for each failing operator, in order of execution
    skipped: dict[str, int]
    warnings: list[Coded]
    complete: bool
