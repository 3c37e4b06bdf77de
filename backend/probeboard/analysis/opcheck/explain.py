"""Puts a checked call into words and figures."""

import math

import numpy as np

from probeboard.analysis.opcheck.results import CheckedCall, CheckedOutput, MsprobeFigures
from probeboard.analysis.reasons import Parameter
from probeboard.analysis.reasons.opcheck import CheckDetail, ExcuseReason, FlawReason
from probeboard.analysis.results import Cause, JsonNumber, Site, Statement, Suspect, json_number
from probeboard.core.opcheck.records import Check, Excuse, Figures, Flaw, Output, Status
from probeboard.trace import Role, ValueKind
from probeboard.trace.checks import CheckedTrace

_MAX_INPUTS = 12
_MOSTLY = 0.9


def ratio_of(check: Check) -> float | None:
    ratios = [one.measure.ratio for one in check.outputs if one.measure.ratio is not None]
    return max(ratios, default=None)


def number(value: float | None) -> JsonNumber | None:
    return None if value is None else json_number(value)


def reason_of(check: Check) -> Statement | None:
    if check.status is Status.UNCHECKED:
        return Statement.of(ExcuseReason[f"OP_{(check.excuse or Excuse.NO_EVIDENCE).name}"])
    if check.status is Status.PASSED:
        return None
    output = worst_output(check)
    if output is None or output.measure.flaw is None:
        return Statement.of(FlawReason.OP_REPORTED)
    sentence = FlawReason[f"OP_{output.measure.flaw.name}"]
    used = {k: v for k, v in _parameters(output).items() if f"{{{k}" in sentence.template()}
    return Statement.of(sentence, **used)


def worst_output(check: Check) -> Output | None:
    failing = [output for output in check.outputs if output.measure.status is Status.FAILED]
    return max(failing, key=lambda output: output.measure.ratio or 0, default=None)


def _parameters(output: Output) -> dict[str, Parameter]:
    measure, shape, worst = output.measure, output.actual.shape, output.measure.worst
    figures = {
        "ratio": measure.ratio and float(f"{measure.ratio:.3g}"),
        "error": measure.error,
        "bias": measure.bias,
        "actual": worst.actual if worst else None,
        "expected": worst.expected if worst else None,
    }
    index = worst.index if worst else 0
    is_placed = 0 <= index < math.prod(shape)
    return {
        **{name: math.nan if value is None else value for name, value in figures.items()},
        "name": output.key,
        "wrong": measure.wrong,
        "size": math.prod(shape),
        "index": str([int(at) for at in np.unravel_index(index, shape)] if is_placed else index),
        "shape": str(list(shape)),
        "expected_shape": str(output.expected and list(output.expected.shape)),
    }


def suspect_at(trace: CheckedTrace, call: int) -> Suspect:
    check = trace.checks[call]
    reason, output = reason_of(check), worst_output(check)
    assert reason is not None
    is_nonfinite = output is not None and output.measure.flaw is Flaw.NONFINITE
    site = Site.fields_of(trace, call)
    site["call"] = check.operator
    suspect = Suspect(
        **site,
        kind=Cause.NONFINITE if is_nonfinite else Cause.COMPUTATION,
        reason=reason.text,
        reason_code=reason.code,
        reason_parameters=reason.parameters,
        slot=f"{check.name}.output.{output.key}" if output else None,
        next_step=Statement.of(CheckDetail.OP_REPRODUCE, operator=f'"{check.operator}"')
        if check.arguments and not check.fixed
        else None,
    )
    if output and output.measure.flaw is Flaw.ELEMENTS:
        bias, error = output.measure.bias, output.measure.error
        if bias and error and abs(bias) > _MOSTLY * error and output.measure.wrong > 1:
            suspect = suspect.detailed(Statement.of(CheckDetail.OP_SCALED, bias=bias))
    return suspect.detailed(Statement.of(CheckDetail.OP_FIXED)) if check.fixed else suspect


def call_at(trace: CheckedTrace, call: int) -> CheckedCall:
    check, slots = trace.checks[call], trace.slots
    inputs, saved = [], set()
    for slot in trace.slots_of(call):
        form = slots.form_of(slot)
        if form.role is Role.INPUT:
            is_tensor = form.kind is ValueKind.TENSOR
            shown = f"{form.dtype}{list(form.shape)}" if is_tensor else slots.value[slot]
            inputs.append(f"{form.key}: {shown}")
        elif slots.location[slot]:
            saved.add(form.key)
    worst_first = sorted(check.outputs, key=lambda output: -(output.measure.ratio or 0))
    return CheckedCall(
        **Site.fields_of(trace, call),
        status=check.status,
        ratio=number(ratio_of(check)),
        reason=reason_of(check),
        detail=check.detail,
        origin=check.origin,
        inputs=inputs[:_MAX_INPUTS],
        outputs=[_output(one, one.key in saved) for one in worst_first[:_MAX_INPUTS]],
    )


def _output(output: Output, is_saved: bool) -> CheckedOutput:
    return CheckedOutput(
        key=output.key,
        dtype=output.actual.dtype,
        shape=list(output.actual.shape),
        status=output.measure.status,
        ratio=number(output.measure.ratio),
        error=number(output.measure.error),
        saved=is_saved,
        msprobe=_figures(output.figures) if output.figures else None,
    )


def _figures(figures: Figures) -> MsprobeFigures:
    return MsprobeFigures(
        passes=figures.passes,
        error_balance=number(figures.balance),
        max_abs_diff=number(figures.max_absolute),
        max_abs_idx=figures.max_absolute_index,
        max_rel_diff=number(figures.max_relative),
        max_rel_idx=figures.max_relative_index,
        eb_thd=number(figures.balance_limit),
        error_thd=number(figures.error_limit),
    )
