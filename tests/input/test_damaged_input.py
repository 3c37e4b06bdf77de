"""Damaged input is read or refused, and never crashes a reader or an analysis."""

from random import Random

import pytest

from tests.support.fuzzing import TARGETS

CASES = 80


@pytest.mark.parametrize("name", TARGETS)
def test_seeded_damage(name, tmp_path):
    target = TARGETS[name](tmp_path)
    target.read(target.seed)
    for seed in range(CASES):
        random = Random(seed)
        target.feed(target.mutate(target.mutate(target.seed, random), random))
