"""What a capture says of the experiments on its model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple


class Replacement(NamedTuple):
    """What came of giving a suspect the golden run's results."""

    suspect: str  # its module
    phase: str
    replaced: str  # that module, or the nearest around it that both runs have
    outcome: str
    impact: float  # the share of that outcome's error that went
    impact_last: float | None  # the same once all other suspects are replaced, if that was tried


@dataclass(frozen=True)
class Experiments:
    is_isolated: bool = False
    # The slots after which the run went on with the golden value, and the error of each.
    substituted: Mapping[int, float] = field(default_factory=dict)
    golden_run: str | None = None  # the id of the run that the rest was measured against
    replacements: Sequence[Replacement] = ()
    costs: Sequence[tuple[str, str, float]] = ()  # a quantized layer, an outcome and its error
