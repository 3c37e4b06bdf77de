"""What `msprobe.pytorch` gives."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from probeboard.compat.config import NEEDS_TOOLKIT, UNSUPPORTED, refusal
from probeboard.compat.pytorch.debugger import PrecisionDebugger, module_dump, module_dump_end
from probeboard.compat.seeds import seed_pytorch as seed_all

__all__ = ["PrecisionDebugger", "module_dump", "module_dump_end", "seed_all"]

_HOMES = {
    "PtdbgDispatch": "probeboard.collector.opcheck.msprobe",
    "TrainerMon": "probeboard.compat.monitoring",
}
_IN_GRAPHS = f"{NEEDS_TOOLKIT}. Run the model in eager mode, as vLLM does with --enforce-eager"
_REFUSED = {
    **dict.fromkeys(("AclGraphDumper", "acl_save"), _IN_GRAPHS),
    **dict.fromkeys(("set_fx_dump_config", "set_ge_dump_config"), _IN_GRAPHS),
    "random_save": f"is one that {UNSUPPORTED}",
}


def __getattr__(name: str) -> Any:
    if name in _REFUSED:
        return refusal(name, _REFUSED[name])
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
