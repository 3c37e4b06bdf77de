"""Puts a row's difference into words."""

import math

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.patterns import pattern_of
from probeboard.analysis.diagnose.updates import steps_of
from probeboard.analysis.measure import Evidence
from probeboard.analysis.reasons import Detail, Parameter, Reason
from probeboard.analysis.results import Statement
from probeboard.trace import CallKind, Role, SlotForm, Trace, ValueKind
from probeboard.trace.arrays import ABSENT

_ONE_SIDED = {
    Sign.GROWTH: (Reason.TOO_SMALL, Reason.TOO_LARGE),
    Sign.SHIFT: (Reason.TOO_LOW, Reason.TOO_HIGH),
}
_OTHER_BITS = {
    Reason.PARAMETER_DIFFERS: Reason.PARAMETER_BITS_DIFFER,
    Reason.INPUT_DIFFERS: Reason.INPUT_BITS_DIFFER,
    Reason.MADE_UNSEEN: Reason.INPUT_BITS_DIFFER,
}


class Wording:
    def __init__(self, facts: Facts) -> None:
        self.facts, self.alignment = facts, facts.alignment

    def key(self, row: int) -> str:
        return self._form(row).key

    def name(self, row: int) -> str:
        """Such as `weight`, `input.0` or `output.logits`."""
        form = self._form(row)
        if self.facts.kind[row] == CallKind.SAVED:
            return self.alignment.target.slot_name(int(self.alignment.target_slot[row]))
        is_named = form.role is Role.PARAMETER or self.facts.kind[row] == CallKind.GRADIENTS
        if self.facts.kind[row] == CallKind.UPDATE:
            return form.key.removesuffix(".grad")
        return form.key if is_named else form.suffix[1:] or form.key

    def given(self, row: int) -> tuple[str, str]:
        """What each side passed here."""
        return (
            _described(self.alignment.target, int(self.alignment.target_slot[row])),
            _described(self.alignment.golden, int(self.alignment.golden_slot[row])),
        )

    def difference(self, reason: Reason, alarm: Alarm) -> tuple[Reason, dict[str, Parameter]]:
        """`reason`, unless the values differ in a way that has no size."""
        row, measures = alarm.row, self.facts.measures
        name: dict[str, Parameter] = {"name": self.name(row)}
        if measures.other_shape[row] and (
            measures.evidence[row] == Evidence.VALUE or self.facts.stands_alone[row]
        ):
            ours, theirs = self.given(row)
            return Reason.SHAPE_DIFFERS, {**name, "target": ours, "golden": theirs}
        if math.isinf(alarm.error):
            in_golden = self.alignment.golden.slots.nonfinite[self.alignment.golden_slot[row]]
            in_target = self.alignment.target.slots.nonfinite[self.alignment.target_slot[row]]
            return (
                Reason.GOLDEN_NONFINITE if in_golden > in_target else Reason.TARGET_NONFINITE,
                name,
            )
        if alarm.sign in (Sign.GROWTH, Sign.SHIFT):
            sizes = {**name, "error": abs(alarm.error), "bound": alarm.bound}
            return _ONE_SIDED[alarm.sign][alarm.error > 0], sizes
        if measures.evidence[row] == Evidence.CHECKSUM or alarm.error <= alarm.bound:
            return _OTHER_BITS.get(reason, Reason.OUTPUT_BITS_DIFFER), name
        if self.facts.is_discrete[row] and reason is not Reason.PARAMETER_DIFFERS:
            is_data = reason is Reason.INPUT_DIFFERS
            return Reason.DATA_DIFFERS if is_data else Reason.INTEGERS_DIFFER, name
        if reason is Reason.OUTPUT_DIFFERS and self.facts.is_backward[row]:
            reason = Reason.BACKWARD_DIFFERS
        return reason, {**name, "error": alarm.error, "bound": alarm.bound}

    def effect(self, alarm: Alarm) -> list[Statement]:
        """What followed from a cause that is named already."""
        row = alarm.row
        if alarm.sign is Sign.ARGUMENT:
            return [Statement.of(Detail.NO_VISIBLE_EFFECT)]
        name = self.alignment.target.slot_name(int(self.alignment.target_slot[row]))
        if math.isinf(alarm.error):
            return [Statement.of(Detail.THEN_NONFINITE, name=name)]
        if self.facts.measures.evidence[row] in (Evidence.CHECKSUM, Evidence.VALUE):
            return [Statement.of(Detail.THEN_OTHER, name=name)]
        return [
            Statement.of(Detail.THEN_DIFFERS, name=name, error=abs(alarm.error)),
            *self.pattern(alarm),
        ]

    def pattern(self, alarm: Alarm) -> list[Statement]:
        facts, row = self.facts, alarm.row
        if not (math.isfinite(alarm.error) and facts.is_tensor[row]):
            return []
        if alarm.sign is Sign.UPDATE:
            return _update_pattern(facts, row)
        is_reshaped = facts.stands_alone[row] and facts.measures.other_shape[row]
        if is_reshaped or facts.measures.evidence[row] not in (Evidence.CHECKSUM, Evidence.VALUE):
            found = pattern_of(facts, row, max(alarm.bound, 1e-6), is_reshaped)
            return [found] if found else []
        return []

    def _form(self, row: int) -> SlotForm:
        alignment = self.alignment
        if alignment.target_slot[row] == ABSENT:
            return alignment.golden.slots.form_of(int(alignment.golden_slot[row]))
        slots = self.facts.parameter_slot if self.facts.is_parameter[row] else alignment.target_slot
        return alignment.target.slots.form_of(int(slots[row]))


def _update_pattern(facts: Facts, after: int) -> list[Statement]:
    before = next(row for row in facts.rows_of(facts.node[after]) if facts.is_parameter[row])
    ours, theirs = steps_of(facts, before, after)
    if not ours.any():
        return [Statement.of(Detail.NOT_MOVED)]
    factor = float(ours @ theirs / (theirs @ theirs or math.inf))
    is_scaled = np.linalg.norm(ours - factor * theirs) < np.linalg.norm(ours - theirs) / 3
    return [Statement.of(Detail.SCALED, factor=factor)] if is_scaled else []


def _described(trace: Trace, slot: int) -> str:
    if slot == ABSENT:
        return "-"
    form = trace.slots.form_of(slot)
    return str(list(form.shape) if form.kind is ValueKind.TENSOR else trace.slots.value[slot])
