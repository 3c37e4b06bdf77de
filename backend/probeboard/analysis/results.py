"""What an analysis answers, from the CLI and from the API alike."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from enum import Enum
from typing import Any, Literal, TypeAlias, TypedDict

from probeboard.analysis.reasons import Language, Parameter, Sentence, render, templates
from probeboard.analysis.reasons.verdicts import Headline
from probeboard.analysis.settings import Setting
from probeboard.core import messages
from probeboard.core.masking import mask_source
from probeboard.core.warnings import Warn
from probeboard.trace import CallKind, Phase, Trace
from probeboard.trace.arrays import ABSENT
from probeboard.trace.stacks import user_frame

MAX_SUSPECTS = 10
MAX_TOKENS = 64  # of one suspect
# The root, a place in a Sequential, and what wrappers call the model that they hold.
_SAYS_NOTHING = re.compile(r"|(.*\.)?(\d+|module|model|network|_orig_mod|_backbone)")

JsonNumber: TypeAlias = float | Literal["NaN", "Infinity", "-Infinity"]


def json_number(number: float) -> JsonNumber:
    """JSON has no NaN or infinity, and here they are what we look for."""
    if math.isfinite(number):
        return number
    return "NaN" if math.isnan(number) else "Infinity" if number > 0 else "-Infinity"


class _Word(str, Enum):
    def __str__(self) -> str:
        return str(self.value)


class Verdict(_Word):
    IDENTICAL = "identical"
    NOISE = "noise"
    DIVERGED = "diverged"
    CLEAN = "clean"
    OVERFLOW = "overflow"
    FAILED = "failed"
    INCONCLUSIVE = "inconclusive"


class Cause(_Word):
    INPUT = "input"
    PARAMETER = "parameter"
    ARGUMENT = "argument"
    COMPUTATION = "computation"
    STRUCTURE = "structure"
    NONFINITE = "nonfinite"
    COMMUNICATION = "communication"


class Confidence(_Word):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


@dataclass(frozen=True)
class Source:
    file: str  # the last part of `path`
    line: int
    path: str
    function: str
    code: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "code", mask_source(self.code))  # a stored result may be unmasked


class _SiteFields(TypedDict):
    step: int
    rank: int
    phase: str
    module: str | None
    call: str
    heading: str
    micro_step: int | None
    source: Source | None


@dataclass(frozen=True, kw_only=True)
class Site:
    """A call, placed in its run."""

    step: int
    rank: int
    phase: str
    module: str | None
    call: str
    heading: str = ""  # the module with its class, where its path alone says nothing
    micro_step: int | None
    source: Source | None

    @property
    def title(self) -> str:
        return self.heading or self.module or self.call

    @staticmethod
    def fields_of(trace: Trace, call: int) -> _SiteFields:
        calls, frame = trace.calls, user_frame(trace.stack_of(call))
        name = frame.file.replace("\\", "/").rpartition("/")[2] if frame else ""
        return {
            "step": trace.step,
            "rank": trace.rank,
            "phase": Phase(calls.phase[call]).name.lower(),
            "module": calls.module[call],
            "call": calls.name[call],
            "heading": _heading(trace, call),
            "micro_step": None if calls.micro_step[call] == ABSENT else int(calls.micro_step[call]),
            "source": frame and Source(name, frame.line, frame.file, frame.function, frame.code),
        }


def _heading(trace: Trace, call: int) -> str:
    calls, path = trace.calls, trace.calls.module[call]
    if path is None or not _SAYS_NOTHING.fullmatch(path):
        return ""
    modules = (at for at, other in enumerate(calls.module) if other == path)
    kinds = (calls.operator[at] for at in modules if calls.kind[at] == CallKind.MODULE)
    kind = next(kinds, "")
    return f"{path} ({kind})" if path and kind else kind


@dataclass(frozen=True)
class Statement:
    """A sentence with its parameters filled in."""

    code: str
    parameters: dict[str, Parameter]
    text: str  # in English

    @classmethod
    def of(cls, sentence: Sentence, **parameters: Parameter) -> "Statement":
        parameters = {
            name: json_number(float(value)) if isinstance(value, float) else value
            for name, value in parameters.items()
        }
        return cls(sentence.code, parameters, render(sentence.template(), parameters))

    def translated(self, language: Language) -> "Statement":
        template = templates(language).get(self.code)  # a stored result may outlive a code
        return replace(self, text=render(template, self.parameters)) if template else self


@dataclass(frozen=True)
class Token:
    """Both count from 0. Padding has no position."""

    sequence: int
    position: int


@dataclass(frozen=True, kw_only=True)
class Suspect(Site):
    kind: Cause
    reason: str  # in English: `reason_code` with `reason_parameters`, then each of the details
    reason_code: str
    reason_parameters: dict[str, Parameter]
    slot: str | None = None
    details: list[Statement] = field(default_factory=list)  # the pattern of the difference
    next_step: Statement | None = None
    confidence: Confidence | None = None
    evidence: str | None = None  # what the difference was measured from
    rule: str | None = None  # the one that set the tolerance which it exceeds
    joined_call: str | None = None  # what `call` is named in a trace joined from ranks or by token
    consequences: int = 0  # later values that differ because of it
    impact: float | None = None  # the share of the outcomes' error that goes if it is replaced
    confirmed: bool | None = None  # by replacing it. Both are None without that experiment
    tokens: list[Token] = field(default_factory=list)  # if the error is in only some; worst first

    @classmethod
    def at(
        cls,
        trace: Trace,
        call: int,
        kind: Cause,
        reason: Sentence,
        parameters: dict[str, Parameter],
        slot: int = ABSENT,
    ) -> "Suspect":
        suspect = cls.of(Site(**Site.fields_of(trace, call)), kind, reason, parameters)
        return suspect if slot == ABSENT else replace(suspect, slot=trace.slot_name(slot))

    @classmethod
    def of(
        cls,
        site: Site,
        kind: Cause,
        reason: Sentence,
        parameters: Mapping[str, Parameter],
        next_step: Sentence | None = None,
    ) -> "Suspect":
        """For a site whose trace is no longer at hand."""
        statement = Statement.of(reason, **parameters)
        return cls(
            **{part.name: getattr(site, part.name) for part in fields(Site)},
            kind=kind,
            reason=statement.text,
            reason_code=statement.code,
            reason_parameters=statement.parameters,
            next_step=None if next_step is None else Statement.of(next_step),
        )

    def restated(
        self, kind: Cause, reason: Sentence, parameters: Mapping[str, Parameter], step: Sentence
    ) -> "Suspect":
        """The same finding, with a better explanation."""
        kept = ("slot", "confidence", "evidence", "rule", "consequences")
        better = Suspect.of(self, kind, reason, parameters, step)
        return replace(better, **{name: getattr(self, name) for name in kept})

    def detailed(self, *details: Statement) -> "Suspect":
        reason = "; ".join([self.reason, *(detail.text for detail in details)])
        return replace(self, reason=reason, details=[*self.details, *details])

    def translated(self, language: Language) -> "Suspect":
        if language == "en":
            return self
        reason = Statement(self.reason_code, self.reason_parameters, self.reason.partition("; ")[0])
        details = [detail.translated(language) for detail in self.details]
        return replace(
            self,
            reason="；".join(part.text for part in (reason.translated(language), *details)),
            details=details,
            next_step=self.next_step and self.next_step.translated(language),
        )


@dataclass(frozen=True)
class Counts:
    """Of values, not calls. An unreadable or unchecked value is also a matched one."""

    matched: int = 0
    target_only: int = 0
    golden_only: int = 0
    unreadable: int = 0
    unchecked: int = 0


@dataclass(frozen=True)
class Outcome:
    """Something that the run produced, at the step and rank where it is at its worst."""

    name: str  # such as `logits`, `loss`, `gradients` or `updated weights`
    error: JsonNumber  # relative
    tolerance: JsonNumber
    step: int
    rank: int

    @property
    def excess(self) -> float:
        error, tolerance = float(self.error), float(self.tolerance)
        return error / tolerance if tolerance else math.inf if error else 0.0


@dataclass(frozen=True)
class LayerCost:
    """The error of an outcome when this layer alone is quantized."""

    module: str
    outcome: str
    error: JsonNumber


@dataclass(frozen=True)
class SequenceGaps:
    sequence: int
    positions: list[int]
    gaps: list[float]  # the target's log-probability of the token there, less the golden run's


@dataclass(frozen=True)
class LogProbGaps:
    """Of the tokens that a run chose, or if neither generated, of every next token."""

    count: int
    mean: float  # of the gaps' sizes
    maximum: float
    step: int  # these four are of the step and rank that has the maximum
    rank: int
    token: Token
    sequences: list[SequenceGaps]


@dataclass(frozen=True)
class CodedWarning:
    text: str
    subject: str | None  # the file or run that it is about
    code: str | None  # None if an earlier release wrote it
    parameters: dict[str, Any]  # one that is a clause has these four fields too


@dataclass(frozen=True, kw_only=True)
class Result:
    verdict: Verdict
    suspects: list[Suspect] = field(default_factory=list)  # the likeliest cause first
    warnings: list[str] = field(default_factory=list)
    coded_warnings: list[CodedWarning] = field(default_factory=list)  # made from `warnings`

    def __post_init__(self) -> None:
        """A stored result's warnings are plain text, and get their codes back."""
        stored = {one.text: messages.from_json(vars(one)) for one in self.coded_warnings}
        warnings = [stored.get(text, text) for text in self.warnings]
        coded = [CodedWarning(**messages.to_json(warning)) for warning in warnings]
        vars(self).update(warnings=warnings, coded_warnings=coded)

    @property
    def headline(self) -> Sentence:
        return Headline[self.verdict.name]


@dataclass(frozen=True, kw_only=True)
class ComparisonResult(Result):
    counts: Counts
    outcomes: list[Outcome] = field(default_factory=list)
    harmless: list[Suspect] = field(default_factory=list)  # they cancel, or reach no outcome
    sensitivity: float | None = None  # the size of fault in a typical layer that would have shown
    doubts: list[Statement] = field(default_factory=list)  # why finding nothing is no pass
    settings: list[Setting] = field(default_factory=list)  # in which the runs differ
    layout: list[Statement] = field(default_factory=list)  # as assumed, if the runs were joined
    isolated: bool = False  # the target went on from each module with the golden run's values
    ranking: list[LayerCost] = field(default_factory=list)  # quantized layers, the costliest first
    by_token: bool = False  # each token was compared, as well as or in place of whole tensors
    tokens: list[Statement] = field(default_factory=list)  # where they part, and what one lacks
    log_probs: LogProbGaps | None = None
    # Of monitored runs: the share of equal gradient signs, by parameter.
    agreement: dict[str, float] = field(default_factory=dict)

    @property
    def headline(self) -> Sentence:
        is_harmless = self.verdict is Verdict.NOISE and self.harmless
        return Headline.HARMLESS if is_harmless else Headline[self.verdict.name]


@dataclass(frozen=True, kw_only=True)
class Hop(Site):
    """Where the non-finite values reached a rank, or came out of a module."""

    from_rank: int | None = None
    omitted: int = 0  # later hops on this rank, for which there was no room


@dataclass(frozen=True, kw_only=True)
class OverflowResult(Result):
    spread: list[Hop] = field(default_factory=list)  # of the first suspect, in causal order
    later_spreads: list[list[Hop]] = field(default_factory=list)  # of each of the others
    harmless: list[Suspect] = field(default_factory=list)
    harmless_count: int = 0  # the list above is cut short on a large run


MAX_WARNINGS = 50


def abridge(warnings: list[str]) -> list[str]:
    distinct = list(dict.fromkeys(warnings))
    if len(distinct) <= MAX_WARNINGS:
        return distinct
    return [
        *distinct[:MAX_WARNINGS],
        Warn.MORE_WARNINGS(count=len(distinct) - MAX_WARNINGS),
    ]
