"""msprobe's `TrainerMon`, for any framework."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from probeboard.collector.errors import OptionError
from probeboard.collector.monitor import Monitor
from probeboard.collector.notices import logger
from probeboard.collector.options import count, count_from, one_of
from probeboard.compat.config import read_object

_EXPORTS = {"csv": ["csv"], "tensorboard": ["tensorboard"], "api": []}
_COUNTS = {"start_step": 0, "step_interval": 1, "collect_times": 10**8}
# What the monitor always records, or what only shaped msprobe's own files.
_NEEDLESS = frozenset(
    """
    wg_distribution param_distribution mv_distribution ur_distribution forward_only backward_only
    ndigits eps squash_name step_count_per_record alert
    """.split()  # noqa: SIM905
)
_USED = {"format", "ops", "targets", "xy_distribution", "all_xy", "module_ranks", *_COUNTS}


class TrainerMon:
    """Writes to the folder in MONITOR_OUTPUT_DIR, or to ./monitor_output."""

    def __init__(
        self,
        config_file_path: str | Path,
        process_group: object = None,
        params_have_main_grad: bool = True,
        opt_ty: object = None,
    ) -> None:
        """Only the file matters. The rest is found out from the model and the optimizer."""
        try:
            config = read_object(Path(config_file_path))
            self._options = _options(config)
        except OptionError as error:
            raise OptionError(f"{config_file_path}: {error}") from None
        if lost := [key for key in config if config[key] and key not in _USED | _NEEDLESS]:
            logger.warning("Probeboard: %s: not supported: %s.", config_file_path, ", ".join(lost))
        self._folder = os.environ.get("MONITOR_OUTPUT_DIR", "monitor_output")
        self._optimizer: object = None
        self._monitor: Monitor | None = None

    def set_monitor(
        self,
        model: Any,
        optimizer: Any = None,
        grad_acc_steps: int = 1,
        tp_group: object = None,
        dp_group: object = None,
        start_iteration: int = 0,
    ) -> None:
        """Monitor the run until the script ends."""
        self.close()
        optimizer = self._optimizer if optimizer is None else optimizer
        options = {"first_step": start_iteration, **self._options}
        self._monitor = Monitor(model, optimizer, self._folder, **options)

    monitor_gnorm_with_ad = set_monitor

    def set_wrapped_optimizer(self, optimizer: object) -> None:
        self._optimizer = optimizer

    def close(self) -> None:
        if self._monitor is not None:
            self._monitor.close()


def _options(config: dict[str, Any]) -> dict[str, Any]:
    format, targets = config.get("format", "csv"), config.get("targets") or {}
    one_of(*_EXPORTS)("format", format)
    start, interval, times = (count(key, config.get(key, usual)) for key, usual in _COUNTS.items())
    count_from(1)("step_interval", interval)
    # A target may begin with the number of its pipeline stage, as in `0:layers.1`.
    named = [str(name).rpartition(":")[2] for name in targets]
    modules = ["*"] if config.get("all_xy") or not named else named
    return {
        "steps": range(start, start + interval * times, interval),
        "ranks": config.get("module_ranks") or None,
        "modules": modules if config.get("xy_distribution") else [],
        "statistics": any(op != "norm" for op in config.get("ops") or ()),
        "export": _EXPORTS[format],
    }
