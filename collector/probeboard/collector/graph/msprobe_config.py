"""msprobe's config.json at level L2, as the options of `dump_graph`."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from probeboard.collector.graph.settings import dump_graph
from probeboard.core.errors import InputError, ProbeboardError

_TASKS = {
    "tensor": "tensors",
    "statistics": "statistics",
    "overflow_check": "overflow",
    "exception_dump": "exception",
}
_VALUES = {("input",): "inputs", ("output",): "outputs"}
# Options that MindSpore's dump of single kernels lacks, with the values that ask for nothing.
_UNSUPPORTED: dict[str, object] = {"scope": [], "file_format": "npy", "check_mode": "all"}


def dump_graph_from_config(
    config: str | os.PathLike[str] | Mapping[str, Any], *, device: str | None = None
) -> Path:
    """Like `dump_graph`, for an msprobe config or the path of one."""
    if isinstance(config, Mapping):
        return _apply(config, device)
    try:
        return _apply(json.loads(Path(config).read_bytes()), device)
    except (OSError, ValueError, ProbeboardError) as error:
        raise InputError(config, str(error)) from None


def _apply(config: object, device: str | None) -> Path:
    if not isinstance(config, Mapping) or not config.get("dump_path"):
        raise ProbeboardError("the config has no dump_path")
    task = str(config.get("task", "statistics"))
    if task not in _TASKS:
        raise ProbeboardError(f"graph mode has the tasks {', '.join(_TASKS)}, and not {task}")
    if config.get("level", "L2") != "L2":
        raise ProbeboardError(f"a graph is dumped at level L2, and not at {config['level']}")
    options = config.get(task) or {}
    for name, default in _UNSUPPORTED.items():
        if (options.get(name) or default) != default:
            raise ProbeboardError(f"graph mode does not support {name} {options[name]!r}")
    modes = tuple(options.get("data_mode") or ["all"])
    if not set(modes) <= {"all", "input", "output"}:
        raise ProbeboardError(f"graph mode's data_mode is all, input or output, not {list(modes)}")
    summary = options.get("summary_mode") or "statistics"
    return dump_graph(
        config["dump_path"],
        _TASKS[task],
        steps=config.get("step") or (),
        cards=config.get("rank") or (),
        kernels=options.get("list") or (),
        values=_VALUES.get(modes, "all"),
        statistics=[]
        if summary == "statistics"
        else [summary]
        if isinstance(summary, str)
        else summary,
        statistics_on_device=options.get("device") == "device",
        overflow_limit=max(options.get("overflow_nums", 1), 0),
        device=device,
    )
