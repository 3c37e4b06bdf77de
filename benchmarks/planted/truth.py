"""Whether a fault moves an outcome beyond rounding, measured with plain hooks and no tool."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache

import torch
from torch.utils._pytree import tree_leaves

from benchmarks.planted.runs import Run, Training

BROKEN = 3  # a fault must move an outcome by this many times its healthy error
_FLOAT32_NOISE = 1e-6

_Outcomes = dict[tuple[int, str], torch.Tensor]  # by step


def prominence(run: Run) -> float:
    """The most by which a run's faults move an outcome, over that outcome's healthy error."""
    healthy = replace(run.healthy, golden_precision="fp32")
    exact, rounded, faulty = _cached(healthy.golden), _cached(healthy), _outcomes(run)
    ratios = [
        _error(faulty.get(key), rounded[key]) / max(rounding, _FLOAT32_NOISE)
        for key, expected in exact.items()
        if math.isfinite(rounding := _error(rounded.get(key), expected))
    ]
    return max(ratios, default=math.inf)  # a case is not excused for being hard to measure


def _outcomes(run: Run) -> _Outcomes:
    """Of each recorded step: the model's result, all its gradients, and all its updates."""
    training, found, results, step = Training(run), {}, [], 0
    weights = list(training.model.parameters())
    training.model.register_forward_hook(lambda _, __, result: results.append(result))

    @contextmanager
    def measured() -> Iterator[None]:
        nonlocal step
        before = _flat(weights) if step in run.steps and run.optimizer else None
        yield
        if step in run.steps:
            found[step, "result"] = _flat(tree_leaves(results[-1])[:1])
            if not run.evaluates:
                gradients = (w.grad if w.grad is not None else 0 * w for w in weights)
                found[step, "gradients"] = _flat(gradients)
            if before is not None:
                found[step, "updates"] = _flat(weights) - before
        results.clear()
        step += 1

    training.train(measured)
    return found


_cached = lru_cache(maxsize=2)(_outcomes)


def _flat(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    return torch.cat([one.detach().float().flatten() for one in tensors])


def _error(actual: torch.Tensor | None, expected: torch.Tensor) -> float:
    if actual is None or actual.shape != expected.shape:
        return math.inf
    size = torch.linalg.vector_norm(expected, dtype=torch.float64).clamp_min(1e-30)
    error = float(torch.linalg.vector_norm(actual - expected, dtype=torch.float64) / size)
    return error if math.isfinite(error) else math.inf
