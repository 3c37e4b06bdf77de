"""`seed_all` with msprobe's arguments."""

from __future__ import annotations

from probeboard.collector import seeds


def seed_all(seed: int = 1234, mode: bool = False, rm_dropout: bool = False) -> None:
    """`mode` asks for deterministic kernels, and `rm_dropout` turns dropout off."""
    seeds.seed_all(seed, deterministic=mode, dropout=not rm_dropout)
