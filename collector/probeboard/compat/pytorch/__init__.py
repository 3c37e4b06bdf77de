"""What `msprobe.pytorch` gives."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from probeboard.compat.pytorch.debugger import PrecisionDebugger, module_dump, module_dump_end
from probeboard.compat.seeds import seed_all

__all__ = ["PrecisionDebugger", "module_dump", "module_dump_end", "seed_all"]

_HOMES = {
    "PtdbgDispatch": "probeboard.collector.opcheck.msprobe",
    "TrainerMon": "probeboard.compat.monitoring",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
