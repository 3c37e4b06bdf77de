"""Says which call an alarm is the fault of, and why."""

import math
from dataclasses import replace

import numpy as np

from probeboard.analysis.diagnose import places
from probeboard.analysis.diagnose.advice import advise
from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.arguments import SETTING_PREFIX, is_setting, values_of
from probeboard.analysis.diagnose.circumstances import Circumstances
from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.sites import one_sided_suspect, suspect_at
from probeboard.analysis.diagnose.wording import Wording
from probeboard.analysis.reasons import Detail, Parameter, Reason
from probeboard.analysis.results import Cause, Site, Statement, Suspect
from probeboard.core.operators import canonical_name
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools

_LISTED = 4


class Blamer:
    def __init__(self, facts: Facts, changed: Bools) -> None:
        self.facts, self.changed = facts, changed
        self.alignment = facts.alignment
        self.wording = Wording(facts)
        self.around = Circumstances(facts, changed)

    def blame(self, alarm: Alarm) -> tuple[Suspect, int]:
        """The suspect, and the node that it names."""
        facts, row = self.facts, alarm.row
        node = int(facts.node[row])
        if alarm.sign is Sign.ALONE:
            suspect = self._alone(row)
        elif alarm.sign is Sign.GRAPH:
            suspect, node = self._cut(alarm.cause)
        elif alarm.sign is Sign.SETTING:
            suspect = self._argument(node, row)
        elif not facts.node_paired[node]:
            suspect, node = self._written_otherwise(node, alarm)
        elif alarm.sign is Sign.ARGUMENT:
            suspect = self._argument(node, row).detailed(*self.wording.effect(alarm))
        elif facts.is_parameter[row]:
            suspect = self._differing(node, Cause.PARAMETER, Reason.PARAMETER_DIFFERS, alarm)
        elif (reordered := self._reordered(alarm)) != ABSENT:
            suspect, node = self._out_of_order(reordered, alarm, Detail.SUMS_REORDERED)
        elif facts.is_computed[row] or (
            facts.kind[row] == CallKind.UPDATE and facts.is_output[row]
        ):
            suspect, node = self._computed(alarm)
        else:
            suspect, node = self._arrived(alarm)
        if alarm.is_ruled:
            suspect = suspect.detailed(Statement.of(Detail.BY_RULE))
        return advise(facts, alarm, suspect), node

    def _reordered(self, alarm: Alarm) -> int:
        facts = self.facts
        if not facts.is_blind[alarm.row] or self.around.changed_in(int(facts.node[alarm.row])):
            return ABSENT
        row = places.reordered_value(facts, alarm.row)
        is_placed = row != ABSENT and (facts.is_parameter[row] or facts.is_output[row])
        return row if is_placed and not self.around.changed_in(int(facts.node[row])) else ABSENT

    def _may_be_reordering(self, alarm: Alarm) -> bool:
        """Another order neither overflows nor forms a pattern, such as a common factor."""
        is_unseen = self.facts.is_blind[alarm.row] and math.isfinite(alarm.error)
        return bool(is_unseen and not self.wording.pattern(alarm))

    def _out_of_order(self, row: int, alarm: Alarm, why: Detail) -> tuple[Suspect, int]:
        node = int(self.facts.node[row])
        cause = Cause.PARAMETER if self.facts.is_parameter[row] else Cause.COMPUTATION
        suspect = self._at(
            node, cause, Reason.IN_ANOTHER_ORDER, {"name": self.wording.name(row)}, row
        )
        return suspect.detailed(Statement.of(why), *self.wording.effect(alarm)), node

    def _computed(self, alarm: Alarm) -> tuple[Suspect, int]:
        """The call's own inputs agree."""
        facts, row = self.facts, alarm.row
        node = culprit = int(facts.node[row])
        if facts.is_blind[row] and not self.around.changed_in(node):
            hidden = places.hidden_reordering(facts, row, self.changed)
            culprit = node if hidden == ABSENT else hidden
        if not facts.node_paired[culprit]:
            return self._written_otherwise(culprit, alarm)
        if changed := self.around.changed_in(culprit):
            effect = self.wording.effect(alarm)
            return self._argument(culprit, changed[0]).detailed(*effect), culprit
        if self.around.draws_at_random(node) and math.isfinite(alarm.error):
            return self._at(
                node, Cause.INPUT, Reason.RANDOM_DRAW, {"error": alarm.error}, row
            ), node
        if self.alignment.target_call[node] in self.alignment.target.calls.communication:
            return self._differing(node, Cause.COMMUNICATION, Reason.RECEIVED_DIFFERS, alarm), node
        if self._may_be_reordering(alarm) and (fed := places.unproven_result(facts, row)) != ABSENT:
            return self._out_of_order(fed, alarm, Detail.FIRST_TO_NEED_ORDER)
        reason = Reason.UPDATE_DIFFERS if alarm.sign is Sign.UPDATE else Reason.OUTPUT_DIFFERS
        suspect = self._differing(node, Cause.COMPUTATION, reason, alarm)
        is_finite = math.isfinite(alarm.error)
        return suspect.detailed(*self.around.doubts(node) * is_finite), node

    def _arrived(self, alarm: Alarm) -> tuple[Suspect, int]:
        """No call that both sides have is seen to make this value."""
        facts, row = self.facts, alarm.row
        node = int(facts.node[row])
        if facts.kind[row] == CallKind.SAVED:
            return self._differing(node, Cause.COMPUTATION, Reason.VALUE_DIFFERS, alarm), node
        if facts.kind[row] in (CallKind.GRADIENTS, CallKind.UPDATE):
            return self._differing(node, Cause.COMPUTATION, Reason.GRADIENT_DIFFERS, alarm), node
        if (left := int(facts.gradient_taken_up[row])) != ABSENT:
            return self._before_clipping(left, alarm)
        if (stranger := places.one_sided_producer(facts, row)) != ABSENT:
            return self._written_otherwise(stranger, alarm)
        if not facts.is_output[row] and (user := places.unrecorded_consumer(facts, row)) != ABSENT:
            suspect = self._differing(user, Cause.COMPUTATION, Reason.OUTPUT_DIFFERS, alarm)
            return replace(suspect, phase=Phase.BACKWARD.name.lower()), user
        module = node if facts.is_output[row] else places.handing_module(facts, row)
        if module == ABSENT or not facts.node_paired[module]:
            return self._differing(node, Cause.INPUT, Reason.INPUT_DIFFERS, alarm), node
        if changed := self.around.changed_in(module):
            effect = self.wording.effect(alarm)
            return self._argument(module, changed[0]).detailed(*effect), module
        reason = Reason.OUTPUT_DIFFERS if facts.is_output[row] else Reason.MADE_UNSEEN
        is_own = facts.is_output[row] or module == self.alignment.parent[node]
        is_own &= facts.is_output[row] or facts.kind[row] == CallKind.OPERATOR
        named = node if is_own else module
        suspect = self._differing(named, Cause.COMPUTATION, reason, alarm)
        source = Site.fields_of(self.alignment.target, self._call_below(module, node))["source"]
        return replace(suspect, source=source or suspect.source).detailed(
            *self.around.wiring(row)
        ), named

    def _before_clipping(self, left: int, alarm: Alarm) -> tuple[Suspect, int]:
        """It is named after the weight, and not after its place in the list of all gradients."""
        node, name = int(self.facts.node[left]), self.wording.name(left)
        suspect = self._differing(node, Cause.COMPUTATION, Reason.GRADIENT_DIFFERS, alarm, name)
        later = suspect.detailed(Statement.of(Detail.CHANGED_AFTER_BACKWARD))
        return replace(later, phase=Phase.OPTIMIZER.name.lower()), node

    def _written_otherwise(self, node: int, alarm: Alarm) -> tuple[Suspect, int]:
        """A call that only one side has made the wrong value."""
        facts, alignment = self.facts, self.alignment
        effect = self.wording.effect(alarm)
        outermost = places.outermost_one_sided(facts, node)
        module = int(alignment.parent[outermost])
        if facts.node_kind[outermost] == CallKind.MODULE:
            return one_sided_suspect(alignment, outermost).detailed(*effect), outermost
        if module == ABSENT:
            return one_sided_suspect(alignment, node).detailed(*effect), node
        named = node if alignment.target_call[node] != ABSENT else module
        if changed := self.around.changed_in(module):
            return self._argument(module, changed[0]).detailed(*effect), module
        ours, theirs = (_listing(names) for names in places.one_sided_operators(facts, module))
        if ours and theirs:
            parameters: dict[str, Parameter] = {"target": ours, "golden": theirs}
            suspect = self._at(named, Cause.COMPUTATION, Reason.WRITTEN_OTHERWISE, parameters)
        else:
            reason = Reason.ONLY_IN_TARGET if ours else Reason.ONLY_IN_GOLDEN
            suspect = self._at(named, Cause.STRUCTURE, reason, {"name": ours or theirs or "a call"})
        if not math.isfinite(alarm.error):
            suspect = replace(suspect, kind=Cause.NONFINITE)
        return suspect.detailed(*effect), named

    def _cut(self, row: int) -> tuple[Suspect, int]:
        facts, alignment = self.facts, self.alignment
        node, is_tracked = int(facts.node[row]), alignment.target_slot[row] != ABSENT
        if facts.is_backward[row]:  # only the gradient of the call's input shows it
            node = int(facts.node_forward[node])
            row = facts.rows_of(node)[0]
        else:
            is_tracked = alignment.target.slots.form_of(alignment.target_slot[row]).requires_grad
            node = self._cutter(node, row)
        reason = Reason.GRADIENT_ONLY_IN_TARGET if is_tracked else Reason.GRADIENT_ONLY_IN_GOLDEN
        suspect = self._at(node, Cause.STRUCTURE, reason, {"name": self.wording.name(row)}, row)
        return replace(suspect, phase=Phase.BACKWARD.name.lower()), node

    def _cutter(self, node: int, row: int) -> int:
        """An untracked input may have been handed in by a module further out."""
        facts = self.facts
        if facts.is_output[row] or facts.is_parameter[row]:
            return node
        module = places.handing_module(facts, row)
        is_own = module == ABSENT or module == self.alignment.parent[node]
        return node if is_own or not facts.node_paired[module] else module

    def _alone(self, row: int) -> Suspect:
        alignment = self.alignment
        in_target = alignment.target_slot[row] != ABSENT
        trace = alignment.target if in_target else alignment.golden
        slot = int((alignment.target_slot if in_target else alignment.golden_slot)[row])
        if self.facts.is_checkpoint:
            reason = Reason.WEIGHT_ONLY_IN_TARGET if in_target else Reason.WEIGHT_ONLY_IN_GOLDEN
        else:
            reason = Reason.UPDATED_ONLY_IN_TARGET if in_target else Reason.UPDATED_ONLY_IN_GOLDEN
        name: dict[str, Parameter] = {"name": trace.slots.form_of(slot).key}
        return suspect_at(trace, int(trace.slots.call[slot]), Cause.STRUCTURE, reason, name, slot)

    def _argument(self, node: int, row: int) -> Suspect:
        name = self.wording.key(row).removeprefix(SETTING_PREFIX)
        ours, theirs = map(str, values_of(self.facts, row))
        reason = Reason.SETTING_CHANGED if is_setting(self.facts, row) else Reason.ARGUMENT_CHANGED
        parameters: dict[str, Parameter] = {"name": name, "target": ours, "golden": theirs}
        suspect = self._at(node, Cause.ARGUMENT, reason, parameters, row)
        return suspect.detailed(*self.around.setting_behind(node, row))

    def _call_below(self, module: int, node: int) -> int:
        """The call that `module` itself makes on the way to `node`. Its stack is in that code."""
        while node != module and self.alignment.parent[node] not in (module, ABSENT):
            node = int(self.alignment.parent[node])
        if node == module:  # its result: take the last call that it made
            held = (self.alignment.parent == module) & (self.alignment.target_call != ABSENT)
            node = int(np.flatnonzero(held)[-1]) if held.any() else node
        return int(self.alignment.target_call[node])

    def _differing(
        self, node: int, cause: Cause, reason: Reason, alarm: Alarm, name: str | None = None
    ) -> Suspect:
        reason, parameters = self.wording.difference(reason, alarm)
        parameters |= {"name": name} if name else {}
        if (
            reason in (Reason.TARGET_NONFINITE, Reason.GOLDEN_NONFINITE)
            and cause is Cause.COMPUTATION
        ):
            cause = Cause.NONFINITE
        suspect = self._at(node, cause, reason, parameters, alarm.row)
        return suspect.detailed(*self.wording.pattern(alarm))

    def _at(
        self,
        node: int,
        cause: Cause,
        reason: Reason,
        parameters: dict[str, Parameter],
        row: int = ABSENT,
    ) -> Suspect:
        slot = ABSENT if row == ABSENT else int(self.alignment.target_slot[row])
        call = int(self.alignment.target_call[node])
        return suspect_at(self.alignment.target, call, cause, reason, parameters, slot)


def _listing(operators: list[str]) -> str:
    names = list(dict.fromkeys(map(canonical_name, operators)))
    return ", ".join(names[:_LISTED] + ["..."] * (len(names) > _LISTED))
