"""Adds to a diagnosis what only the tokens tell: where the runs part, and what one lacks."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probeboard.analysis.diagnose import Diagnosis, Finding
from probeboard.analysis.diagnose.rows import FLOAT32_NOISE
from probeboard.analysis.measure import Measures
from probeboard.analysis.reasons import NextStep, Parameter, Sentence
from probeboard.analysis.reasons.tokens import TokenDoubt, TokenNote, TokenReason, TokenStep
from probeboard.analysis.results import (
    Cause,
    Confidence,
    LogProbGaps,
    SequenceGaps,
    Statement,
    Suspect,
    Token,
)
from probeboard.analysis.snapshots import listed
from probeboard.analysis.tokens.blame import OF_THE_LOSS, TokenBlamer
from probeboard.analysis.tokens.choices import Choices
from probeboard.analysis.tokens.pairing import StreamPairing
from probeboard.analysis.tokens.plan import Parting, TokenPlan
from probeboard.analysis.tokens.sequences import Sequences
from probeboard.core.token_sketch import TOKEN_SKETCH_SIZE
from probeboard.trace import MAX, CallKind, Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT

_NEAR_TIE = 6.0  # times a typical logit's error
_TOLD = 8  # partings


@dataclass(frozen=True)
class TokenComparison:
    pairing: StreamPairing
    choices: Choices
    notes: list[Statement]

    @cached_property
    def log_probs(self) -> LogProbGaps | None:
        plan, gaps = self.pairing.plan, self.choices.gaps
        if not len(known := np.flatnonzero(np.isfinite(gaps))):
            return None
        known = known[np.lexsort((plan.position[known], plan.sequence[known]))]
        sizes, trace = np.abs(gaps[known]), self.pairing.alignment.target
        numbers, firsts = np.unique(plan.sequence[known], return_index=True)
        # A cell gives the log-probability of the token after it.
        sequences = [
            SequenceGaps(number, (plan.position[own] + 1).tolist(), gaps[own].round(7).tolist())
            for number, own in zip(numbers.tolist(), np.split(known, firsts[1:]), strict=True)
        ]
        worst = int(known[sizes.argmax()])
        token = Token(int(plan.sequence[worst]), int(plan.position[worst]) + 1)
        mean, most = float(sizes.mean()), float(sizes.max())
        return LogProbGaps(len(known), mean, most, trace.step, trace.rank, token, sequences)


@np.errstate(all="ignore")
def conclude_tokens(
    pairing: StreamPairing, measures: Measures, diagnosis: Diagnosis
) -> tuple[Diagnosis, TokenComparison]:
    conclusion = _Conclusion(pairing, TokenBlamer(pairing, measures).blame(diagnosis.findings))
    conclusion.judge_partings()
    conclusion.judge_coverage()
    doubts = [*conclusion.doubts, *diagnosis.doubts]
    diagnosis = replace(diagnosis, findings=conclusion.findings, doubts=doubts)
    return diagnosis, TokenComparison(pairing, conclusion.choices, conclusion.notes)


class _Conclusion:
    def __init__(self, pairing: StreamPairing, findings: list[Finding]) -> None:
        self._pairing, self._plan = pairing, pairing.plan
        self._has_fault = any(one.spreads and _is_in_the_model(one) for one in findings)
        self.findings, self.choices = findings, Choices(pairing.plan)
        self.doubts: list[Statement] = []
        self.notes: list[Statement] = []

    def judge_partings(self) -> None:
        partings = self._plan.partings[:1] if self._is_search else self._plan.partings
        notes = [note for parting in partings if (note := self._judge(parting))]
        self.notes += notes[:_TOLD]
        if len(notes) > _TOLD:
            self.notes.append(Statement.of(TokenNote.MORE_PARTINGS, count=len(notes) - _TOLD))

    def judge_coverage(self) -> None:
        plan = self._plan
        if plan.golden_only and plan.target_only:
            self._add_other_data(plan.target_only[0])
        if not self._has_fault and (padded := _after_unmasked_padding(plan)) != ABSENT:
            place, step = self._place(padded), TokenStep.CHECK_ATTENTION_MASK
            self._add(Cause.INPUT, TokenReason.PADDING_UNMASKED, place, step, Confidence.LOW)
        if plan.golden_only:
            self.doubts.append(
                Statement.of(
                    TokenDoubt.TOKENS_MISSING, places=_places(plan.golden, plan.golden_only)
                )
            )
        if plan.target_only:
            self.notes.append(
                Statement.of(
                    TokenNote.ONLY_IN_TARGET_RUN, places=_places(plan.target, plan.target_only)
                )
            )
        if plan.is_only_shifted:
            self.notes.append(Statement.of(TokenNote.POSITIONS_SHIFTED))
        size = min((line.size for line in self._pairing.lines.values()), default=TOKEN_SKETCH_SIZE)
        if size < TOKEN_SKETCH_SIZE:
            self.notes.append(Statement.of(TokenNote.SKETCHES_SHORTENED, size=size))
        if self._pairing.is_joined and self._lacks_gradients():
            self.doubts.append(Statement.of(TokenDoubt.GRADIENTS_UNSUMMED))

    @property
    def _is_search(self) -> bool:
        return self._plan.target.is_search or self._plan.golden.is_search

    def _judge(self, parting: Parting) -> Statement | None:
        """The note that explains it, unless it is a finding or a doubt."""
        plan, choices = self._plan, self.choices
        place, gap = self._place(parting.target), choices.gap_at(parting)
        both_chose = all(
            side.prefix[cell] in side.generated
            for (side, _), cell in zip(plan.sides, parting, strict=True)
        )
        if self._has_fault:
            return Statement.of(TokenNote.PARTS_AFTER_FAULT, **place)
        if self._is_search:
            return Statement.of(TokenNote.PARTS_IN_SEARCH, **place)
        if both_chose and (choices.target.samples or choices.golden.samples):
            return Statement.of(TokenNote.PARTS_BY_SAMPLING, gap=gap, **place)
        if gap <= (bound := self._near_tie(choices.deciding(parting)[0])):
            return Statement.of(TokenNote.PARTS_AT_NEAR_TIE, gap=gap, **place)
        if not both_chose:
            self._add_other_data(parting.target)
        elif math.isnan(gap + bound) or not self._is_golden_greedy(bound):
            self.doubts.append(Statement.of(TokenDoubt.CHOICE_UNJUDGED, **place))
        else:
            parameters = {"gap": gap, "bound": bound, **place}
            self._add(
                Cause.COMPUTATION,
                TokenReason.CHOICE_UNEXPLAINED,
                parameters,
                TokenStep.CHECK_SAMPLER,
            )
        return None

    def _near_tie(self, cell: int) -> float:
        """How far apart rounding can put two logits, to judge by the error of them all there."""
        pairing, alignment = self._pairing, self._pairing.alignment
        is_result = (alignment.slot_column("role") == Role.OUTPUT) & (
            alignment.parent[alignment.node] == ABSENT
        )
        results = (one for one in pairing.lines if is_result[pairing.first_row[one]])
        shared = max(
            filter(None, map(pairing.shared, results)), key=lambda one: one.width, default=None
        )
        if shared is None:
            return math.nan
        errors = np.linalg.norm(shared.target[:, 1:] - shared.golden[:, 1:], axis=1)
        here = self._plan.target_cell[shared.pairs] == cell
        roundoff = max(np.maximum(*alignment.slot_columns("roundoff", 0.0)).max(), FLOAT32_NOISE)
        error = max(
            np.median(errors),
            errors[here].max(initial=0),
            roundoff * np.median(shared.golden[:, 0]),
        )
        return _NEAR_TIE * float(error) / math.sqrt(shared.width)

    def _is_golden_greedy(self, bound: float) -> bool:
        """If it is not, penalties or rules that we cannot see decide its choices."""
        golden = self._plan.golden
        chosen = [
            (golden.parent[cell], cell) for cell in np.flatnonzero(golden.is_decoded).tolist()
        ]
        shortfalls = (
            self.choices.golden.shortfall(before, golden.ids[cell])
            for before, cell in [*chosen, *golden.successor.items()]
        )
        return not any(shortfall > bound for shortfall in shortfalls)

    def _lacks_gradients(self) -> bool:
        for trace in (self._pairing.alignment.target, self._pairing.alignment.golden):
            slots = trace.slots
            summed = (trace.calls.kind[slots.call] == CallKind.GRADIENTS) & (
                slots.kind == ValueKind.TENSOR
            )
            if summed.any() and not slots.known[summed, MAX].any():
                return True
        return False

    def _place(self, cell: int) -> dict[str, Parameter]:
        target = self._plan.target
        return {"sequence": int(target.sequence[cell]), "position": target.position[cell]}

    def _add_other_data(self, cell: int) -> None:
        self._add(Cause.INPUT, TokenReason.TOKENS_DIFFER, self._place(cell), NextStep.CHECK_DATA)

    def _add(
        self,
        cause: Cause,
        reason: Sentence,
        parameters: dict[str, Parameter],
        step: Sentence,
        confidence: Confidence = Confidence.HIGH,
    ) -> None:
        """At the model's own call, and once for each reason."""
        if any(one.suspect.reason_code == reason.code for one in self.findings):
            return
        alignment = self._pairing.alignment
        calls = alignment.target.calls
        call = int(np.argmax((calls.parent == ABSENT) & (calls.phase == Phase.FORWARD)))
        suspect = replace(
            Suspect.at(alignment.target, call, cause, reason, parameters),
            next_step=Statement.of(step, pattern=calls.operator[call]),
            confidence=confidence,
            tokens=[Token(int(parameters["sequence"]), int(parameters["position"]))],
        )
        finding = Finding(suspect, int(np.argmax(alignment.target_call == call)), ABSENT, call)
        # Other data explain a loss and gradients that differ, but no difference in a shared token.
        self.findings = [*filter(_is_in_the_model, self.findings), finding]


def _is_in_the_model(finding: Finding) -> bool:
    return finding.suspect.phase == "forward" and finding.suspect.reason_code not in OF_THE_LOSS


def _after_unmasked_padding(plan: TokenPlan) -> int:
    """The first token of a shared sequence that follows a run of lone tokens of one id."""
    target = plan.target
    lone = set(plan.target_only).intersection(target.leaves)
    for cell in plan.target_cell[plan.position == 0].tolist():
        is_padding = {cell - 2, cell - 1} <= lone and target.ids[cell - 2] == target.ids[cell - 1]
        if is_padding and target.is_crowded[cell]:
            return int(cell)
    return ABSENT


def _places(side: Sequences, cells: list[int]) -> str:
    def places() -> Iterator[str]:
        for cell in cells:
            start = f" from position {side.position[cell]}" * (side.position[cell] > 0)
            yield f"sequence {side.sequence[cell]}{start}"

    return listed(list(places()))
