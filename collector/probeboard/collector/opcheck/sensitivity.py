"""Reruns a call on its own device with its inputs changed, to see whether the result holds."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from probeboard.collector.opcheck import traits
from probeboard.collector.opcheck.case import Case, Judged, Outcome, Results, UncheckableError
from probeboard.collector.opcheck.host import precision_of, to_host, values_of
from probeboard.collector.opcheck.judge import guarded, judge
from probeboard.collector.opcheck.noise import Jitter
from probeboard.collector.opcheck.operators import Arguments, Operator, map_tensors
from probeboard.collector.opcheck.references import Reference, at_own_precision, kernel_of
from probeboard.core.opcheck.bounds import mismatch, unit_of
from probeboard.core.opcheck.records import Excuse, Flaw, Measure, Status
from probeboard.core.operators import Family, family_of

_AMPLIFICATION = 32.0  # roundings that one rounding of the inputs may grow into, per √term
_CALIBRATION_MARGIN = 2.0

_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Sensitivity:
    """It runs kernels as the script does, so it must be called from the script's own thread."""

    def __init__(self, perturbation: str, find_reference: Callable[[Operator], Reference]) -> None:
        self.is_calibrating = False
        self._perturbation = perturbation
        self._find_reference = find_reference
        self._usual: dict[str, float] = {}  # by operator: the largest ratio during the warm-up

    def __call__(self, case: Case) -> Outcome:
        if case.is_random:
            raise UncheckableError(Excuse.RANDOM)
        if self._perturbation == "repeat":
            return _repeat(case)
        if self._perturbation == "precision":
            return judge(case, lambda operator: _in_higher_precision(case))
        if self._perturbation == "cpu":
            if case.device == "cpu":
                raise UncheckableError(Excuse.SAME_KERNEL)
            return judge(case, lambda op: Reference(op, kernel_of(op), None, at_own_precision))
        return self._disturb(case)

    def _disturb(self, case: Case) -> Outcome:
        """The kernel must follow its reference to the new inputs, and not move out of measure."""
        change = {"noise": _add_noise, "bit": _flip_last_bit, "swap": _swap}[self._perturbation]
        moved = replace(case, arguments=map_tensors(_on_floats(change), case.arguments))
        moved.results = _rerun(moved)
        followed = guarded(moved, lambda moved: judge(moved, self._find_reference))
        if self._perturbation == "swap" or any(r.measure.flaw for r in followed.results.values()):
            return followed
        floats = [
            k for k, x in traits.compared(case, case.results).items() if x.is_floating_point()
        ]
        if not floats or family_of(case.operator.stem) is Family.STEP:
            return followed
        results = {key: self._movement(case, key, moved.results[key]) for key in floats}
        is_open = any(one.measure.status is Status.UNCHECKED for one in results.values())
        return Outcome(case, results, Excuse.CALIBRATING if is_open else None)

    def _movement(self, case: Case, key: str, moved: torch.Tensor) -> Judged:
        actual, name = case.results[key], case.operator.name
        change, size = _size(moved.double() - actual.double()), _size(actual)
        # A sum that cancels moves a lot against itself, but not against its terms.
        terms = max(size, *(_size(x) for x in case.inputs.values() if x.is_floating_point()), 0)
        unit = max(unit_of(precision_of(x)) for x in (actual, *case.inputs.values()))
        limit = _AMPLIFICATION * unit * math.sqrt(traits.longest_sum(case, key)) * terms
        ratio = change / limit if limit else 0.0
        if self.is_calibrating:
            self._usual[name] = max(ratio, self._usual.get(name, 0.0))
        else:
            ratio /= max(1.0, _CALIBRATION_MARGIN * self._usual.get(name, 0.0))
        beyond = Status.UNCHECKED if self.is_calibrating else Status.FAILED
        status = beyond if ratio > 1 else Status.PASSED
        flaw = Flaw.UNSTABLE if status is Status.FAILED else None
        return Judged(actual, moved, Measure(status, flaw, ratio, change / size if size else None))


def _size(tensor: torch.Tensor) -> float:
    values = values_of(tensor)
    values = values[np.isfinite(values)].astype(np.float64)
    return math.sqrt(values @ values / values.size) if values.size else 0.0


def _repeat(case: Case) -> Outcome:
    results = {}
    for key, again in traits.compared(case, _rerun(case)).items():
        ours, theirs = values_of(case.results[key]), values_of(again)
        differs = (ours != theirs) & ((ours == ours) | (theirs == theirs))
        measure = mismatch(ours, theirs, differs, Flaw.UNREPEATABLE)
        results[key] = Judged(case.results[key], again, measure)
    return Outcome(case, results)


def _rerun(case: Case) -> Results:
    arguments = _on_device(case)
    results = case.operator.results(_as_the_script_would(case)(arguments), arguments)
    return {key: to_host(result) for key, result in results.items()}


def _as_the_script_would(case: Case) -> Callable[[Arguments], Any]:
    operator = case.operator

    def run(arguments: Arguments) -> Any:
        # A custom kernel may draw random numbers without saying so.
        devices = [] if case.device == "cpu" else [getattr(torch, case.device).current_device()]
        forked = torch.random.fork_rng(devices, device_type=case.device if devices else "cuda")
        seen = torch._C._SetExcludeDispatchKeyGuard
        with nullcontext() if operator.is_builtin else forked:  # noqa: SIM117
            with seen(torch._C.DispatchKey.Python, False):
                return operator.call(operator.function, arguments)

    return run


def _on_device(case: Case) -> Arguments:
    """Fresh copies, laid out as the originals were, since a kernel's path may depend on it."""
    layouts = {id(tensor): case.layouts[key] for key, tensor in case.tensors.items()}
    placed: Arguments = map_tensors(lambda x: layouts[id(x)].place(x), case.arguments)
    return placed


def _in_higher_precision(case: Case) -> Reference:
    """Halves become float32 on the device. Few devices have more, so float32 goes to the CPU."""
    operator, tensors = case.operator, (*case.inputs.values(), *case.results.values())
    if all(x.element_size() >= 4 for x in tensors if x.is_floating_point()):
        return Reference(operator, kernel_of(operator))

    def prepare(case: Case) -> Arguments:
        arguments = map_tensors(_on_floats(torch.Tensor.float), _on_device(case))
        for name, value in arguments.items():
            if isinstance(value, torch.dtype) and value.is_floating_point:
                arguments[name] = torch.float32
        return {**arguments, "half_to_float": False} if "half_to_float" in arguments else arguments

    return Reference(operator, _as_the_script_would(case), prepare=prepare)


def _on_floats(change: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[torch.Tensor], Any]:
    return lambda tensor: change(tensor) if tensor.is_floating_point() else tensor


def _add_noise(tensor: torch.Tensor) -> torch.Tensor:
    """Only towards zero, so that no value leaves its function's domain or its dtype's range."""
    wide = tensor.double()
    shift = (Jitter(2 * unit_of(precision_of(tensor)))(wide) - wide).nan_to_num(0).abs()
    return (wide - shift * wide.sign().nan_to_num(0)).to(tensor.dtype)


def _flip_last_bit(tensor: torch.Tensor) -> torch.Tensor:
    flipped = (tensor.view(_BITS[tensor.element_size()]) ^ 1).view(tensor.dtype)
    return torch.where(tensor.isfinite() & (tensor != 0), flipped, tensor)


def _swap(tensor: torch.Tensor) -> torch.Tensor:
    swapped = tensor.clone()
    if tensor.numel():
        first, last = (0,) * tensor.dim(), (-1,) * tensor.dim()
        swapped[first], swapped[last] = tensor[last], tensor[first]
    return swapped
