"""Records a training run. Nothing here imports a framework before it is handed a model."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from probeboard.collector.errors import NonFiniteError, OptionError
    from probeboard.collector.monitor import Monitor
    from probeboard.collector.opcheck import OpCheck
    from probeboard.collector.probe import Probe
    from probeboard.collector.seeds import seed_all

__all__ = ["Monitor", "NonFiniteError", "OpCheck", "OptionError", "Probe", "seed_all"]

_HOMES = {
    "Monitor": "monitor",
    "NonFiniteError": "errors",
    "OpCheck": "opcheck",
    "OptionError": "errors",
    "Probe": "probe",
    "seed_all": "seeds",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
