"""What `msprobe.mindspore` gives."""

from probeboard.compat.config import NEEDS_TOOLKIT, refusal
from probeboard.compat.mindspore.debugger import MsprobeStep, PrecisionDebugger
from probeboard.compat.monitoring import TrainerMon
from probeboard.compat.seeds import seed_mindspore as seed_all

__all__ = ["MsprobeStep", "PrecisionDebugger", "TrainerMon", "seed_all"]

# They steer the dump of a graph that is compiled for Ascend.
MsprobeInitStep, save, save_grad, step = (
    refusal(name, NEEDS_TOOLKIT) for name in ("MsprobeInitStep", "save", "save_grad", "step")
)
