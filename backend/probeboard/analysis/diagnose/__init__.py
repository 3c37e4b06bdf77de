"""Tells rounding from faults, and the call where a fault is born from those that inherit it.

1. Evidence: `rows` and `dataflow` say what each compared value is, and where it came from.
   `rewrites` sets aside the intermediate values of code that the runs write differently.
2. Propagation: `conditioning`, `propagation` and `drift` say what a healthy run would show.
3. Rules: `bounds` turns that into a tolerance for each row, and `trial` raises the `alarms`.
4. Attribution: `cancellation` and `attribution` choose and rank the faults, `suspects` words them.

`outcomes` then says whether silence has earned a pass. `diagnosis` runs the stages in order.
"""

from probeboard.analysis.diagnose.attribution import Finding
from probeboard.analysis.diagnose.bounds import UNBOUNDED
from probeboard.analysis.diagnose.diagnosis import Diagnosis, Status, diagnose
from probeboard.analysis.diagnose.history import History, with_history

__all__ = ["UNBOUNDED", "Diagnosis", "Finding", "History", "Status", "diagnose", "with_history"]
