"""Whether a fault rises above rounding, measured with plain hooks and no tool."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from benchmarks.planted.runs import Change, Run, Training

ABOVE_ROUNDING = 3  # a fault must multiply the error of its module's results by this
_FLOAT32_NOISE = 1e-6


def prominence(run: Run) -> float:
    """The most by which the fault multiplies the error of one of its module's results."""
    assert run.fault
    golden, healthy, faulty = (
        _results(one, run.fault) for one in (run.golden, replace(run, fault=None), run)
    )
    ratios = [
        _error(faulty.get(key), expected) / max(rounding, _FLOAT32_NOISE)
        for key, expected in golden.items()
        if math.isfinite(rounding := _error(healthy.get(key), expected))
    ]
    return max(ratios, default=math.inf)  # a case is not excused for being hard to measure


def _results(run: Run, fault: Change) -> dict[object, torch.Tensor]:
    """The module's outputs and buffers, its gradients, or its updates, by the fault's phase."""
    training, results = Training(run), {}
    module = training.model.get_submodule(fault.module)

    def keep(kind: str, values: Any) -> None:
        count = sum(key[0] == kind for key in results)
        for place, value in enumerate(tree_leaves(values)):
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                results[kind, count + place] = value.detach().double().clone()

    def watch_gradient(_: Any, inputs: tuple[Any, ...]) -> None:
        if inputs[0].requires_grad:
            inputs[0].register_hook(lambda gradient: keep("input gradient", gradient))

    if fault.phase == "forward":
        module.register_forward_hook(lambda _, __, outputs: keep("output", outputs))
    elif fault.phase == "backward":
        module.register_forward_pre_hook(watch_gradient)
    start = [weight.detach().double() for weight in module.parameters()]
    training.train()
    if fault.phase == "forward":
        keep("buffer", list(module.buffers()))
    elif fault.phase == "backward":
        keep("gradient", [weight.grad for weight in module.parameters()])
    else:
        keep("update", [now - was for now, was in zip(module.parameters(), start, strict=True)])
    return results


def _error(actual: torch.Tensor | None, expected: torch.Tensor) -> float:
    if actual is None or actual.shape != expected.shape:
        return math.inf
    error = float((actual - expected).norm() / expected.norm().clamp_min(1e-30))
    return error if math.isfinite(error) else math.inf
