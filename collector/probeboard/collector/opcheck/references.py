"""Finds the rerun that a call is held against, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any

import torch
from torch._decomp import decomposition_table

from probeboard.collector.opcheck import ascend, attention, grouped
from probeboard.collector.opcheck.case import Case, Results, UncheckableError
from probeboard.collector.opcheck.host import is_inexact, widened
from probeboard.collector.opcheck.operators import Arguments, Operator, map_tensors
from probeboard.core.opcheck.records import Excuse

Formula = Callable[[Arguments], Any]  # it returns what the operator does; None for "not checked"

_FORMULAS: dict[str, Formula] = {**attention.FORMULAS, **ascend.FORMULAS, **grouped.FORMULAS}
# A float64 kernel refuses these, since it has nothing wider to give.
_WIDENING_FLAGS = ("half_to_float",)


@dataclass(frozen=True)
class Reference:
    operator: Operator
    formula: Formula
    # The same, spelled out in elementary operators, so that its roundings can be imitated.
    spelled_out: Formula | None = None
    prepare: Callable[[Case], Arguments] | None = None  # fresh arguments; by default in float64

    def run(self, case: Case, disturb: Callable[[Arguments], Arguments] | None = None) -> Results:
        arguments = (self.prepare or in_float64)(case)
        arguments = disturb(arguments) if disturb else arguments
        return self.operator.results(self.formula(arguments), arguments)

    def with_formula(self, formula: Formula) -> Reference:
        return replace(self, formula=formula)


def kernel_of(operator: Operator) -> Formula:
    return _positional(operator, operator.function)


def reference_for(operator: Operator, own: Mapping[str, Callable[..., Any]]) -> Reference:
    """`own` holds the user's. A custom kernel is no reference for itself, in any dtype."""
    if function := own.get(f"{operator.name}.{operator.overload}") or own.get(operator.name):
        formula = _positional(operator, function)
        return Reference(operator, formula, formula)
    spelled_out = _FORMULAS.get(operator.name)
    if spelled_out is not None and operator.unread:
        spelled_out = _into_out(operator, spelled_out)
    if spelled_out is None and (decomposition := decomposition_table.get(operator.function)):
        spelled_out = _positional(operator, decomposition) if operator.is_builtin else None
    if spelled_out is not None and not _has_float64_kernel(operator):
        return Reference(operator, spelled_out, spelled_out)
    if not _has_float64_kernel(operator):
        raise UncheckableError(Excuse.NO_REFERENCE)
    return Reference(operator, kernel_of(operator), spelled_out)


def _has_float64_kernel(operator: Operator) -> bool:
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    is_refused = operator.stem.startswith(("cudnn_", "miopen_", "_grouped_mm"))
    return operator.is_builtin and not is_refused and has_kernel(operator.function.name(), "CPU")


def _positional(operator: Operator, function: Callable[..., Any]) -> Formula:
    return lambda arguments: operator.call(function, arguments)


def _into_out(operator: Operator, formula: Formula) -> Formula:
    """For an `out=` overload. What the formula does not give is not checked."""

    def run(arguments: Arguments) -> None:
        given = formula({name: x for name, x in arguments.items() if name not in operator.unread})
        results = given if isinstance(given, tuple) else (given,)
        arguments.update(zip(operator.unread, chain(results, repeat(None))))

    return run


def on_cpu(arguments: Arguments) -> Arguments:
    return {
        name: torch.device("cpu") if isinstance(value, torch.device) else value
        for name, value in arguments.items()
        if name != "pin_memory"
    }


def in_float64(case: Case) -> Arguments:
    arguments = on_cpu(map_tensors(widened, case.arguments))
    for name, value in arguments.items():
        if isinstance(value, torch.dtype) and (value.is_floating_point or value.is_complex):
            arguments[name] = torch.complex128 if value.is_complex else torch.float64
        elif name in _WIDENING_FLAGS:
            arguments[name] = False
    gives_floats = any(result.is_floating_point() for result in case.results.values())
    if gives_floats and not any(map(is_inexact, case.inputs.values())):
        if "dtype" in case.operator.defaults:  # a factory, which would give the default dtype
            arguments["dtype"] = torch.float64
        elif case.operator.is_pointwise:  # integers that it promotes
            arguments = map_tensors(lambda tensor: tensor.double(), arguments)
    return arguments


def at_own_precision(case: Case) -> Arguments:
    return on_cpu(map_tensors(torch.clone, case.arguments))
