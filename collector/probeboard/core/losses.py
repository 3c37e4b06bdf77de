"""Tells a loss by its name. A non-finite value there is always harmful."""

from __future__ import annotations

from functools import cache

from probeboard.core.operators import canonical_name

_LOSSES = ("loss", "cross_entropy", "crossentropy", "kl_div")


@cache
def is_loss(operator: str) -> bool:
    return any(word in canonical_name(operator) for word in _LOSSES)
