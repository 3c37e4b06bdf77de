"""What `msprobe.mindspore` gives."""

from probeboard.compat.mindspore.debugger import MsprobeStep, PrecisionDebugger
from probeboard.compat.monitoring import TrainerMon
from probeboard.compat.seeds import seed_all

__all__ = ["MsprobeStep", "PrecisionDebugger", "TrainerMon", "seed_all"]
