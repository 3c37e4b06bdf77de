"""msprobe's names for checking operators: `PtdbgDispatch`, and the tasks of its config.json."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from probeboard.collector.errors import OptionError
from probeboard.collector.opcheck.check import OpCheck
from probeboard.collector.opcheck.options import Options
from probeboard.collector.opcheck.session import Session
from probeboard.collector.options import (
    Numbers,
    Patterns,
    check_names,
    checks_keywords,
    count,
    one_of,
)
from probeboard.collector.run import Destination
from probeboard.core.operators import canonical_name

_PERTURBATIONS = {
    "improve_precision": "precision",
    "add_noise": "noise",
    "bit_noise": "bit",
    "change_value": "swap",
    "no_change": "repeat",
    "to_cpu": "cpu",
}
_ACCURACY_KEYS = ("white_list", "black_list", "error_data_path")
_BENCHMARK_CHOICES: dict[str, tuple[object, ...]] = {
    "fuzz_device": ("npu", "cpu"),
    "pert_mode": tuple(_PERTURBATIONS),
    "handler_type": ("check", "fix"),
    "fuzz_level": ("L1",),
    "fuzz_stage": ("forward", "backward"),
    "if_preheat": (False, True),
}
_BENCHMARK_KEYS = ("scope", "list", "preheat_step", "max_sample", *_BENCHMARK_CHOICES)
# msprobe's lists name functions. These run as kernels whose names do not hold theirs.
_KERNELS = {
    "linear": ("aten.addmm", "aten.mm"),
    "matmul": ("aten.mm", "aten.bmm", "aten.mv", "aten.dot"),
    "cross_entropy": ("log_softmax", "nll_loss"),
    "interpolate": ("upsample",),
    "dropout": ("dropout", "bernoulli"),
    "scaled_dot_product_attention": ("scaled_dot_product",),
    **{f"conv{kind}{n}d": ("convolution",) for kind in ("", "_transpose") for n in (1, 2, 3)},
}
_API = re.compile(r"(?:Functional|Torch|Tensor|NPU|Aten)\.(\w+)(?:\.\d+.*)?|(\w+)")
_DUMP_MODES = {"OFF": "none", "auto": "failing", "all": "all", "list": None}


class PtdbgDispatch(OpCheck):
    """`debug` is accepted and does nothing. The report goes to `dump_path/probeboard[_tag]`."""

    @checks_keywords
    def __init__(
        self,
        dump_mode: str = "OFF",
        api_list: Sequence[str] | None = None,
        debug: bool = False,
        dump_path: str | os.PathLike[str] | None = None,
        tag: str | None = None,
        process_num: int = 0,
    ) -> None:
        one_of(*_DUMP_MODES)("dump_mode", dump_mode)
        count("process_num", process_num)
        if dump_path is None:
            raise OptionError("dump_path is missing. It takes the folder for the report.")
        super().__init__(
            Path(dump_path, f"probeboard_{tag}" if tag else "probeboard"),
            workers=process_num,
            save=_DUMP_MODES[dump_mode] or _kernels("api_list", api_list or []) or "none",
        )


def for_task(
    task: str,
    keys: Mapping[str, Any],
    destination: Destination,
    steps: Numbers | None,
    ranks: Numbers | None,
) -> Session:
    allowed = _BENCHMARK_KEYS if task == "free_benchmark" else _ACCURACY_KEYS
    check_names(keys, allowed, f"{task}.")
    if task == "free_benchmark":
        options = _benchmark_options(keys, steps, ranks)
    else:
        include, exclude = (_patterns(f"{task}.{key}", keys.get(key, [])) for key in allowed[:2])
        options = Options(include=include, exclude=exclude, steps=steps, ranks=ranks)
    return Session(destination, options, counts_steps=False)


def _benchmark_options(
    keys: Mapping[str, Any], steps: Numbers | None, ranks: Numbers | None
) -> Options:
    chosen = {key: keys.get(key, allowed[0]) for key, allowed in _BENCHMARK_CHOICES.items()}
    for key, value in chosen.items():
        one_of(*_BENCHMARK_CHOICES[key])(f"free_benchmark.{key}", value)
    if keys.get("scope"):
        raise OptionError(
            "free_benchmark.scope is not supported. Name operators or modules in list."
        )
    include = _patterns("free_benchmark.list", keys.get("list", []))
    is_fix = chosen["handler_type"] == "fix"
    return Options(
        include=include,
        phases=("forward",) if chosen["fuzz_stage"] == "forward" else ("forward", "backward"),
        steps=steps,
        ranks=ranks,
        perturb=_PERTURBATIONS[chosen["pert_mode"]],
        warmup=keys.get("preheat_step", 15) if chosen["if_preheat"] else 0,
        fix=(include or Patterns("fix", "*")) if is_fix else None,
    )


def _patterns(option: str, names: Any) -> Patterns | None:
    kernels = _kernels(option, names)
    return Patterns(option, kernels) if kernels else None


def _kernels(option: str, names: Any) -> list[str]:
    if not isinstance(names, (list, tuple)) or not all(isinstance(name, str) for name in names):
        raise OptionError(f"{option} is {names!r}. It takes a list of names.")
    found: list[str] = []
    for name in names:
        api = _API.fullmatch(name)
        stem = canonical_name(api[1] or api[2]) if api else name
        found += _KERNELS.get(stem, (stem,))
    return found
