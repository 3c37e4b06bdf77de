"""The collector under the oldest torch and Python that it supports."""

import os
import subprocess
import sys

import pytest

import probeboard
from tests.stacks.ranks import ROOT
from tests.stacks.results import assert_agrees, first_suspect
from tests.support.programs import find_program


def train(python, folder):
    done = subprocess.run(
        [python, ROOT / "tests/stacks/old_torch_runs.py", folder],
        env={**os.environ, "PYTHONPATH": str(ROOT / "collector")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return folder


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """`make stacks` installs it where it finds micromamba."""
    python = os.environ.get("PROBEBOARD_OLD_PYTHON")
    if not python:
        pytest.skip("PROBEBOARD_OLD_PYTHON names no Python with an old torch")
    return train(find_program(python), tmp_path_factory.mktemp("old"))


def test_it_compares_with_the_newest(runs, tmp_path):
    assert_agrees(runs / "plain", train(sys.executable, tmp_path) / "plain")


@pytest.mark.parametrize("name", ["reentrant", "checkpointed"])
def test_the_forward_pass_within_a_checkpoint_is_recorded(runs, name):
    result = assert_agrees(runs / name, runs / "plain")
    assert (result.counts.golden_only, result.warnings) == (0, [])
    suspect = first_suspect(runs / f"{name}_silu", runs / name)
    assert (suspect.module, suspect.phase) == ("blocks.1.act", "forward")


def test_what_fused_attention_leaves_uninitialised_is_no_evidence(runs):
    assert probeboard.check_operators(runs / "operators").verdict == "clean"
    assert probeboard.compare(runs / "kernels", runs / "kernels_again").verdict == "identical"


def test_monitoring(runs):
    assert probeboard.check_health(runs / "monitored").verdict == "clean"
