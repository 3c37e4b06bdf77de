"""msprobe's task `grad_probe`, as a monitor that also probes whole gradients."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from probeboard.collector.frameworks import adapter_for
from probeboard.collector.monitor import Monitor
from probeboard.collector.monitor.options import MonitorOptions
from probeboard.collector.options import Numbers, Patterns, check_names, one_of
from probeboard.collector.run import Destination

_DEFAULTS = {"grad_level": "L1", "param_list": [], "bounds": [-1, 0, 1]}


def for_task(
    task: str,
    keys: Mapping[str, Any],
    destination: Destination,
    steps: Numbers | None,
    ranks: Numbers | None,
) -> GradProbe:
    check_names(keys, _DEFAULTS, f"{task}.")
    level, names, bounds = ({**_DEFAULTS, **keys}[key] for key in _DEFAULTS)
    one_of("L0", "L1", "L2")(f"{task}.grad_level", level)
    Patterns(f"{task}.param_list", names)
    MonitorOptions(histogram=bounds)
    options = {
        "path": destination.folder,
        "server": destination.server,
        "name": destination.name,
        "checksums": level == "L0",
        "signs": level != "L0" and (names or True),
        "histogram": bounds if level == "L2" else (),
    }
    return GradProbe(partial(Monitor, steps=steps, ranks=ranks, modules=[], **options))


class GradProbe:
    """The optimizer counts the steps, so the debugger's `stop` and `step` have nothing to do."""

    def __init__(self, make_monitor: Callable[..., Monitor]) -> None:
        self.step = 0
        self._make_monitor = make_monitor
        self._monitor: Monitor | None = None
        self._stop_waiting: Callable[[], None] | None = None

    def resume(self, models: Sequence[Any]) -> None:
        """PyTorch scripts hand over their model, and MindSpore scripts their optimizer."""
        if self._monitor or self._stop_waiting or not models:
            return
        if adapter_for(models).name != "pytorch":
            self._start(models, models[0])
            return
        from probeboard.collector.pytorch.optimizers import watch_beginnings

        self._stop_waiting = watch_beginnings(partial(self._start, models))

    def suspend(self) -> None:
        pass

    def next_step(self) -> None:
        pass

    def close(self) -> None:
        if self._stop_waiting:
            self._stop_waiting()
        if self._monitor:
            self._monitor.close()

    def _start(self, models: Sequence[Any], optimizer: Any) -> None:
        if self._monitor is None:
            self._monitor = self._make_monitor(models, optimizer, first_step=self.step)
