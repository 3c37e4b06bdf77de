"""Finds the module at fault when a model's numbers go wrong.

    result = probeboard.compare("dumps/target", "dumps/golden")

These names load at first use, so that a training process imports only the collector.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from pkgutil import extend_path
from typing import TYPE_CHECKING

from probeboard.core.errors import InputError, ProbeboardError

# In an editable install, the package's portions lie in four folders.
__path__[:] = extend_path(list(__path__), __name__)

if TYPE_CHECKING:
    from probeboard.experiments import compare_models
    from probeboard.library.comparison import Comparison, compare
    from probeboard.library.report import Report
    from probeboard.library.single_run import (
        HealthCheck,
        OperatorCheck,
        Overflow,
        RankCheck,
        check_health,
        check_operators,
        check_ranks,
        find_overflow,
    )

__all__ = [
    "Comparison",
    "HealthCheck",
    "InputError",
    "OperatorCheck",
    "Overflow",
    "ProbeboardError",
    "RankCheck",
    "Report",
    "check_health",
    "check_operators",
    "check_ranks",
    "compare",
    "compare_models",
    "find_overflow",
]

_MODULES = {
    "Comparison": "library.comparison",
    "Report": "library.report",
    "compare": "library.comparison",
    "compare_models": "experiments",
}


def _load(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if find_spec(f"{__name__}.library") is None:
        raise ImportError(
            f"probeboard.{name} needs the whole of Probeboard, and only probeboard-collector is "
            "installed. Uninstall it, and install all of Probeboard as its README says"
        )
    return getattr(import_module(f"{__name__}.{_MODULES.get(name, 'library.single_run')}"), name)


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name
    __getattr__ = _load
