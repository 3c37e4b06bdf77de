"""The monitor's view of a PyTorch run."""

from __future__ import annotations

from probeboard.collector.monitor.pytorch.passes import Passes
from probeboard.collector.monitor.pytorch.steps import Steps
from probeboard.collector.monitor.pytorch.training import Training
from probeboard.collector.monitor.watch import Watch

__all__ = ["Training", "attach"]


def attach(training: Training, watch: Watch) -> None:
    passes = Passes(training, watch)
    for part in (passes, Steps(training, watch, passes.end_step)):
        watch.hooks.callback(part.detach)
        part.attach()
