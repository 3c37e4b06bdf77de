"""What one step must hand on, so that the next can be judged beside it."""

import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from probeboard.analysis.diagnose.facts import Facts
from probeboard.analysis.diagnose.noise import FLOAT32_NOISE, Noise
from probeboard.analysis.diagnose.updates import step_size
from probeboard.analysis.diagnose.weights import drift_of
from probeboard.analysis.results import Site
from probeboard.trace import Phase
from probeboard.trace.arrays import Bools, Floats

_MOST_SOURCES = 2000


@dataclass(frozen=True)
class History:
    drift: float = 0.0  # the error of the median weight
    drifted: Site | None = None  # the call that takes the weight which has drifted furthest
    cast: float = 0.0  # the roundoff of the stored weights
    precision: float = 0.0  # the roundoff of the narrowest dtype
    gradient_error: float = 0.0  # of the median gradient
    step_size: float = 0.0  # relative to the median weight, if the update was recorded
    baseline_drift: float = 0.0
    sources: list[int] = field(
        default_factory=list
    )  # a digest of each value that came from outside


def history_of(facts: Facts, noise: Noise, is_ruled: Bools, baseline: Floats | None) -> History:
    forward = noise.judged & facts.is_tensor & (facts.phase == Phase.FORWARD)
    sources = np.flatnonzero(forward & ~facts.is_output & ~noise.is_repeat)[:_MOST_SOURCES]
    gradients = noise.judged & facts.is_backward & facts.is_output & facts.is_float
    history = History(
        precision=float(facts.roundoff.max(initial=FLOAT32_NOISE)),
        gradient_error=_median(np.where(noise.choices.after_flip, 1.0, noise.carried)[gradients]),
        step_size=step_size(facts),
        sources=[digest_of(facts, row) for row in sources.tolist()],
    )
    rows = np.flatnonzero(forward & facts.is_parameter & facts.learns & ~is_ruled)
    if not len(rows) or not (drift := drift_of(facts)):
        return history
    furthest = rows[np.argmax(facts.error[rows] * facts.magnitude[rows])]
    call = int(facts.alignment.target_call[facts.node[furthest]])
    return replace(
        history,
        drift=drift,
        drifted=Site(**Site.fields_of(facts.alignment.target, call)),
        cast=_median(facts.roundoff[rows]),
        baseline_drift=0.0 if baseline is None else _median(np.nan_to_num(baseline[rows])),
    )


def digest_of(facts: Facts, row: int) -> int:
    """Equal in two steps if the target holds the same values at the same place."""
    trace, slot = facts.alignment.target, int(facts.alignment.target_slot[row])
    call = trace.slots.call[slot]
    place = (
        f"{trace.calls.module[call]} {trace.slots.form_of(slot).key} {trace.slots.checksum[slot]}"
    )
    return zlib.crc32(trace.slots.statistics[slot].tobytes(), zlib.crc32(place.encode()))


def _median(values: Floats) -> float:
    return float(np.median(values)) if len(values) else 0.0
