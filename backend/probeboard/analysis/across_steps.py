"""Weighs one rank's step against the recorded step before it."""

from dataclasses import replace

from probeboard.analysis.diagnose import Finding, History
from probeboard.analysis.diagnose.weights import step_noise
from probeboard.analysis.measure.sketches import SKETCH_ROUNDOFF
from probeboard.analysis.reasons import Detail, NextStep, Reason
from probeboard.analysis.results import Cause, Confidence, Statement, Suspect
from probeboard.trace.arrays import ABSENT

_GROWTH = 4.0  # of healthy drift in a step, at most
_MOST_DRIFT = 0.25  # beyond this the runs are different models, however they came to be


def with_history(
    findings: list[Finding], step: int, now: History, earlier: tuple[int, History] | None
) -> list[Finding]:
    """Add what only the passing of steps can show: stale values, and weights that part too fast."""
    if earlier:
        stale = Statement.of(Detail.UNCHANGED, step=earlier[0])
        findings = [
            one.detailed(stale) if one.digest in earlier[1].sources else one for one in findings
        ]
    bound = _drift_bound(step, now, earlier)
    if now.drifted is None or now.drift <= bound:
        return findings
    follows = earlier is not None and earlier[0] == step - 1
    suspect = Suspect.of(
        replace(now.drifted, phase="optimizer"),
        Cause.PARAMETER,
        Reason.WEIGHTS_PARTED,
        {"step": step, "error": now.drift, "bound": bound},
        NextStep.CHECK_OPTIMIZER if follows else NextStep.EARLIER_STEPS,
    )
    suspect = replace(suspect, confidence=Confidence.MEDIUM if follows else Confidence.LOW)
    # What else was found may be a fault of its own, or the effect of other weights.
    return [*findings, Finding(suspect, ABSENT, ABSENT, 0)]


def _drift_bound(step: int, now: History, earlier: tuple[int, History] | None) -> float:
    start, before = earlier or (0, History(gradient_error=now.precision))
    steps = step - start
    error = before.gradient_error if steps == 1 else max(before.gradient_error, now.precision)
    healthy = _GROWTH * steps * before.drift + steps**1.5 * step_noise(
        error, max(before.step_size, now.step_size)
    )
    explained = 2.5 * now.cast + min(healthy, _MOST_DRIFT + before.drift)
    return max(explained, 3 * now.baseline_drift, SKETCH_ROUNDOFF)
