"""Adds what `compare_models` measured, and wrote into a capture, to the capture's suspects."""

from dataclasses import replace

from probeboard.analysis.reasons.experiments import Proof
from probeboard.analysis.results import LayerCost, Statement, Suspect, json_number
from probeboard.trace.experiments import Experiments

# Replacing a healthy module takes away its rounding too, which can be a tenth of the error.
CONFIRMING = 0.2


def proven(suspect: Suspect, experiments: Experiments) -> Suspect:
    for one in experiments.replacements:
        if (one.suspect, one.phase) != (suspect.module, suspect.phase):
            continue
        said = Statement.of(
            Proof.REPLACING_REMOVES,
            module=one.replaced,
            outcome=one.outcome,
            share=_percent(one.impact),
        )
        suspect = suspect.detailed(said)
        if is_last := (one.impact_last or 0) >= CONFIRMING:
            share = _percent(one.impact_last or 0)
            suspect = suspect.detailed(Statement.of(Proof.REPLACING_LAST_REMOVES, share=share))
        return replace(suspect, impact=one.impact, confirmed=is_last or one.impact >= CONFIRMING)
    return suspect


def ranking(experiments: Experiments) -> list[LayerCost]:
    costs = sorted(experiments.costs, key=lambda cost: -cost[2])
    return [LayerCost(module, outcome, json_number(error)) for module, outcome, error in costs]


def _percent(share: float) -> int:
    return round(100 * share)
