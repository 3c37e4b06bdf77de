"""Judges one call against a reference."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import torch

from probeboard.collector.opcheck import choices, traits
from probeboard.collector.opcheck.case import Case, Judged, Outcome, Results, UncheckableError
from probeboard.collector.opcheck.host import is_inexact, precision_of, to_host, values_of
from probeboard.collector.opcheck.operators import Operator
from probeboard.collector.opcheck.references import Reference
from probeboard.collector.opcheck.tolerance import Tolerance
from probeboard.core.opcheck import bounds
from probeboard.core.opcheck.figures import single_benchmark
from probeboard.core.opcheck.records import Excuse, Measure, Status

_WIDEST = (torch.float64, torch.complex128)


def guarded(case: Case, check: Callable[[Case], Outcome]) -> Outcome:
    """Whatever a reference raises, the call is unchecked and training goes on."""
    try:
        return check(case)
    except UncheckableError as error:
        return Outcome(case, excuse=error.excuse, detail=error.detail)
    except Exception as error:  # noqa: BLE001
        return Outcome(case, excuse=Excuse.REFERENCE_RAISED, detail=first_line(error))


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {error}".partition("\n")[0][:200]


def judge(case: Case, find_reference: Callable[[Operator], Reference]) -> Outcome:
    if case.is_random:
        return _judge_random(case)
    reference = find_reference(case.operator)
    expected = {key: to_host(x) if not x.is_cpu else x for key, x in reference.run(case).items()}
    expected = {k: x for k, x in traits.compared(case, expected).items() if k in case.results}
    if not expected:
        raise UncheckableError(Excuse.NO_EVIDENCE)
    case, substitutes = traits.defined_part(case, expected), dict(expected)
    if choices.in_any_order(case):
        case, expected = replace(case, results=_sorted(case, case.results)), _sorted(case, expected)
    tolerance = Tolerance(case, reference, expected)
    measures = _measure_all(case, expected, tolerance)
    statuses = {measure.status for measure in measures.values()}
    if Status.FAILED in statuses and _is_undefined(case, tolerance):
        raise UncheckableError(Excuse.UNDEFINED)
    if Status.FAILED not in statuses and _is_its_own_reference(case, reference):
        raise UncheckableError(Excuse.SAME_KERNEL)
    results = {key: _judged(case.results[key], expected[key], measures[key]) for key in expected}
    excuse = Excuse.REFERENCE_NAN if statuses - {Status.PASSED} == {Status.UNCHECKED} else None
    return Outcome(case, results, excuse, substitutes=substitutes)


def _measure_all(case: Case, expected: Results, tolerance: Tolerance) -> dict[str, Measure]:
    def measure(key: str) -> Measure:
        actual = case.results[key]
        if choices.holds_indices(case, key) and actual.shape == expected[key].shape:
            if torch.equal(actual, expected[key]):
                return Measure(Status.PASSED, ratio=0.0, error=0.0)
            return choices.judge_indices(case, actual, expected[key])
        ours, theirs = values_of(actual), values_of(expected[key])
        return bounds.measure(ours, theirs, precision_of(actual), tolerance.allowance(key))

    measures = {key: measure(key) for key in expected}
    refinements = tolerance.refinements()
    while failing := [key for key in measures if measures[key].status is Status.FAILED]:
        if next(refinements, True):
            break
        measures.update({key: measure(key) for key in failing})
    return measures


def _judged(actual: torch.Tensor, expected: torch.Tensor, measure: Measure) -> Judged:
    figures = single_benchmark(values_of(actual), values_of(expected), precision_of(actual))
    return Judged(actual, expected, measure, figures)


def _sorted(case: Case, results: Results) -> Results:
    axis = case.setting("dim")
    return {key: x.sort(axis).values if key in ("0", "values") else x for key, x in results.items()}


def _is_undefined(case: Case, tolerance: Tolerance) -> bool:
    with suppress(RuntimeError, IndexError):
        return traits.is_undefined(case, tolerance.rerun)
    return False


def _is_its_own_reference(case: Case, reference: Reference) -> bool:
    floats = [x for x in (*case.inputs.values(), *case.results.values()) if is_inexact(x)]
    is_rerun = case.device == "cpu" and reference.formula is not reference.spelled_out
    return is_rerun and bool(floats) and all(tensor.dtype in _WIDEST for tensor in floats)


def _judge_random(case: Case) -> Outcome:
    """The draws cannot be repeated, but a mask's rate and its use can be checked."""
    if (rate := choices.rate_of_ones(case)) is None:
        raise UncheckableError(Excuse.RANDOM)
    *scaled, mask = case.results
    results = {mask: choices.judge_mask(case.results[mask], rate)}
    if scaled:
        actual, expected = case.results["0"], choices.given_the_mask(case, rate)["0"]
        dtype = precision_of(actual)
        allowance = bounds.Allowance(bounds.unit_of(dtype))
        measure = bounds.measure(values_of(actual), values_of(expected), dtype, allowance)
        results = {"0": _judged(actual, expected, measure), **results}
    return Outcome(case, results)
