"""What each result of a call may be off by: a cheap bound first, and better ones on demand.

Nearly every sound result is within the first. Only the others pay for reruns of the reference.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from probeboard.collector.opcheck import traits
from probeboard.collector.opcheck.case import Case, Results
from probeboard.collector.opcheck.host import is_inexact, precision_of, values_of
from probeboard.collector.opcheck.noise import Jitter, Movement, SampleJitter
from probeboard.collector.opcheck.operators import Arguments, map_tensors
from probeboard.collector.opcheck.references import Reference, at_own_precision, kernel_of
from probeboard.core.dtypes import float_format
from probeboard.core.opcheck.blocks import Array
from probeboard.core.opcheck.bounds import BIAS_STEPS, Allowance, small_value, unit_of

_FLOAT32 = float_format("float32").roundoff
_DRAWS = (2, 6, 16)  # after 16, an element's movement is underrated fourfold once in 10^7
_STEP_PER_MOVEMENT = 1.5
_CANCELLED = 32 * _FLOAT32  # what float32 sums leave where their terms cancel
_STALLS = 0.05  # from here on a narrow sum outgrows its terms, and falls short throughout
_CPU_MARGIN = 2.0
# Rounding twice gives 0.2, and adding 16 terms in bfloat16 0.65. Accelerators split long products.
_WIDE_SUM_STEPS_ON_CPU, _WIDE_SUM_STEPS = 0.25, 0.4


class Tolerance:
    def __init__(self, case: Case, reference: Reference, expected: Results) -> None:
        self._case = case
        self._reference = reference
        self._expected = expected
        self._noise: dict[str, Array] = {}
        self._bias_steps: dict[str, float] = {}
        self._is_exact = case.operator.stem in traits.EXACT and reference.prepare is None
        self._saw_nonfinite = False

    def allowance(self, key: str) -> Allowance:
        if not is_inexact(self._case.results[key]):
            return Allowance(0.0, noise=self._noise.get(key))
        if self._is_exact:
            return Allowance(_FLOAT32)
        is_pointwise = self._case.operator.is_pointwise
        return Allowance(
            self._unit(key) * self._growth(key),
            0.0 if is_pointwise else _CANCELLED * small_value(values_of(self._expected[key])),
            self._noise.get(key),
            self._spread_steps,
            self._bias_steps.get(key, BIAS_STEPS),
            self._saw_nonfinite,
        )

    def refinements(self) -> Iterator[None]:
        """Each step of it improves the allowances. One that cannot be worked out is left out."""
        if self._is_exact:
            return
        self._saw_nonfinite = not all(
            np.isfinite(values_of(tensor)).all() for tensor in self._case.inputs.values()
        )
        stages = (
            self._of_inputs,
            self._of_scalars,
            self._of_terms,
            self._of_samples,
            self._of_partial_sums,
            self._of_interpolation,
            self._of_the_cpu,
        )
        for stage in stages:
            with suppress(Exception):
                yield from stage()

    def rerun(self, arguments: Arguments) -> Results:
        return self._reference.run(replace(self._case, arguments=arguments))

    @cached_property
    def _is_wide_sum(self) -> bool:
        return self._reference.prepare is None and traits.is_wide_sum(self._case)

    @property
    def _spread_steps(self) -> float:
        if not self._is_wide_sum:
            return 1.0
        is_plain = self._case.device == "cpu" and self._case.operator.stem != "convolution"
        return _WIDE_SUM_STEPS_ON_CPU if is_plain else _WIDE_SUM_STEPS

    @cached_property
    def _dtype(self) -> str:
        """The coarsest that the kernel may work in."""
        case = self._case
        tensors = [*case.results.values(), *(case.inputs.values() if case.operator.unread else ())]
        return max((precision_of(tensor) for tensor in tensors), key=unit_of)

    def _unit(self, key: str) -> float:
        is_apart = self._case.operator.name.startswith("aten._foreach_")
        dtype = precision_of(self._case.results[key]) if is_apart else self._dtype
        return max(unit_of(dtype), traits.licensed_unit(self._case))

    def _growth(self, key: str) -> float:
        """Of a long sum in float32, whose errors add up as a random walk."""
        walk = 2 * _FLOAT32 * math.sqrt(traits.longest_sum(self._case, key))
        return max(1.0, walk / self._unit(key))

    @cached_property
    def _jitter(self) -> Jitter:
        unit = max(map(self._unit, self._expected))
        return Jitter(unit, float_format("float16").smallest if self._dtype == "float16" else 0.0)

    def _widen(self, key: str, noise: Any) -> None:
        if np.shape(noise) == values_of(self._expected[key]).shape:
            self._noise[key] = np.fmax(self._noise.get(key, 0.0), noise)

    def _draws(self, movement: Movement, step_of: Callable[[str, Array], Array]) -> Iterator[None]:
        """More draws replace the estimate from fewer."""
        before = dict(self._noise)
        for draws in _DRAWS:
            moved = movement.draw_until(draws)
            self._noise = dict(before)
            for key in moved.keys() & self._expected.keys():
                self._widen(key, step_of(key, moved[key]))
            yield

    def _of_inputs(self) -> Iterator[None]:
        if any(map(is_inexact, self._expected.values())):
            movement = Movement(self._case, self._reference, self._jitter, self._expected)
            yield from self._draws(movement, self._step_of_sum)

    def _of_terms(self) -> Iterator[None]:
        if self._is_wide_sum or not any(map(is_inexact, self._expected.values())):
            return
        if movement := Movement.of_terms(self._case, self._reference, self._jitter):
            yield from self._draws(movement, lambda _, moved: _STEP_PER_MOVEMENT * moved)

    def _of_samples(self) -> Iterator[None]:
        if narrow := {key for key in self._expected if self._narrow_terms(key) is not None}:
            jitter = SampleJitter(max(map(self._unit, narrow)))
            centre = {key: self._expected[key] for key in narrow}
            movement = Movement(self._case, self._reference, jitter, centre)
            yield from self._draws(movement, self._step_of_sum)

    def _of_partial_sums(self) -> Iterator[None]:
        """Runs of one sign make partial sums as large as the terms' sizes added up."""
        if traits.is_sum_of_products(self._case):
            sizes = self.rerun(map_tensors(torch.abs, self._case.arguments))
            for key in sizes.keys() & self._expected.keys():
                self._widen(key, 4 * _FLOAT32 * np.abs(values_of(sizes[key])))
            yield

    def _of_interpolation(self) -> Iterator[None]:
        """Cubic weights cancel inside the kernel, so small elements carry a typical one's error."""
        if self._case.operator.stem.startswith("grid_sampler"):
            for key, expected in self._expected.items():
                values = values_of(expected)
                self._widen(key, np.full(values.shape, 2 * self._unit(key) * values.std()))
            yield

    def _narrow_terms(self, key: str) -> Array | None:
        terms = traits.narrow_terms(self._case, key, self.rerun)
        return None if terms is None or terms.max(initial=0) <= 1 else terms

    def _step_of_sum(self, key: str, moved: Array) -> Array:
        step = _STEP_PER_MOVEMENT * moved
        if (terms := self._narrow_terms(key)) is None:
            return step * self._growth(key)
        size = np.abs(values_of(self._expected[key])) * self._unit(key)
        with np.errstate(all="ignore"):
            # Terms of one sign round the same way, so their errors add up faster than a walk's.
            agreement = np.clip(np.nan_to_num(size / step) / 4, 1, np.sqrt(np.maximum(terms, 1)))
        walk = np.sqrt(terms) * float_format(self._dtype).roundoff
        if np.max(walk * (agreement - 1)) > _STALLS:
            self._bias_steps[key] = math.inf
        serial: Array = walk / self._unit(key) * np.maximum(step, size * agreement)
        return np.asarray(np.fmax(step * self._growth(key), serial * (terms > 1)))

    def _of_scalars(self) -> Iterator[None]:
        """A kernel may round a scalar to its tensors' dtype, which can also tip a comparison."""
        floats = [tensor for tensor in self._case.inputs.values() if tensor.is_floating_point()]
        floats = [tensor for tensor in floats if tensor.dim()] or floats
        dtype = floats[0].dtype if floats else torch.float32
        rounded = {name: _rounded(value, dtype) for name, value in self._case.arguments.items()}
        for key, result in self.rerun(rounded).items():
            if key in self._expected:
                self._widen(key, np.nan_to_num(self._distance(key, result), posinf=0))
        yield

    def _of_the_cpu(self) -> Iterator[None]:
        """On the CPU itself, this would excuse any fault with that same fault."""
        operator = self._case.operator
        if self._case.device == "cpu" or not operator.is_builtin:
            return
        native = Reference(operator, kernel_of(operator), prepare=at_own_precision)
        for key, result in native.run(self._case).items():
            if key in self._expected and is_inexact(result):
                size = np.nan_to_num(np.abs(values_of(self._expected[key])), posinf=0)
                error = np.nan_to_num(self._distance(key, result), posinf=0)
                error = np.maximum(error - size * float_format(self._dtype).roundoff, 0)
                self._widen(key, _CPU_MARGIN * np.maximum(error, np.sqrt(np.mean(error**2))))
                units = error.sum() / (size.sum() or 1) / self._unit(key)
                self._bias_steps[key] = self._bias_steps.get(key, BIAS_STEPS) + _CPU_MARGIN * units
        yield

    def _distance(self, key: str, result: torch.Tensor) -> Array:
        with np.errstate(all="ignore"):
            ours, theirs = values_of(result), values_of(self._expected[key])
            distance: Array = np.abs(np.subtract(ours, theirs, dtype=np.float64))
        return distance


def _rounded(value: Any, dtype: torch.dtype) -> Any:
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64).to(dtype).item()
    if isinstance(value, torch.Tensor) and value.is_floating_point() and not value.dim():
        return value.to(dtype)
    return value
