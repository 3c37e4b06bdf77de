"""Puts a difference into the user's own terms, with what else bears on it and what to do next."""

import math
import re
from dataclasses import replace

import numpy as np

from probeboard.analysis.diagnose.alarms import Alarm, Sign
from probeboard.analysis.diagnose.origins import is_recomputed
from probeboard.analysis.diagnose.patterns import is_mask, pattern_of
from probeboard.analysis.diagnose.propagation import Propagation
from probeboard.analysis.diagnose.rows import SETTING_PREFIX, Rows, Run
from probeboard.analysis.diagnose.updates import steps_of
from probeboard.analysis.measure import Evidence
from probeboard.analysis.reasons import Detail, NextStep, Parameter, Reason, Sentence
from probeboard.analysis.reasons.tokens import TokenReason
from probeboard.analysis.results import Cause, Confidence, Statement, Suspect
from probeboard.core.operators import Family, argument_name, canonical_name, family_of, is_loss
from probeboard.trace import MAX, CallKind, Phase, Role, ValueKind
from probeboard.trace.arrays import ABSENT, Bools

_FOLLOWED = 12  # rows, from wrong integers to where they are used

_ONE_SIDED = {
    Sign.GROWTH: (Reason.TOO_SMALL, Reason.TOO_LARGE),
    Sign.SHIFT: (Reason.TOO_LOW, Reason.TOO_HIGH),
}
_WORST = {"row": Reason.WORST_ROW, "column": Reason.WORST_COLUMN, "element": Reason.WORST_ELEMENT}
_OTHER_BITS = {
    Reason.PARAMETER_DIFFERS: Reason.PARAMETER_BITS_DIFFER,
    Reason.INPUT_DIFFERS: Reason.INPUT_BITS_DIFFER,
    Reason.MADE_UNSEEN: Reason.INPUT_BITS_DIFFER,
}
_POSITIONS = re.compile(r"(?i)position|(\b|_)(pos|wpe)(\b|_)")
_MASKING = re.compile("mask|causal|window|scale|tokens|sparse_mode")  # what attention is steered by


class Details:
    """`changed` marks changed arguments, and `inherited` the rows beyond a healthy run's bounds."""

    def __init__(self, errors: Propagation, changed: Bools, inherited: Bools) -> None:
        self.rows, self.errors = errors.rows, errors
        self._changed, self._inherited = changed, inherited

    def name(self, row: int) -> str:
        """Such as `weight`, `input.0`, `input.attn_mask` or `output.logits`."""
        rows, run = self.rows, self.rows.run_with(row)
        if rows.kind[row] == CallKind.SAVED:
            return run.trace.slot_name(int(run.slot[row]))
        form = run.form(row)
        if rows.is_parameter[row]:
            form = run.trace.slots.form_of(int(rows.parameter_slot[row]))
        if rows.kind[row] == CallKind.UPDATE:
            return form.key.removesuffix(".grad")
        is_named = form.role is Role.PARAMETER or rows.kind[row] == CallKind.GRADIENTS
        return form.key if is_named else form.suffix[1:] or form.key

    def argument(self, row: int) -> str:
        """By its name, even if it was passed by position."""
        run, key = self.rows.run_with(row), self.rows.key(row)
        is_positional = key[:1].isdigit() and self.rows.phase[row] != Phase.BACKWARD
        name = argument_name(run.operator(self.rows.node[row]), key) if is_positional else key
        return name.removeprefix(SETTING_PREFIX)

    def given(self, row: int) -> dict[str, Parameter]:
        """What each run passed here."""
        target, golden = (_described(run, row) for run in self.rows.runs)
        return {"name": self.argument(row), "target": target, "golden": golden}

    def difference(self, reason: Reason, alarm: Alarm) -> tuple[Sentence, dict[str, Parameter]]:
        """`reason`, unless the values differ in a way that has words of its own."""
        rows, row, measures = self.rows, alarm.row, self.rows.measures
        name: dict[str, Parameter] = {"name": self.name(row)}
        sizes = {**name, "error": abs(alarm.error), "bound": alarm.bound}
        if measures.other_shape[row] and (
            measures.evidence[row] == Evidence.VALUE or rows.stands_alone[row]
        ):
            return Reason.SHAPE_DIFFERS, self.given(row) | name
        if math.isinf(alarm.error):
            in_target, in_golden = (run.trace.slots.nonfinite[run.slot[row]] for run in rows.runs)
            is_golden = in_golden > in_target
            return Reason.GOLDEN_NONFINITE if is_golden else Reason.TARGET_NONFINITE, name
        if alarm.sign in _ONE_SIDED:
            return _ONE_SIDED[alarm.sign][alarm.error > 0], sizes
        if alarm.sign is Sign.TOKENS:
            return TokenReason.TOKENS_WRONG, sizes
        if alarm.part:
            return _WORST[alarm.part[0]], sizes | {"index": str(list(alarm.part[1]))}
        if measures.evidence[row] == Evidence.CHECKSUM or alarm.error <= alarm.bound:
            return _OTHER_BITS.get(reason, Reason.OUTPUT_BITS_DIFFER), name
        if rows.is_discrete[row] and reason is not Reason.PARAMETER_DIFFERS:
            is_data = reason is Reason.INPUT_DIFFERS
            return Reason.DATA_DIFFERS if is_data else Reason.INTEGERS_DIFFER, name
        if reason in (Reason.OUTPUT_DIFFERS, Reason.UPDATE_DIFFERS):
            if not self._inputs_agree(int(rows.node[row])):
                reason = Reason.OUTPUT_EXCEEDS
            elif rows.is_backward[row]:
                reason = Reason.BACKWARD_DIFFERS
        return reason, sizes

    def _inputs_agree(self, node: int) -> bool:
        rows, forward = self.rows, self.rows.node_forward[node]
        taken = [*rows.inputs_of(node), *(rows.of_node(forward) if forward != ABSENT else ())]
        tensors = [row for row in taken if rows.is_tensor[row] and not rows.is_optimizer_state[row]]
        differ = self._inherited[tensors] | rows.is_discrete[tensors] & (rows.error[tensors] > 0)
        return bool(rows.paired[tensors].all() and not differ.any())

    def effect(self, alarm: Alarm) -> list[Statement]:
        """What followed from a cause that is named already."""
        rows, row = self.rows, alarm.row
        if alarm.sign is Sign.ARGUMENT:
            node = int(rows.node[row] if rows.paired[row] else rows.node_parent[rows.node[row]])
            results = [one for one in rows.of_node(node) if rows.is_output[one]]
            results = [one for one in results if self.errors.judged[one] and rows.is_tensor[one]]
            is_hidden = results and not self._inherited[results].any()
            is_hidden = is_hidden and rows.error[results].max() < 0.1
            return [Statement.of(Detail.NO_VISIBLE_EFFECT if is_hidden else Detail.EFFECT_UNKNOWN)]
        name = rows.target.trace.slot_name(int(rows.target.slot[row]))
        if math.isinf(alarm.error):
            return [Statement.of(Detail.THEN_NONFINITE, name=name)]
        is_sized = rows.measures.evidence[row] not in (Evidence.CHECKSUM, Evidence.VALUE)
        if not is_sized or rows.is_discrete[row] or alarm.part:
            return [Statement.of(Detail.THEN_OTHER, name=name), *self.pattern(alarm)]
        then = Statement.of(Detail.THEN_DIFFERS, name=name, error=abs(alarm.error))
        return [then, *self.pattern(alarm)]

    def pattern(self, alarm: Alarm) -> list[Statement]:
        rows, row = self.rows, alarm.row
        if not (math.isfinite(alarm.error) and rows.is_tensor[row]) or alarm.part:
            return []
        if alarm.sign is Sign.TOKENS:
            return []
        if alarm.sign is Sign.UPDATE:
            return self._state(int(rows.node[row]), alarm) + _update_pattern(rows, row)
        is_reshaped = bool(rows.stands_alone[row] and rows.measures.other_shape[row])
        if is_reshaped or rows.measures.evidence[row] not in (Evidence.CHECKSUM, Evidence.VALUE):
            found = pattern_of(rows, row, max(alarm.bound, 1e-6), is_reshaped)
            return [found] if found else []
        return []

    def _state(self, update: int, alarm: Alarm) -> list[Statement]:
        rows = self.rows
        state = [one for one in rows.of_node(update) if rows.is_optimizer_state[one]]
        worst = max(state, key=rows.error.__getitem__, default=ABSENT)
        if worst == ABSENT or rows.error[worst] < alarm.error / 4:
            return []
        name = rows.key(worst).removeprefix("state.")
        return [Statement.of(Detail.STATE_DIFFERS, name=name, error=float(rows.error[worst]))]

    def meaning(self, row: int) -> Reason | None:
        """Whether a wrong value is, or goes on to be, the mask, the labels or the positions."""
        rows, waiting = self.rows, [row]
        for _ in range(_FOLLOWED):
            if not waiting:
                break
            if meaning := self._own_meaning(row := waiting.pop(0)):
                return meaning
            if rows.is_output[row]:
                later = np.flatnonzero(rows.target.producer == row).tolist()
            else:
                later = [one for one in rows.of_node(rows.node[row]) if rows.is_computed[one]]
            waiting += [one for one in later if rows.is_discrete[one] and rows.paired[one]]
        return None

    def _own_meaning(self, row: int) -> Reason | None:
        rows, node = self.rows, int(self.rows.node[row])
        if not rows.is_tensor[row] or rows.is_parameter[row] or rows.is_backward[row]:
            return None
        names = " ".join([self.argument(row), *self._keywords(row)])
        is_integer, is_input = bool(rows.is_discrete[row]), not rows.is_output[row]
        if is_integer and ("label" in names or (is_input and is_loss(rows.target.operator(node)))):
            return Reason.LABELS_DIFFER
        if is_mask(rows, row) and (rows.is_float[row] or is_input or "mask" in names):
            return Reason.MASK_DIFFERS
        if is_integer and "mask" in names:
            return Reason.MASK_DIFFERS
        module = rows.target.trace.calls.module[rows.target.call[node]] or ""
        is_position = is_integer and _POSITIONS.search(f"{names} {module}")
        return Reason.POSITIONS_DIFFER if is_position else None

    def known_as(self, row: int) -> list[Statement]:
        """What the user would call a wrong value."""
        names = [name for name in self._keywords(row) if name != self.rows.key(row)]
        said = [Statement.of(meaning)] if (meaning := self.meaning(row)) else []
        return said + [Statement.of(Detail.KNOWN_AS, name=name) for name in names[-1:]]

    def _keywords(self, row: int) -> list[str]:
        """The names under which modules are handed this value, the outermost last."""
        for run in self.rows.runs:
            slots, fingerprint = run.trace.slots, run.flow.fingerprint
            if run.slot[row] == ABSENT or fingerprint[run.slot[row]] == ABSENT:
                continue
            same = (fingerprint == fingerprint[run.slot[row]]) & (slots.role == Role.INPUT)
            same &= (slots.statistics == slots.statistics[run.slot[row]]).all(axis=1)
            same &= run.trace.calls.kind[slots.call] == CallKind.MODULE
            keys = (slots.form_of(slot).key for slot in np.flatnonzero(same).tolist())
            if names := [key for key in keys if key[:1].isalpha()]:
                return names
        return []

    def changed_in(self, node: int) -> list[int]:
        """The changed arguments of a call, or of the forward call behind it."""
        rows = self.rows
        own = (rows.of_node(one) for one in (node, rows.node_forward[node]) if one != ABSENT)
        # A private setting, such as which attention to use, says how and not what.
        found = [row for span in own for row in span if self._changed[row]]
        found = [row for row in found if "._" not in rows.key(row)]
        return sorted(found, key=lambda row: rows.key(row).endswith("training"))

    def passed_by_one(self, node: int) -> list[int]:
        """The arguments that only one run passes to a call of the same operator or class."""
        rows = self.rows
        if len({canonical_name(run.operator(node)) for run in rows.runs}) > 1:
            return []
        if rows.node_kind[node] == CallKind.UPDATE:  # those are a scheduler's or a stack's notes
            return []
        return [
            row
            for row in rows.inputs_of(node)
            if _is_passed(rows.target, row) != _is_passed(rows.golden, row)
            and not rows.is_incidental[row]
            and not self.argument(row)[:1].isdigit()
            and not rows.key(row).startswith(SETTING_PREFIX)
        ]

    def passed_further_out(self, node: int) -> list[Statement]:
        """A tensor, such as a mask, that only one run hands to a module around the call."""
        rows = self.rows
        found: list[tuple[int, int]] = []
        while node != ABSENT:
            if rows.node_paired[node] and rows.node_kind[node] == CallKind.MODULE:
                lone = [row for row in self.passed_by_one(node) if _is_tensor_in_one(rows, row)]
                found = [(node, row) for row in lone[:1]] or found
            node = int(rows.node_parent[node])
        return [
            Statement.of(Detail.GIVEN_TO_MODULE, module=rows.target.operator(at), **self.given(row))
            for at, row in found
        ]

    def attention_given(self, nodes: list[int]) -> list[Statement]:
        """How each run steers its fused attention, where the other does not run the same."""
        found = []
        for run, detail in zip(self.rows.runs, _ATTENTION_GIVEN, strict=True):
            for node in nodes:
                operator = "" if run.call[node] == ABSENT else run.operator(node)
                if family_of(operator) is not Family.ATTENTION:
                    continue
                slots = run.trace.slots
                named = (
                    (argument_name(operator, slots.form_of(slot).key), int(run.row_of_slot[slot]))
                    for slot in run.trace.slots_of(run.call[node])
                    if slots.role[slot] == Role.INPUT
                )
                given = {name: _described(run, row) for name, row in named if _MASKING.search(name)}
                if given:
                    listed = ", ".join(f"{name}={value}" for name, value in given.items())
                    name = canonical_name(operator)
                    found.append(Statement.of(detail, operator=name, arguments=listed))
        return found[:2]

    def setting_behind(self, node: int, argument: int) -> list[Statement]:
        """An operator's argument is often a setting of its module, which has a better name."""
        rows, module = self.rows, int(self.rows.node_parent[node])
        if rows.phase[argument] == Phase.OPTIMIZER and is_clipping(rows.target, node):
            return [Statement.of(Detail.IN_CLIPPING)]
        if module == ABSENT or not rows.paired[argument]:
            return []
        return [
            Statement.of(Detail.FROM_SETTING, name=self.argument(row))
            for row in self.changed_in(module)
            if rows.key(row).startswith(SETTING_PREFIX)
            and all(run.value(row) == run.value(argument) for run in rows.runs)
        ][:1]

    def draws_at_random(self, node: int) -> bool:
        rows = self.rows
        if rows.node_phase[node] != Phase.FORWARD:
            return False
        given = [row for row in rows.inputs_of(node) if rows.target.slot[row] != ABSENT]
        values = [(rows.key(row), rows.target.value(row)) for row in given]
        drops = any("dropout" in key and isinstance(p, float) and p > 0 for key, p in values)
        is_off = any(key.endswith(("train", "training")) and on is False for key, on in values)
        return bool(rows.node_family[node] == Family.RANDOM or drops) and not is_off

    def doubts(self, node: int) -> list[Statement]:
        """What is not known to agree, among the things that a call was given."""
        rows, inputs = self.rows, self.rows.inputs_of(node)
        if len({canonical_name(run.operator(node)) for run in rows.runs}) > 1:
            if given := self.attention_given([node]):
                return given
            target, golden = (run.operator(node) for run in rows.runs)
            return [Statement.of(Detail.OTHER_CALL, target=target, golden=golden)]
        if rows.node_family[node] == Family.PERIODIC and rows.error[inputs].any():
            return [Statement.of(Detail.ANGLE_ROUNDED, size=float(np.nanmax(rows.peak[inputs])))]
        if any(rows.stats_only[row] and rows.size[row] > 1 for row in inputs):
            return [Statement.of(Detail.ORDER_UNSEEN)]
        return []

    def recomputation(self, row: int) -> list[Statement]:
        """Recomputing a module updates its buffers again, and draws its random numbers again."""
        rows, node = self.rows, int(self.rows.node[row])
        is_buffer = rows.is_parameter[row] and not rows.learns[row]
        forward = node if is_buffer else int(rows.node_forward[node])
        if forward == ABSENT:
            return []
        in_target, in_golden = (is_recomputed(run)[forward] for run in rows.runs)
        if in_target == in_golden:
            return []
        detail = Detail.RECOMPUTED_IN_TARGET if in_target else Detail.RECOMPUTED_IN_GOLDEN
        return [Statement.of(detail), *[Statement.of(Detail.WRITTEN_TWICE)] * bool(is_buffer)]

    def wiring(self, row: int) -> list[Statement]:
        rows = self.rows
        made = [int(run.producer[row]) for run in rows.runs]
        if ABSENT in made or made[0] == made[1]:
            return []
        names = rows.alignment.call_column("name")[rows.node[made]]
        if names[0] == names[1]:  # two results of one call
            names = names + [f".{self.name(one)}" for one in made]
        return [Statement.of(Detail.REWIRED, target=names[0], golden=names[1])]


_ATTENTION_GIVEN = Detail.TARGET_ATTENTION, Detail.GOLDEN_ATTENTION


def is_clipping(run: Run, node: int) -> bool:
    call = int(run.call[node])
    return call != ABSENT and any("clip" in frame.function for frame in run.trace.stack_of(call))


def _is_passed(run: Run, row: int) -> bool:
    if run.slot[row] == ABSENT or (kind := run.form(row).kind) is ValueKind.NONE:
        return False
    is_default = not run.value(row) and kind is not ValueKind.TENSOR  # such as False or 0.0
    return kind is not ValueKind.CONTEXT and not is_default


def _is_tensor_in_one(rows: Rows, row: int) -> bool:
    return any(r.slot[row] != ABSENT and r.form(row).kind is ValueKind.TENSOR for r in rows.runs)


def _described(run: Run, row: int) -> str:
    if run.slot[row] == ABSENT:
        return "not passed"
    form = run.form(row)
    if form.kind is not ValueKind.TENSOR:
        return str(run.value(row))
    is_count = not form.shape and form.key.startswith("state.")
    return f"{run.trace.slots.statistics[run.slot[row], MAX]:g}" if is_count else str([*form.shape])


def _update_pattern(rows: Rows, after: int) -> list[Statement]:
    before = next(row for row in rows.of_node(rows.node[after]) if rows.is_parameter[row])
    target, golden = steps_of(rows, before, after)
    if not target.any():
        return [Statement.of(Detail.NOT_MOVED)]
    factor = float(target @ golden / (golden @ golden or math.inf))
    is_scaled = np.linalg.norm(target - factor * golden) < np.linalg.norm(target - golden) / 3
    return [Statement.of(Detail.SCALED, factor=factor)] if is_scaled else []


_CLEARLY = 2.0  # times its bound
_BY_SENTENCE = {
    Reason.RANDOM_DRAW.code: NextStep.FIX_RANDOMNESS,
    Reason.GRADIENT_ONLY_IN_GOLDEN.code: NextStep.CHECK_GRAPH,
    Reason.GRADIENT_ONLY_IN_TARGET.code: NextStep.CHECK_GRAPH,
    Reason.UPDATE_DIFFERS.code: NextStep.CHECK_OPTIMIZER,
    Reason.UPDATED_ONLY_IN_GOLDEN.code: NextStep.CHECK_OPTIMIZER,
    Reason.UPDATED_ONLY_IN_TARGET.code: NextStep.CHECK_OPTIMIZER,
    Reason.STATE_CHANGED.code: NextStep.RESTORE_STATE,
    Reason.CLIPPED_ONLY_IN_GOLDEN.code: NextStep.MATCH_CLIPPING,
    Reason.CLIPPED_ONLY_IN_TARGET.code: NextStep.MATCH_CLIPPING,
    Reason.WEIGHT_ONLY_IN_GOLDEN.code: NextStep.CHECK_LOADING,
    Reason.WEIGHT_ONLY_IN_TARGET.code: NextStep.CHECK_LOADING,
    Reason.GRADIENT_DIFFERS.code: NextStep.CHECK_GRADIENT,
    Reason.IN_ANOTHER_ORDER.code: NextStep.CAPTURE_SKETCHES,
    Reason.WRITTEN_OTHERWISE.code: NextStep.READ_CODE,
    Detail.STATE_DIFFERS.code: NextStep.RESTORE_STATE,
    Detail.WRITTEN_TWICE.code: NextStep.KEEP_BUFFERS,
    Detail.TARGET_ATTENTION.code: NextStep.MATCH_MASKING,
    Detail.GOLDEN_ATTENTION.code: NextStep.MATCH_MASKING,
    Detail.NO_ORDER.code: NextStep.RECORD_ORDER,
}
_MAY_LIE_INSIDE = (Cause.COMPUTATION, Cause.INPUT, Cause.NONFINITE, Cause.STRUCTURE)
_BY_CAUSE = {
    Cause.ARGUMENT: NextStep.MATCH_ARGUMENT,
    Cause.INPUT: NextStep.CHECK_DATA,
    Cause.STRUCTURE: NextStep.READ_CODE,
    Cause.NONFINITE: NextStep.TRACE_OVERFLOW,
    Cause.COMMUNICATION: NextStep.CAPTURE_ALL_RANKS,
}


def advised(errors: Propagation, alarm: Alarm, suspect: Suspect) -> Suspect:
    """With how sure it is, and what the user should do next."""
    evidence = Evidence(errors.rows.measures.evidence[alarm.row])
    is_measured = alarm.sign not in (Sign.ALONE, Sign.GRAPH)
    confidence = _confidence(alarm, evidence, suspect.kind) if is_measured else Confidence.HIGH
    step = _next_step(errors, alarm, suspect, confidence)
    # People read code by its class, and filter captures by a path or a call's name.
    is_read = step in (NextStep.READ_CODE, NextStep.CHECK_GRAPH, NextStep.CHECK_LOADING)
    pattern = suspect.module or suspect.call.rpartition(".")[0] or suspect.call
    if is_read and suspect.module is not None:
        pattern = suspect.title
    elif is_read and suspect.source:
        pattern = f"{suspect.source.function} in {suspect.source.file}"
    return replace(
        suspect,
        confidence=confidence,
        evidence=evidence.name.lower() if is_measured and evidence else None,
        rule=alarm.rule,
        next_step=Statement.of(step, pattern=pattern),
    )


def _confidence(alarm: Alarm, evidence: Evidence, cause: Cause) -> Confidence:
    if alarm.sign is Sign.ARGUMENT:
        return Confidence.LOW
    # Statistics can miss a fault where it is born, and checksums differ by rounding too.
    may_lie_elsewhere = evidence <= Evidence.STATISTICS and cause is Cause.COMPUTATION
    is_marginal = 1 < alarm.excess < _CLEARLY and cause is not Cause.ARGUMENT
    is_marginal |= may_lie_elsewhere and evidence is Evidence.CHECKSUM
    return (Confidence.HIGH, Confidence.MEDIUM, Confidence.LOW)[may_lie_elsewhere + is_marginal]


def _next_step(
    errors: Propagation, alarm: Alarm, suspect: Suspect, confidence: Confidence
) -> NextStep:
    rows, row = errors.rows, alarm.row
    codes = [*(detail.code for detail in suspect.details), suspect.reason_code]
    is_unseen = any(CallKind.MODULE in run.trace.compiled for run in rows.runs)
    if is_unseen and rows.node_compiled.any() and suspect.kind in _MAY_LIE_INSIDE:
        return NextStep.LOOK_INSIDE_COMPILED
    if step := next(filter(None, map(_BY_SENTENCE.get, codes)), _BY_CAUSE.get(suspect.kind)):
        return step
    if suspect.kind is Cause.PARAMETER:
        is_learnt = errors.drift.is_trained and rows.learns[row]
        return NextStep.CHECK_OPTIMIZER if is_learnt else NextStep.CHECK_LOADING
    if rows.measures.evidence[row] <= Evidence.STATISTICS:
        return NextStep.CAPTURE_SKETCHES
    if confidence is not Confidence.HIGH:
        return NextStep.ADD_BASELINE if rows.is_isolated_run else NextStep.ISOLATE
    if not rows.is_computed[row] or rows.kind[row] != CallKind.OPERATOR:
        is_whole = rows.has_operators or not suspect.module
        return NextStep.READ_CODE if is_whole else NextStep.CAPTURE_OPERATORS
    is_sketched = rows.measures.evidence[row] == Evidence.SKETCH
    return NextStep.CAPTURE_TENSORS if is_sketched else NextStep.CHECK_OPERATOR
