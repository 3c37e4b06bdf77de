"""Tells in which tokens a suspect's error lies, and what those tokens have in common."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from probeboard.analysis.diagnose import Finding
from probeboard.analysis.diagnose.rows import FLOAT32_NOISE
from probeboard.analysis.measure import Measures
from probeboard.analysis.reasons import NextStep
from probeboard.analysis.reasons.tokens import TokenDetail, TokenReason, TokenStep
from probeboard.analysis.results import MAX_TOKENS, Cause, Site, Statement, Suspect, Token
from probeboard.analysis.snapshots import listed
from probeboard.analysis.tokens.losses import Losses
from probeboard.analysis.tokens.pairing import Shared, StreamPairing
from probeboard.trace import MAX, Phase, Role, Trace
from probeboard.trace.arrays import ABSENT, Array, Bools, Ints

_STANDS_OUT, _CLEARLY = 3.0, 30.0  # times the usual error
_MOSTLY = 0.6  # of the tokens that a pattern speaks of must be wrong
_SCATTERED = 0.25  # with no pattern, more wrong tokens than this share are not "some"
_LOOKED_AHEAD = 3  # values after an operator's result, for one in which its error shows
_NEXT_STEPS = {
    TokenDetail.ONLY_DECODING.code: TokenStep.CHECK_DECODING,
    TokenDetail.ONLY_BESIDE_OTHERS.code: TokenStep.CHECK_ATTENTION_MASK,
}


class _Confined(NamedTuple):
    wrong: Ints  # pairs, the worst first
    compared: Bools  # by pair

    def is_about(self, chosen: Bools) -> bool:
        """Whether the wrong tokens are among these, and are most of them."""
        count = (chosen & self.compared).sum()
        is_part = count < self.compared.sum()
        return bool(is_part and chosen[self.wrong].all() and len(self.wrong) >= _MOSTLY * count)


class TokenBlamer:
    def __init__(self, pairing: StreamPairing, measures: Measures) -> None:
        self._pairing, self._measures, self._plan = pairing, measures, pairing.plan
        alignment = self._alignment = pairing.alignment
        self._roundoff = alignment.slot_column("roundoff")
        self._is_backward = alignment.call_column("phase")[alignment.node] == Phase.BACKWARD

    def blame(self, findings: list[Finding]) -> list[Finding]:
        """A wrong loss shows twice, in its value and in its gradient. That is one finding."""
        of_loss = [one for one in findings if self._is_of_loss(one.row)]
        blamed = []
        for finding in findings:
            if finding not in of_loss:
                blamed.append(replace(finding, suspect=self._with_data(self._of_value(finding))))
            elif finding is of_loss[0]:
                blamed.append(replace(finding, suspect=self._with_data(self._of_loss(of_loss))))
        return blamed

    def _of_value(self, finding: Finding) -> Suspect:
        row, suspect = finding.row, finding.suspect
        if row == ABSENT or suspect.kind is Cause.PARAMETER or suspect.phase == "optimizer":
            return suspect
        confined = self._confined(row)
        if confined and (patterns := self._patterns(confined, row)):
            plan, wrong = self._plan, confined.wrong
            tokens = map(Token, plan.sequence[wrong].tolist(), plan.position[wrong].tolist())
            suspect = replace(
                suspect.detailed(*patterns), tokens=[*dict.fromkeys(tokens)][:MAX_TOKENS]
            )
            if suspect.kind is Cause.COMPUTATION and (step := _NEXT_STEPS.get(patterns[-1].code)):
                suspect = replace(suspect, next_step=Statement.of(step, pattern=suspect.title))
            if self._pairing.is_joined:
                batch = int(plan.target.run.batch_of_cell[plan.target_cell[wrong[0]]])
                joined = int(self._alignment.target_call[finding.node])
                suspect = self._moved(suspect, *self._pairing.streams[0].call_in(joined, batch))
        if suspect.phase != "forward":
            return suspect
        return suspect.detailed(*self._given_otherwise(confined))

    def _confined(self, row: int) -> _Confined | None:
        """None unless some tokens stand out from others that are sound."""
        rows = self._rows_with_tokens
        noise = max(float(self._roundoff[: row + 1].max()), FLOAT32_NOISE)
        for before in map(self._errors, rows[rows < row][-1:].tolist()):
            if not np.isnan(before).all():
                noise = max(noise, 2 * float(np.nanmedian(np.minimum(before, 1))))
        for error in map(self._errors, rows[rows >= row][:_LOOKED_AHEAD].tolist()):
            if (error > _STANDS_OUT * noise).any():
                halfway = np.sqrt(noise * np.nanmax(np.minimum(error, 10)))
                is_wrong = error > np.clip(halfway, _STANDS_OUT * noise, _CLEARLY * noise)
                sound, wrong = error[~np.isnan(error) & ~is_wrong], np.flatnonzero(is_wrong)
                if not len(sound) or _STANDS_OUT * np.median(sound) > np.median(error[wrong]):
                    return None
                return _Confined(wrong[np.argsort(-error[wrong], kind="stable")], ~np.isnan(error))
        return None

    @cached_property
    def _rows_with_tokens(self) -> Ints:
        streams = self._pairing.stream_of_row
        has_tokens = (streams != ABSENT) & self._pairing.streams[0].has_tokens[streams]
        return np.flatnonzero(has_tokens & (self._roundoff > 0) & ~np.isnan(self._measures.error))

    def _errors(self, row: int) -> Array:
        own, other = self._pairing.gradient_factors
        scale = float(self._measures.scale[row]) * (other / own if self._is_backward[row] else 1)
        return self._pairing.errors(int(self._pairing.stream_of_row[row]), scale)

    def _patterns(self, confined: _Confined, row: int) -> list[Statement]:
        if confined.is_about(self._plan.is_decoded):
            first = int(self._plan.position[confined.wrong].min())
            is_late = first > self._plan.position[self._plan.is_decoded].min() + 1
            late = [Statement.of(TokenDetail.ONLY_FROM_POSITION, position=first)] * bool(is_late)
            return [*late, Statement.of(TokenDetail.ONLY_DECODING)]
        sequence, found = self._plan.sequence, []
        numbers = np.unique(sequence[confined.wrong])
        within = np.isin(sequence, numbers)
        if confined.is_about(within) or (len(numbers) == 1 and not within[confined.compared].all()):
            names = listed([*map(str, numbers.tolist())])
            detail = (
                TokenDetail.ONLY_IN_SEQUENCES if len(numbers) > 1 else TokenDetail.ONLY_IN_SEQUENCE
            )
            found.append(Statement.of(detail, numbers=names))
        else:
            within = confined.compared
        # Where the wrong value is the positions themselves, the mask is not in question.
        if self._roundoff[row] and confined.is_about(within & self._shares_its_row):
            return [*found, Statement.of(TokenDetail.ONLY_BESIDE_OTHERS)]
        found += list(self._by_position(confined, within))[:1]
        count, total = len(confined.wrong), int(confined.compared.sum())
        if not found and count <= _SCATTERED * total:
            found.append(Statement.of(TokenDetail.ONLY_SOME_TOKENS, count=count, total=total))
        return found

    def _by_position(self, confined: _Confined, within: Bools) -> Iterator[Statement]:
        sequence, position = self._plan.sequence, self._plan.position
        first, last = int(position[confined.wrong].min()), np.zeros(sequence.max() + 1, np.int64)
        np.maximum.at(last, sequence, position)
        if not last.any():
            return  # each sample is one token
        if confined.is_about(within & (position == last[sequence])):
            yield Statement.of(TokenDetail.ONLY_LAST_TOKEN)
        if confined.is_about(within & (position == first)):
            yield Statement.of(TokenDetail.ONLY_AT_POSITION, position=first)
        if first and confined.is_about(within & (position >= first)):
            yield Statement.of(TokenDetail.ONLY_FROM_POSITION, position=first)

    @cached_property
    def _shares_its_row(self) -> Bools:
        """By pair: in either run, its row holds other cells beside its sequence."""
        plan = self._plan
        target, golden = (side.is_crowded[cells] for side, cells in plan.sides)
        follows: Bools = target | golden | (plan.position != plan.golden_position)
        if not plan.target.generated:  # unmasked padding at the end makes a sequence longer
            is_alone = plan.target.sequence != ABSENT
            is_alone[plan.target_cell] = False
            follows |= np.isin(plan.sequence, plan.target.sequence[is_alone])
        return follows

    def _given_otherwise(self, confined: _Confined | None) -> Iterator[Statement]:
        """How the runs were told otherwise of the wrong tokens, or of any."""
        plan = self._plan
        chosen = confined.wrong if confined else np.arange(len(plan.position))
        if len(shifted := chosen[plan.position_shift[chosen] != 0]):
            pair = int(shifted.min())
            target, golden = (
                int(side.run.column("positions")[cells[pair]]) for side, cells in plan.sides
            )
            place = {"sequence": int(plan.sequence[pair]), "position": int(plan.position[pair])}
            yield Statement.of(TokenDetail.POSITIONS_APART, target=target, golden=golden, **place)
        is_unmasked = plan.target.is_crowded[plan.target_cell] & plan.target.run.is_real.all()
        if not confined and (is_unmasked | (plan.position > plan.golden_position)).all():
            yield Statement.of(TokenDetail.MASK_IN_ONE_RUN)

    def _is_of_loss(self, row: int) -> bool:
        """The loss of a joined trace, or the gradient that it hands to the model."""
        streams = self._pairing.stream_of_row
        if not self._pairing.is_joined or row == ABSENT or not self._alignment.paired[row]:
            return False
        if streams[row] == ABSENT:
            return bool(np.isfinite(self._measures.error[row]))
        gradients = self._rows_with_tokens[self._is_backward[self._rows_with_tokens]]
        keys = {self._pairing.streams[0].key(streams[one]) for one in (row, *gradients[:1])}
        is_taken = self._alignment.slot_column("role")[row] == Role.INPUT
        return bool(row in gradients and is_taken and len(keys) == 1)

    def _of_loss(self, findings: list[Finding]) -> Suspect:
        """It is no one call's result, so the first call that computes a loss stands for it."""
        first, last = (pick(findings, key=lambda one: one.row) for pick in (min, max))
        suspect, plan = first.suspect, self._plan
        step = TokenStep.CHECK_LOSS_WEIGHTS if plan.is_complete else NextStep.CHECK_DATA
        if self._is_backward[first.row]:
            error = {"error": float(self._measures.error[first.row])}
            suspect = suspect.restated(
                Cause.COMPUTATION, TokenReason.LOSS_GRADIENT_DIFFERS, error, step
            )
        else:
            target, golden = self._alignment.slot_columns("statistics", np.nan)
            losses = {"target": target[first.row, MAX], "golden": golden[first.row, MAX]}
            suspect = suspect.restated(
                Cause.COMPUTATION, TokenReason.STEP_LOSS_DIFFERS, losses, step
            )
        shared = self._is_backward[last.row] and self._pairing.shared(
            self._pairing.stream_of_row[last.row]
        )
        if shared and plan.is_complete and _is_scaled_by_group(shared, plan.sequence):
            suspect = suspect.detailed(Statement.of(TokenDetail.WEIGHED_BY_SEQUENCE))
        if found := Losses.of(plan.target.run):
            return self._moved(suspect, found.trace, found.call)
        calls = self._alignment.target.calls
        return self._moved(suspect, self._alignment.target, int(np.argmax(calls.parent == ABSENT)))

    def _moved(self, suspect: Suspect, trace: Trace, call: int) -> Suspect:
        """To a call as it ran. Pages look for a joined call at rank 0, so others keep its name."""
        site = Site.fields_of(trace, call)
        if self._alignment.target.rank:
            site["call"] = suspect.call
        site["source"] = suspect.source if site["module"] == suspect.module else site["source"]
        return replace(
            suspect, joined_call=None if self._alignment.target.rank else suspect.call, **site
        )

    def _with_data(self, suspect: Suspect) -> Suspect:
        is_summed = suspect.phase != "forward" or suspect.reason_code in OF_THE_LOSS
        if self._plan.is_complete or not is_summed:
            return suspect
        return suspect.detailed(Statement.of(TokenDetail.ON_OTHER_SEQUENCES))


OF_THE_LOSS = TokenReason.STEP_LOSS_DIFFERS.code, TokenReason.LOSS_GRADIENT_DIFFERS.code


def _is_scaled_by_group(shared: Shared, group: Ints) -> bool:
    """Whether a factor for each group of pairs explains the error far better than one for all."""
    target, golden = shared.target[:, 1:], shared.golden[:, 1:]

    def left_over(groups: Ints) -> float:
        products, squares = (
            np.bincount(groups, (one * golden).sum(axis=1)) for one in (target, golden)
        )
        return float(
            np.linalg.norm(target - np.nan_to_num(products / squares)[groups, None] * golden)
        )

    return _STANDS_OUT * left_over(group[shared.pairs]) < left_over(np.zeros_like(shared.pairs))
