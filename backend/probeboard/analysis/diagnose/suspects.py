"""Says which call an alarm is the fault of, and why."""

import math
from dataclasses import replace

import numpy as np

from probeboard.analysis.diagnose import origins
from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.details import Details, advised, is_clipping
from probeboard.analysis.diagnose.propagation import Propagation
from probeboard.analysis.diagnose.rows import SETTING_PREFIX, Rows, Run
from probeboard.analysis.reasons import Detail, NextStep, Parameter, Reason, Sentence
from probeboard.analysis.results import Cause, Confidence, Site, Statement, Suspect
from probeboard.core.operators import Family, canonical_name, family_of
from probeboard.core.training_stacks import CLIPPING_KEY
from probeboard.trace import CallKind, Phase
from probeboard.trace.arrays import ABSENT, Bools

_LISTED = 4


class Blamer:
    """`changed` marks changed arguments, and `inherited` the rows beyond a healthy run's bounds."""

    def __init__(self, errors: Propagation, changed: Bools, inherited: Bools) -> None:
        self.rows, self.errors = errors.rows, errors
        self.changed, self.inherited = changed, inherited
        self.details = Details(errors, changed, inherited)

    def blame(self, alarm: Alarm) -> tuple[Suspect, int]:
        """The suspect, and the node that it names."""
        suspect, node = self._placed(alarm)
        if alarm.sign in (Sign.ERROR, Sign.GROWTH, Sign.SHIFT):
            suspect = suspect.detailed(*self.details.recomputation(alarm.row))
        return advised(self.errors, alarm, suspect), node

    def _placed(self, alarm: Alarm) -> tuple[Suspect, int]:
        rows, row = self.rows, alarm.row
        node = int(rows.node[row])
        if alarm.sign is Sign.ALONE:
            return self._alone(row), node
        if alarm.sign is Sign.GRAPH:
            return self._cut(alarm.cause)
        if alarm.sign is Sign.SETTING:
            return self._argument(node, row), node
        if rows.kind[row] == CallKind.SAVED:
            return self._saved(alarm), node
        if not rows.node_paired[node]:
            return self._written_otherwise(node, alarm)
        if alarm.sign is Sign.ARGUMENT:
            return self._argument(node, row, alarm), node
        if rows.is_parameter[row]:
            return self._differing(node, Cause.PARAMETER, Reason.PARAMETER_DIFFERS, alarm), node
        if (reordered := self._reordered(alarm)) != ABSENT:
            return self._out_of_order(reordered, alarm, Detail.SUMS_REORDERED)
        if rows.is_computed[row] or (rows.kind[row] == CallKind.UPDATE and rows.is_output[row]):
            return self._computed(alarm)
        return self._arrived(alarm)

    def _saved(self, alarm: Alarm) -> Suspect:
        rows, golden = self.rows, self.rows.golden.trace
        node, call = int(rows.node[alarm.row]), golden.slots.call[rows.golden.slot[alarm.row]]
        suspect = self._differing(node, Cause.COMPUTATION, Reason.VALUE_DIFFERS, alarm)
        if golden.calls.kind[call] == CallKind.MODULE:  # the file is that module's result
            site = Site.fields_of(golden, call)
            return replace(suspect, module=site["module"], heading=site["heading"])
        is_one_of_many = (
            not any(run.trace.is_ordered for run in rows.runs) and self.inherited.sum() > 1
        )
        return suspect.detailed(*[Statement.of(Detail.NO_ORDER)] * int(is_one_of_many))

    def _reordered(self, alarm: Alarm) -> int:
        rows, changed_in = self.rows, self.details.changed_in
        if not rows.stats_only[alarm.row] or changed_in(int(rows.node[alarm.row])):
            return ABSENT
        row = origins.reordered_value(rows, alarm.row)
        is_placed = row != ABSENT and (rows.is_parameter[row] or rows.is_output[row])
        return row if is_placed and not changed_in(int(rows.node[row])) else ABSENT

    def _may_be_reordering(self, alarm: Alarm) -> bool:
        """Another order neither overflows nor forms a pattern, such as a common factor."""
        is_unseen = self.rows.stats_only[alarm.row] and math.isfinite(alarm.error)
        return bool(is_unseen and not self.details.pattern(alarm))

    def _out_of_order(self, row: int, alarm: Alarm, why: Detail) -> tuple[Suspect, int]:
        node = int(self.rows.node[row])
        cause = Cause.PARAMETER if self.rows.is_parameter[row] else Cause.COMPUTATION
        name: dict[str, Parameter] = {"name": self.details.name(row)}
        suspect = self._at(node, cause, Reason.IN_ANOTHER_ORDER, name, row)
        return suspect.detailed(Statement.of(why), *self.details.effect(alarm)), node

    def _computed(self, alarm: Alarm) -> tuple[Suspect, int]:
        """The call's own inputs do not explain it."""
        rows, details, row = self.rows, self.details, alarm.row
        node = culprit = int(rows.node[row])
        if rows.stats_only[row] and not details.changed_in(node):
            hidden = origins.hidden_reordering(rows, row, self.changed)
            culprit = node if hidden == ABSENT else hidden
        if not rows.node_paired[culprit] or self._is_paired_by_role(row):
            return self._written_otherwise(culprit, alarm)
        if changed := details.changed_in(culprit) or details.passed_by_one(culprit):
            return self._argument(culprit, changed[0], alarm), culprit
        if details.draws_at_random(node) and math.isfinite(alarm.error):
            error: dict[str, Parameter] = {"error": alarm.error}
            return self._at(node, Cause.INPUT, Reason.RANDOM_DRAW, error, row), node
        if rows.target.call[node] in rows.target.trace.calls.communication:
            return self._differing(node, Cause.COMMUNICATION, Reason.RECEIVED_DIFFERS, alarm), node
        if self._may_be_reordering(alarm) and (fed := origins.unproven_result(rows, row)) != ABSENT:
            return self._out_of_order(fed, alarm, Detail.FIRST_TO_NEED_ORDER)
        reason = Reason.UPDATE_DIFFERS if alarm.sign is Sign.UPDATE else Reason.OUTPUT_DIFFERS
        suspect = self._differing(node, Cause.COMPUTATION, reason, alarm)
        return suspect.detailed(*details.doubts(node) * math.isfinite(alarm.error)), node

    def _is_paired_by_role(self, row: int) -> bool:
        golden = self.rows.golden
        return bool(golden.trace.slots.call[golden.slot[row]] != golden.call[self.rows.node[row]])

    def _arrived(self, alarm: Alarm) -> tuple[Suspect, int]:
        """No call that both runs have is seen to make this value."""
        rows, row = self.rows, alarm.row
        node = int(rows.node[row])
        if rows.kind[row] in (CallKind.GRADIENTS, CallKind.UPDATE):
            return self._gradient(alarm), node
        if (left := int(self.errors.flow.clipped_gradient[row])) != ABSENT:
            return self._before_clipping(left, alarm)
        if (stranger := origins.one_sided_producer(rows, row)) != ABSENT:
            return self._written_otherwise(stranger, alarm)
        user = origins.unrecorded_consumer(rows, self.errors.flow, row)
        if user != ABSENT and not rows.is_output[row]:
            suspect = self._differing(user, Cause.COMPUTATION, Reason.OUTPUT_DIFFERS, alarm)
            return replace(suspect, phase=Phase.BACKWARD.name.lower()), user
        module = node if rows.is_output[row] else origins.handing_module(rows, row)
        if module != ABSENT and rows.node_paired[module]:
            return self._handed_on(module, alarm)
        suspect = self._differing(node, Cause.INPUT, Reason.INPUT_DIFFERS, alarm)
        return suspect.detailed(*self.details.known_as(row)), node

    def _handed_on(self, module: int, alarm: Alarm) -> tuple[Suspect, int]:
        """A module's own code, which was not recorded, made it."""
        rows, details, row = self.rows, self.details, alarm.row
        node = int(rows.node[row])
        if changed := details.changed_in(module):
            return self._argument(module, changed[0], alarm), module
        reason = Reason.OUTPUT_DIFFERS if rows.is_output[row] else Reason.MADE_UNSEEN
        is_operand = module == rows.node_parent[node] and rows.kind[row] == CallKind.OPERATOR
        named = node if rows.is_output[row] or is_operand else module
        suspect = self._differing(named, Cause.COMPUTATION, reason, alarm)
        suspect = suspect.detailed(*details.known_as(row))
        source = Site.fields_of(rows.target.trace, self._call_below(module, node))["source"]
        suspect = replace(suspect, source=source or suspect.source)
        return suspect.detailed(*details.wiring(row), *details.passed_further_out(module)), named

    def _gradient(self, alarm: Alarm) -> Suspect:
        rows, node = self.rows, int(self.rows.node[alarm.row])
        suspect = self._differing(node, Cause.COMPUTATION, Reason.GRADIENT_DIFFERS, alarm)
        left = self.errors.flow.origin[alarm.row]
        if rows.kind[alarm.row] != CallKind.UPDATE or left == ABSENT or self.inherited[left]:
            return suspect
        steps = np.flatnonzero((rows.node_phase == Phase.OPTIMIZER) & ~rows.node_paired).tolist()
        limits = [row for row in rows.of_node(node) if rows.key(row) == CLIPPING_KEY]
        clips = [
            any(is_clipping(run, one) for one in steps)
            or any(run.slot[row] != ABSENT and run.value(row) for row in limits)
            for run in rows.runs
        ]
        if clips[0] == clips[1]:
            return suspect.detailed(Statement.of(Detail.CHANGED_BEFORE_UPDATE))
        reason = Reason.CLIPPED_ONLY_IN_TARGET if clips[0] else Reason.CLIPPED_ONLY_IN_GOLDEN
        clipped = self._at(node, Cause.STRUCTURE, reason, {}, alarm.row)
        return clipped.detailed(*self.details.effect(alarm))

    def _before_clipping(self, left: int, alarm: Alarm) -> tuple[Suspect, int]:
        """It is named after the weight, and not after its place in the list of all gradients."""
        node, name = int(self.rows.node[left]), self.details.name(left)
        suspect = self._differing(node, Cause.COMPUTATION, Reason.GRADIENT_DIFFERS, alarm, name)
        later = suspect.detailed(Statement.of(Detail.CHANGED_AFTER_BACKWARD))
        return replace(later, phase=Phase.OPTIMIZER.name.lower()), node

    def _written_otherwise(self, node: int, alarm: Alarm) -> tuple[Suspect, int]:
        """A call that only one run has made the wrong value."""
        rows, details = self.rows, self.details
        effect = details.effect(alarm)
        outermost = origins.outermost_one_sided(rows, node)
        module = int(rows.node_parent[outermost])
        if rows.node_kind[outermost] == CallKind.MODULE and not rows.node_paired[outermost]:
            return one_sided_suspect(rows, outermost).detailed(*effect), outermost
        if module != ABSENT and (changed := details.changed_in(module)):
            return self._argument(module, changed[0], alarm), module
        makers = origins.one_sided_makers(rows, alarm.row)
        if module != ABSENT and (alarm.sign is Sign.ARGUMENT or not all(makers)):
            makers = origins.one_sided_operators(rows, module)
        named = node if rows.target.call[node] != ABSENT else module
        if named == ABSENT:
            return one_sided_suspect(rows, node).detailed(*effect), node
        suspect = self._other_code(named, alarm, makers)
        if not math.isfinite(alarm.error):
            suspect = replace(suspect, kind=Cause.NONFINITE)
        return suspect.detailed(*effect, *details.passed_further_out(module)), named

    def _other_code(self, node: int, alarm: Alarm, makers: tuple[list[int], list[int]]) -> Suspect:
        """What the code does otherwise. Its operators are listed last, as they say the least."""
        rows, details = self.rows, self.details
        target, golden = map(_listing, rows.runs, makers)
        cause, reason = Cause.COMPUTATION, Reason.WRITTEN_OTHERWISE
        parameters: dict[str, Parameter] = {"target": target, "golden": golden}
        if not (target and golden):
            cause, parameters = Cause.STRUCTURE, {"name": target or golden or "a call"}
            reason = Reason.ONLY_IN_TARGET if target else Reason.ONLY_IN_GOLDEN
        attention = details.attention_given([*makers[0], *makers[1]])
        meaning = rows.paired[alarm.row] and details.meaning(alarm.row)
        if meaning or attention:
            suspect = self._at(node, cause, meaning or Reason.ATTENTION_DIFFERS, {})
            listed = [] if attention else [Statement.of(reason, **parameters)]
            return suspect.detailed(*attention, *listed)
        suspect = self._at(node, cause, reason, parameters)
        module = node if rows.node_kind[node] == CallKind.MODULE else int(rows.node_parent[node])
        if module == ABSENT or not rows.node_paired[module]:
            return suspect
        target, golden = (run.operator(module) for run in rows.runs)
        classes = [Statement.of(Detail.OTHER_CALL, target=target, golden=golden)]
        return suspect.detailed(*classes * (target != golden))

    def _cut(self, row: int) -> tuple[Suspect, int]:
        rows = self.rows
        node, is_tracked = int(rows.node[row]), rows.target.slot[row] != ABSENT
        if rows.is_backward[row]:  # only the gradient of the call's input shows it
            node = int(rows.node_forward[node])
            row = rows.of_node(node)[0]
        else:
            is_tracked, node = rows.target.form(row).requires_grad, self._cutter(node, row)
        reason = Reason.GRADIENT_ONLY_IN_TARGET if is_tracked else Reason.GRADIENT_ONLY_IN_GOLDEN
        suspect = self._at(node, Cause.STRUCTURE, reason, {"name": self.details.name(row)}, row)
        return replace(suspect, phase=Phase.BACKWARD.name.lower()), node

    def _cutter(self, node: int, row: int) -> int:
        """An untracked input may have been handed in by a module further out."""
        rows = self.rows
        if rows.is_output[row] or rows.is_parameter[row]:
            return node
        module = origins.handing_module(rows, row)
        is_own = module in (ABSENT, rows.node_parent[node])
        return node if is_own or not rows.node_paired[module] else module

    def _alone(self, row: int) -> Suspect:
        run = self.rows.run_with(row)
        in_target, slot = run is self.rows.target, int(run.slot[row])
        if self.rows.is_checkpoint:
            reason = Reason.WEIGHT_ONLY_IN_TARGET if in_target else Reason.WEIGHT_ONLY_IN_GOLDEN
        else:
            reason = Reason.UPDATED_ONLY_IN_TARGET if in_target else Reason.UPDATED_ONLY_IN_GOLDEN
        name: dict[str, Parameter] = {"name": run.form(row).key}
        return _suspect(run, int(run.trace.slots.call[slot]), Cause.STRUCTURE, reason, name, slot)

    def _argument(self, node: int, row: int, alarm: Alarm | None = None) -> Suspect:
        """`alarm` is what followed from it."""
        rows, details = self.rows, self.details
        is_setting = rows.key(row).startswith(SETTING_PREFIX)
        reason = Reason.SETTING_CHANGED if is_setting else Reason.ARGUMENT_CHANGED
        reason = Reason.STATE_CHANGED if rows.is_optimizer_state[row] else reason
        suspect = self._at(node, Cause.ARGUMENT, reason, details.given(row), row)
        suspect = suspect.detailed(*details.setting_behind(node, row))
        if not rows.paired[row] or rows.is_tensor[row]:
            others = [one for one in details.passed_by_one(node) if one != row][:1]
            given = (Statement.of(Detail.GIVEN_OTHERWISE, **details.given(one)) for one in others)
            suspect = suspect.detailed(*given, *details.passed_further_out(node))
        if alarm is None:
            return suspect
        is_index = rows.is_discrete[alarm.row] and rows.paired[alarm.row]
        return suspect.detailed(
            *details.effect(alarm), *details.known_as(alarm.row) * int(is_index)
        )

    def _call_below(self, module: int, node: int) -> int:
        """The call that `module` itself makes on the way to `node`. Its stack is in that code."""
        parent, call = self.rows.node_parent, self.rows.target.call
        while node != module and parent[node] not in (module, ABSENT):
            node = int(parent[node])
        if node == module:  # its result: take the last call that it made
            held = (parent == module) & (call != ABSENT)
            node = int(np.flatnonzero(held)[-1]) if held.any() else node
        return int(call[node])

    def _differing(
        self, node: int, cause: Cause, reason: Reason, alarm: Alarm, name: str | None = None
    ) -> Suspect:
        said, parameters = self.details.difference(reason, alarm)
        parameters |= {"name": name} if name else {}
        is_nonfinite = said in (Reason.TARGET_NONFINITE, Reason.GOLDEN_NONFINITE)
        cause = Cause.NONFINITE if is_nonfinite and cause is Cause.COMPUTATION else cause
        suspect = self._at(node, cause, said, parameters, alarm.row)
        if "bound" in parameters and alarm.rule:
            suspect = suspect.detailed(
                Statement.of(Detail.TOLERANCE, bound=alarm.bound, rule=alarm.rule)
            )
        return suspect.detailed(*self.details.pattern(alarm))

    def _at(
        self,
        node: int,
        cause: Cause,
        reason: Sentence,
        parameters: dict[str, Parameter],
        row: int = ABSENT,
    ) -> Suspect:
        target = self.rows.target
        slot = ABSENT if row == ABSENT else int(target.slot[row])
        return _suspect(target, int(target.call[node]), cause, reason, parameters, slot)


def one_sided_suspect(rows: Rows, node: int) -> Suspect:
    in_target = rows.target.call[node] != ABSENT
    run = rows.target if in_target else rows.golden
    calls, call = run.trace.calls, int(run.call[node])
    name = (calls.kind[call] == CallKind.MODULE and calls.module[call]) or calls.operator[call]
    reason = Reason.ONLY_IN_TARGET if in_target else Reason.ONLY_IN_GOLDEN
    suspect = Suspect.at(run.trace, call, Cause.STRUCTURE, reason, {"name": name})
    parent = int(rows.node_parent[node])
    if in_target or parent == ABSENT or rows.target.call[parent] == ABSENT:
        return suspect
    # The target may wrap or rename the module around it.
    target, golden = (run.trace.calls.module[run.call[parent]] or "" for run in rows.runs)
    inner = (suspect.module or "").removeprefix(golden).strip(".")
    path = f"{target}.{inner}".strip(".")
    heading = suspect.heading and suspect.heading.replace(suspect.module or "", path, 1)
    return replace(suspect, module=path, heading=heading)


def skipped_phase_suspect(rows: Rows, phase: Phase) -> tuple[Suspect, int]:
    """For a backward pass or an optimizer's step that only the golden run takes."""
    is_step = (rows.node_phase == phase) & (rows.target.call == ABSENT)
    updates = is_step & (rows.node_kind == CallKind.UPDATE)
    node = int(np.argmax(updates if updates.any() else is_step))
    reason = Reason.NO_BACKWARD if phase is Phase.BACKWARD else Reason.NO_OPTIMIZER_STEP
    suspect = _suspect(
        rows.golden, int(rows.golden.call[node]), Cause.STRUCTURE, reason, {}, ABSENT
    )
    step = Statement.of(NextStep.CHECK_LOOP)
    suspect = replace(suspect, step=rows.target.trace.step, rank=rows.target.trace.rank)
    return replace(suspect, confidence=Confidence.HIGH, next_step=step), node


def _suspect(
    run: Run, call: int, cause: Cause, reason: Sentence, parameters: dict[str, Parameter], slot: int
) -> Suspect:
    """A call with no stack of its own, such as an update, takes that of its module."""
    suspect = Suspect.at(run.trace, call, cause, reason, parameters, slot)
    if suspect.source or suspect.module is None:
        return suspect
    first = run.trace.calls.module.index(suspect.module)
    return replace(suspect, source=Site.fields_of(run.trace, first)["source"])


def _listing(run: Run, nodes: list[int]) -> str:
    """Those that only convert or reshape are left out, unless that is all."""
    names = list(dict.fromkeys(canonical_name(run.operator(node)) for node in nodes))
    names = [name for name in names if family_of(name) is not Family.COPY] or names
    return ", ".join(names[:_LISTED] + ["..."] * (len(names) > _LISTED))
