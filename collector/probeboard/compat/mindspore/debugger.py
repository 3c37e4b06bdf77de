"""`PrecisionDebugger` and its callback for MindSpore."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mindspore as ms

from probeboard.collector.errors import OptionError
from probeboard.collector.graph import dump_graph_from_config
from probeboard.collector.mindspore.msadapter import Adapter
from probeboard.collector.run import Destination
from probeboard.compat.config import Config
from probeboard.compat.debugger import Debugger, Task
from probeboard.compat.seeds import seed_mindspore


class _KernelDump:
    """MindSpore follows its dump settings by itself, and counts the steps too."""

    step = 0

    def resume(self, models: Sequence[Any]) -> None: ...

    def suspend(self) -> None: ...

    def next_step(self) -> None: ...

    def close(self) -> None: ...


class PrecisionDebugger(Debugger):
    adapter = Adapter()
    other_tasks = {"grad_probe": "probeboard.compat.grad_probe"}  # noqa: RUF012
    seed_all = seed_mindspore

    def _make_task(self, config: Config, destination: Destination) -> Task:
        for key in filter(config.section.get, ("slice", "request_id", "online_run_ut")):
            raise OptionError(f"{config.file}: {key} is only for PyTorch, as in msprobe.")
        if config.level != "L2" and config.task != "exception_dump":
            return super()._make_task(config, destination)
        dump_graph_from_config({**config.values, "level": "L2"})
        return _KernelDump()


class MsprobeStep(ms.train.Callback):  # type: ignore[misc]
    """Starts, stops and steps the debugger for `Model.train`."""

    def __init__(self, debugger: PrecisionDebugger) -> None:
        super().__init__()
        self.debugger = debugger

    def on_train_step_begin(self, run_context: Any) -> None:
        self.debugger.start(self.debugger._models or _network_of(run_context.original_args()))

    def on_train_step_end(self, run_context: Any) -> None:
        self.debugger.stop()
        self.debugger.step()

    def __exit__(self, *_: object) -> None:
        self.debugger.stop()


def _network_of(training: Any) -> Any:
    """The network that `Model` was given, without the cell that adds the loss."""
    return getattr(training.network, "backbone_network", training.network)
