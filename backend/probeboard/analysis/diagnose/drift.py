"""How far training has parted the two runs' weights.

Drift is measured on the weights themselves. A step's number says only that others came before it.
"""

import math
from dataclasses import dataclass

import numpy as np

from probeboard.analysis.diagnose.rows import FLOAT32_NOISE, UNDERSTATED, Rows
from probeboard.trace import Phase
from probeboard.trace.arrays import Bools

_STEP_SIZE = 0.1  # the most by which a healthy step moves a weight, relative to it
_CAST_ERROR = 0.65  # of the roundoff: the most that a cast alone leaves in the median matrix


@dataclass(frozen=True)
class Drift:
    is_training: bool  # this step runs backward or an optimizer
    is_trained: bool  # updates came before this step
    updated: Bools  # by row: an update came before it, in this step or earlier
    median: float  # the error of the median matrix; a bias may be all update
    hidden: float  # the element-wise drift that statistics may not show


def measure_drift(rows: Rows) -> Drift:
    is_training = bool((rows.node_phase != Phase.FORWARD).any())
    matrices = rows.learns & rows.comparable & (rows.axes > 1) & (rows.phase == Phase.FORWARD)
    median = cast = 0.0
    if matrices.any():
        median = float(np.median(rows.error[matrices]))
        target, golden = rows.alignment.slot_columns("roundoff", 0.0)
        cast = _CAST_ERROR * float(np.median((rows.roundoff * (target != golden))[matrices]))
    is_later = max(run.trace.step for run in rows.runs) > 0 and not rows.is_checkpoint
    is_trained = is_later and (is_training or median > cast)
    updated = is_trained | np.maximum.accumulate(rows.phase == Phase.OPTIMIZER)
    if not is_trained:
        return Drift(is_training, False, updated, 0.0, 0.0)
    hidden = max(UNDERSTATED * median, step_noise(rows.roundoff.max(initial=0.0)) / 2)
    return Drift(is_training, True, updated, median, hidden)


def step_noise(gradient_error: float, step_size: float = 0.0) -> float:
    """How far one step can part healthy weights. Adam follows the signs of the gradients."""
    return max(_STEP_SIZE, 3 * step_size) * math.sqrt(max(gradient_error, FLOAT32_NOISE))
