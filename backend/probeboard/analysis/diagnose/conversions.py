"""Names a converter's fault: a fused weight with the right rows in the wrong order.

No model reads a checkpoint here, so its order is held to custom, and to that of its other layers.
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np

from probeboard.analysis.align import Alignment
from probeboard.analysis.align.matching import Fusion
from probeboard.analysis.diagnose.attribution import Finding
from probeboard.analysis.reasons import Parameter
from probeboard.analysis.reasons.conversions import Conversion
from probeboard.analysis.results import Cause, Confidence, Statement, Suspect
from probeboard.trace.arrays import Bools

# The customary order of the parts, by their names.
_ORDERS = [
    [re.compile(rf"(\b|_)({names})(\b|_)") for names in order]
    for order in (("w?q|query", "w?k|key", "w?v|value"), ("gate|w1", "up|w3"))
]
_BY_HEAD_GROUPS, _END_TO_END = "linear_qkv", "qkv_proj"  # as Megatron and vLLM name them


def converter_finding(
    alignment: Alignment, fusion: Fusion, row: int, is_swapped: bool, *details: Statement
) -> Finding:
    """At the call that the row belongs to."""
    reasons = (
        (Conversion.HALVES_INTERLEAVED_WRONGLY, Conversion.HALVES_SWAPPED)
        if len(fusion.parts) == 2
        else (Conversion.HEADS_GROUPED_WRONGLY, Conversion.PROJECTIONS_SWAPPED)
    )
    node = int(alignment.node[row])
    call, slot = int(alignment.target_call[node]), int(alignment.target_slot[row])
    suspect = replace(
        Suspect.at(
            alignment.target, call, Cause.PARAMETER, reasons[is_swapped], _names(fusion), slot
        ),
        next_step=Statement.of(Conversion.CHECK_CONVERTER),
        confidence=Confidence.HIGH,
    )
    return Finding(suspect.detailed(*details), node, row, call)


def misarranged_weights(
    alignment: Alignment, agrees: Bools
) -> tuple[list[Finding], list[Statement]]:
    """Findings and doubts for two checkpoints. `agrees` is by row."""
    arrangements, findings, doubts = alignment.arrangements, [], []
    peers: dict[tuple[str, int], Counter[int]] = defaultdict(Counter)
    for fusion, arrangement in arrangements.items():
        peers[_kind(fusion)][arrangement.groups] += 1
    weights = (
        one for one in alignment.merges if len(alignment.target.slots.shape[one.target_slot]) == 2
    )
    for merge in weights:
        fusion, row = merge.fusion, int(np.argmax(alignment.target_slot == merge.target_slot))
        if fusion not in arrangements or not agrees[row]:
            continue
        (order, groups), counts = arrangements[fusion], peers[_kind(fusion)]
        wants_groups = _name(fusion.fused) == _BY_HEAD_GROUPS
        usual = max(counts, key=lambda one: (wants_groups and one > 1, counts[one], -one))
        customary = _in_customary_order(fusion.parts)
        if customary and [fusion.parts[one] for one in order] != customary:
            findings.append(converter_finding(alignment, fusion, row, True))
        elif groups != usual:
            how = Conversion.JOINED_END_TO_END if groups == 1 else Conversion.JOINED_IN_GROUPS
            detail = Statement.of(how, **({"count": groups} if groups > 1 else {}))
            findings.append(converter_finding(alignment, fusion, row, False, detail))
        elif wants_groups and groups == 1:
            doubts.append(Statement.of(Conversion.GROUPING_UNCONFIRMED, **_names(fusion)))
        elif groups > 1 and (len(fusion.parts) == 2 or _name(fusion.fused) == _END_TO_END):
            names = _names(fusion) | {"count": groups}
            doubts.append(Statement.of(Conversion.GROUPS_UNCONFIRMED, **names))
    return findings, doubts[:1]


def _kind(fusion: Fusion) -> tuple[str, int]:
    """A vision tower's attention is no peer of the language model's."""
    return re.sub(r"\.\d+", "", fusion.fused), len(fusion.parts)


def _in_customary_order(parts: tuple[str, ...]) -> list[str] | None:
    for patterns in _ORDERS:
        ordered = [part for pattern in patterns for part in parts if pattern.search(_name(part))]
        if sorted(ordered) == sorted(parts):
            return ordered
    return None


def _names(fusion: Fusion) -> dict[str, Parameter]:
    parts = _in_customary_order(fusion.parts) or fusion.parts
    return {"fused": _name(fusion.fused), "parts": ", ".join(map(_name, parts))}


def _name(path: str) -> str:
    return path.rpartition(".")[2]
