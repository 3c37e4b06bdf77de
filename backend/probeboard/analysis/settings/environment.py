"""Compares what two runs recorded of their versions, device, switches, seeds and config."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from probeboard.core.masking import mask_environment
from probeboard.trace import Dump

_OF_ANY_FRAMEWORK = ("config.", "env.", "seed.seed_all", "version.")
# What is known to move numerics, from what changes the problem to what changes the last bits.
_NUMERICAL = tuple(
    map(
        re.compile,
        (
            r"(weight|batch)\.",
            r"optimizer\.",
            r"config\.(.*[._])?(lr|learning_rate|eps|epsilon|decay|betas?\d?|momentum|dropout|clip"
            r"|warmup|batch|accumulation|dtype|precision|b?fp?16|tf32|amp|seed|theta)([._]|$)",
            r"seed\.",
            r"precision\.|env\..*(TF32|FPMATH|INF_NAN|OVERFLOW|_ATTN)",
            r"device\.|distributed\.",
            r"determinism\.|env\..*(DETERMINISTIC|CUBLAS|CBWR|_ALGO|_PROTO|_K_|_ISA|CAPABILITY)",
            r"version\.(?!python|numpy)",
            r"system\.|env\..*NUM_THREADS",
        ),
    )
)


@dataclass(frozen=True)
class Setting:
    name: str  # dotted, by group: `version.torch`, `optimizer.lr`, `config.model.depth`
    target: str | None  # None where the run did not have it
    golden: str | None
    moves_numerics: bool
    error: float | None = None  # of a tensor, relative, where it could be measured

    def __post_init__(self) -> None:
        given = self.name
        for side in ("target", "golden"):  # a stored result may be unmasked
            if (text := getattr(self, side)) is not None:
                [(name, masked)] = mask_environment({given: text}).items()
                vars(self).update({"name": name, side: masked})

    @classmethod
    def of(
        cls, name: str, target: str | None, golden: str | None, error: float | None = None
    ) -> "Setting":
        return cls(name, target, golden, _precedence(name) < len(_NUMERICAL), error)


def differing_settings(target: Dump, golden: Dump) -> list[Setting]:
    """Nothing is said if either writer recorded nothing, as msprobe does not."""
    ours, theirs = target.environment, golden.environment
    if not ours or not theirs:
        return []
    names = {*ours, *theirs}
    if target.framework != golden.framework:  # each has switches that the other does not know
        names = {n for n in names if n.startswith(_OF_ANY_FRAMEWORK) or (n in ours and n in theirs)}
    return ranked(
        Setting.of(name, ours.get(name), theirs.get(name))
        for name in sorted(names)
        if ours.get(name) != theirs.get(name)
    )


def ranked(settings: Iterable[Setting]) -> list[Setting]:
    return sorted(settings, key=lambda setting: _precedence(setting.name))


def _precedence(name: str) -> int:
    matches = (place for place, pattern in enumerate(_NUMERICAL) if pattern.match(name))
    return next(matches, len(_NUMERICAL))
