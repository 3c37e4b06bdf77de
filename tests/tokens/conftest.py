import itertools

import pytest
import torch

import probeboard
from probeboard.collector import Probe


@pytest.fixture
def record(tmp_path):
    """Captures one step of `work(model)`, with no gradients unless it `trains`."""
    numbers = itertools.count()

    def record(model, work, *, trains=False, **options):
        path = tmp_path / str(next(numbers))
        with Probe(model, path, **options) as probe, probe.step(), torch.set_grad_enabled(trains):
            work(model)
        return path

    return record


@pytest.fixture
def judged(record):
    """Compares `target(model)` with `golden(model)`. `model` may be a pair."""

    def judged(model, target, golden, **options):
        models = model if isinstance(model, tuple) else (model, model)
        paths = [
            record(one, work, **options) for one, work in zip(models, (target, golden), strict=True)
        ]
        return probeboard.compare(*paths)

    return judged
