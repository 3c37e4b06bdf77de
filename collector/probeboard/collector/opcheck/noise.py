"""Measures what rounding can do to each element of a result, by rerunning its reference.

No table could give every operator's conditioning. So the inputs, and then the terms on the way,
are each moved at random by up to one rounding, and the result's movement is the yardstick.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from probeboard.collector.opcheck.case import Case, Results
from probeboard.collector.opcheck.host import is_inexact, values_of
from probeboard.collector.opcheck.operators import Arguments, Nature, map_tensors, operator_of
from probeboard.collector.opcheck.references import Formula, Reference
from probeboard.collector.opcheck.traits import EXACT
from probeboard.core.opcheck.blocks import Array


class Jitter:
    """It draws from a generator of its own, so training's random numbers stay as they were."""

    def __init__(self, unit: float, smallest: float = 0.0) -> None:
        self._unit = unit
        self._smallest = smallest  # what a rounding does to a subnormal
        self._generator = np.random.default_rng(0)

    def __call__(self, tensor: torch.Tensor) -> torch.Tensor:
        if not is_inexact(tensor):
            return tensor
        draws = np.asarray(self._generator.random(self._shape_of_draws(tensor), np.float32) * 2 - 1)
        size = tensor.abs() * self._unit
        if self._smallest:
            size = size.clamp(min=self._smallest) * (size > 0)
        shift = torch.from_numpy(draws).to(tensor.device) * size
        return tensor.clone().add_(shift.nan_to_num(0, 0, 0))

    def _shape_of_draws(self, tensor: torch.Tensor) -> tuple[int, ...]:
        return tuple(tensor.shape)


class SampleJitter(Jitter):
    """Moves each sample of a batch as one, which shows partial sums that cancel only at the end."""

    def _shape_of_draws(self, tensor: torch.Tensor) -> tuple[int, ...]:
        return (*tensor.shape[:1], *[1] * (tensor.dim() - 1))


class Movement:
    """The root mean square of how far each element has moved over the draws so far."""

    def __init__(self, case: Case, reference: Reference, jitter: Jitter, centre: Results) -> None:
        self._case = case
        self._reference = reference
        self._jitter = jitter
        self._centre = {key: values_of(result) for key, result in centre.items()}
        self._squares: dict[str, Any] = dict.fromkeys(centre, 0.0)
        self._draws = 0

    @classmethod
    def of_terms(cls, case: Case, reference: Reference, jitter: Jitter) -> Movement | None:
        """None if the operator cannot be spelled out."""
        if (spelled_out := reference.spelled_out) is None:
            return None
        centre = reference.with_formula(spelled_out).run(case)
        return cls(case, reference.with_formula(_rounding(spelled_out, jitter)), jitter, centre)

    def draw_until(self, draws: int) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            while self._draws < draws:
                self._draws += 1
                for key, moved in self._reference.run(self._case, self._disturb).items():
                    if key in self._centre and is_inexact(moved):
                        self._squares[key] += np.square(values_of(moved) - self._centre[key])
        found = {key: np.sqrt(squares / draws) for key, squares in self._squares.items()}
        return {key: np.broadcast_to(found[key], self._centre[key].shape) for key in found}

    def _disturb(self, arguments: Arguments) -> Arguments:
        disturbed: Arguments = map_tensors(self._jitter, arguments)
        if isinstance(grid := arguments.get("grid"), torch.Tensor):
            disturbed["grid"] = self._jitter(grid + 2) - 2  # samplers shift it before they scale it
        return disturbed


def _rounding(formula: Formula, jitter: Jitter) -> Formula:
    def rounded(arguments: Arguments) -> Any:
        python = torch._C.DispatchKey.Python
        with torch._C._SetExcludeDispatchKeyGuard(python, False), _Rounding(jitter):
            return formula(arguments)

    return rounded


class _Rounding(TorchDispatchMode):
    """Moves each new result. It calls kernels directly, past any mode of the script's."""

    def __init__(self, jitter: Jitter) -> None:
        super().__init__()
        self._jitter = jitter

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operator, kwargs = operator_of(func), kwargs or {}
        if operator.nature is Nature.COMPOSITE:
            with self:
                return operator.run_parts(args, kwargs)
        with torch._C._DisableTorchDispatch():
            result = func(*args, **kwargs)
            if operator.nature is not Nature.KERNEL or operator.written or operator.stem in EXACT:
                return result
            return map_tensors(self._jitter, result)
