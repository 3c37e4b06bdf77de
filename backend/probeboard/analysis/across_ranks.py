"""Weighs the findings of one step's ranks against each other."""

from collections.abc import Mapping, Sequence

from probeboard.analysis import causality
from probeboard.analysis.diagnose import Finding
from probeboard.analysis.results import Cause


def first_hand_findings(
    findings: Mapping[int, Sequence[Finding]], events: Mapping[int, Sequence[causality.Event]]
) -> list[Finding]:
    """Drop what a rank found after it heard from one that had already diverged."""
    origins = {rank: min(f.position for f in found) for rank, found in findings.items() if found}
    reached = causality.first_reached(causality.link(events), origins)
    everything = [
        (place, finding, finding.position < reached.get(rank, finding.position + 1))
        for rank, found in findings.items()
        for place, finding in enumerate(found)
    ]
    kept = [
        (not is_first_hand, place, finding.position, finding)
        for place, finding, is_first_hand in everything
        if is_first_hand or finding.suspect.kind in (Cause.PARAMETER, Cause.ARGUMENT)
    ]
    ranked = [entry[-1] for entry in sorted(kept, key=lambda entry: entry[:-1])]
    return ranked or [finding for _, finding, _ in everything]
