"""Weighs one rank's step against the recorded step before it."""

import math
import zlib
from dataclasses import dataclass, field, replace

import numpy as np

from probeboard.analysis.diagnose.attribution import Finding
from probeboard.analysis.diagnose.bounds import Case
from probeboard.analysis.diagnose.drift import step_noise
from probeboard.analysis.diagnose.rows import FLOAT32_NOISE, Rows
from probeboard.analysis.measure.sketches import SKETCH_ROUNDOFF
from probeboard.analysis.reasons import Detail, NextStep, Reason
from probeboard.analysis.reasons.outcomes import Doubt
from probeboard.analysis.results import Cause, Confidence, Site, Statement, Suspect
from probeboard.trace import Phase
from probeboard.trace.arrays import ABSENT, Floats

_MOST_SOURCES = 2000
_GROWTH = 4.0  # of healthy drift in a step, at most
_MOST_DRIFT = 0.25  # in one step
_CAST_MARGIN, _BY_BASELINE = 2.5, 3.0


@dataclass(frozen=True)
class History:
    """What one step hands on to the next."""

    step: int = 0
    is_training: bool = False
    drift: float = 0.0  # the error of the median weight
    drifted: Site | None = None  # the call that takes the weight which has drifted furthest
    cast: float = 0.0  # the roundoff of the stored weights
    precision: float = 0.0  # the roundoff of the narrowest dtype
    gradient_error: float = 0.0  # of the median gradient
    step_size: float = 0.0  # relative to the median weight, if the update was recorded
    baseline_drift: float = 0.0
    sources: list[int] = field(default_factory=list)  # a digest of each value from outside


def history_of(case: Case) -> History:
    rows, errors = case.rows, case.errors
    forward = errors.judged & rows.is_tensor & (rows.phase == Phase.FORWARD)
    sources = np.flatnonzero(forward & ~rows.is_output & ~errors.is_repeat)[:_MOST_SOURCES]
    gradients = errors.judged & rows.is_backward & rows.is_output & rows.is_float
    after = case.updates.after
    steps = case.updates.step / rows.norm[after]
    history = History(
        step=rows.target.trace.step,
        is_training=errors.drift.is_training,
        precision=float(rows.roundoff.max(initial=FLOAT32_NOISE)),
        gradient_error=_median(np.where(errors.choices.after_flip, 1.0, errors.carried)[gradients]),
        step_size=_median(steps[(rows.axes[after] > 1) & np.isfinite(steps)]),
        sources=[digest_of(rows, row) for row in sources.tolist()],
    )
    weights = np.flatnonzero(forward & rows.learns & np.isnan(case.tolerances))
    if not len(weights) or not errors.drift.median:
        return history
    furthest = weights[np.argmax(rows.error[weights] * rows.magnitude[weights])]
    call = int(rows.target.call[rows.node[furthest]])
    healthy = np.zeros(1) if case.baseline is None else np.nan_to_num(case.baseline[weights])
    return replace(
        history,
        drift=errors.drift.median,
        drifted=Site(**Site.fields_of(rows.target.trace, call)),
        cast=_median(rows.roundoff[weights]),
        baseline_drift=_median(healthy),
    )


def digest_of(rows: Rows, row: int) -> int:
    """Equal in two steps if the target holds the same values at the same place."""
    slots, slot = rows.target.trace.slots, int(rows.target.slot[row])
    place = f"{rows.target.weight_name(row)} {slots.checksum[slot]}"
    return zlib.crc32(slots.statistics[slot].tobytes(), zlib.crc32(place.encode()))


def with_history(
    findings: list[Finding], now: History, before: History | None
) -> tuple[list[Finding], list[Statement]]:
    """Add what only the passing of steps can show: stale values, and weights that part too fast.

    The second list holds doubts. Steps that were not recorded can make drift no fault, but they
    cannot vouch for it.
    """
    if before:
        stale = Statement.of(Detail.UNCHANGED, step=before.step)
        findings = [
            one.detailed(stale) if one.digest in before.sources else one for one in findings
        ]
    if now.drifted is None:
        return findings, []
    follows = before is not None and before.step == now.step - 1
    before = before or History(gradient_error=now.precision)
    given = max(_BY_BASELINE * now.baseline_drift, SKETCH_ROUNDOFF)
    possible = max(_CAST_MARGIN * now.cast + _healthy_drift(now, before), given)
    if now.drift > possible:
        suspect = Suspect.of(
            replace(now.drifted, phase="optimizer"),
            Cause.PARAMETER,
            Reason.WEIGHTS_PARTED,
            {"step": now.step, "error": now.drift, "bound": possible},
            NextStep.CHECK_OPTIMIZER if follows else NextStep.EARLIER_STEPS,
        )
        suspect = replace(suspect, confidence=Confidence.MEDIUM if follows else Confidence.LOW)
        # What else was found may be a fault of its own, or the effect of other weights.
        return [*findings, Finding(suspect, ABSENT, ABSENT, 0)], []
    # Rounding turns a share of Adam's signs, so trained weights part by about its root.
    is_training = now.is_training or before.is_training
    vouched = max(_GROWTH * before.drift + is_training * math.sqrt(now.precision), given)
    if follows or now.drift <= max(vouched, _CAST_MARGIN * now.cast):
        return findings, []
    return findings, [Statement.of(Doubt.DRIFT_UNRECORDED, step=now.step, error=now.drift)]


def _healthy_drift(now: History, before: History) -> float:
    """The most that the steps since `before` could add, had each of them an update."""
    steps = now.step - before.step
    error = before.gradient_error if steps == 1 else max(before.gradient_error, now.precision)
    noise = step_noise(error, max(before.step_size, now.step_size))
    most = _MOST_DRIFT * math.sqrt(steps) + before.drift
    return float(min(_GROWTH * steps * before.drift + steps**1.5 * noise, most))


def _median(values: Floats) -> float:
    return float(np.median(values)) if len(values) else 0.0
