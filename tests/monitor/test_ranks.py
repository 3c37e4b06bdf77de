"""Real DDP and FSDP2 runs on two gloo ranks."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from probeboard.core.history import Quantity
from probeboard.readers import find_dump
from tests.monitor.runs import Decoder, first_suspect, site
from tests.support.cli import result_of
from tests.support.corpus import ROOT


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    command = [sys.executable, "-m", "tests.monitor.ranks", folder]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, check=True)
    return folder


@pytest.mark.parametrize("case", ["ddp", "fsdp"])
def test_sound_ranks_raise_nothing(runs, case):
    result = result_of("health", runs / case)
    assert (result["verdict"], result["ranks"], result["warnings"]) == ("clean", 2, [])


@pytest.mark.parametrize(
    ("case", "expected", "kind"),
    [
        ("ddp-nan", (9, 1, "module.blocks.1.up"), "nonfinite"),
        ("fsdp-nan", (9, 1, "blocks.1.up"), "nonfinite"),
        ("ddp-drift", (9, 1, "module.blocks.0.down"), "communication"),
        ("ddp-odd", (0, 1, "module.blocks.1.up"), "computation"),
    ],
)
def test_a_fault_on_one_rank(runs, case, expected, kind):
    suspect = first_suspect("health", runs / case)
    assert (site(suspect), suspect["kind"]) == (expected, kind)


def test_gradients_before_and_after_reduction(runs):
    def norms(case, quantity, name):
        histories = [log.read() for log in find_dump(runs / case).logs]
        return [history.curves(quantity, names=[name]).values[0, 0] for history in histories]

    name = "blocks.0.up.weight"
    local = norms("ddp", Quantity.LOCAL_GRADIENT, f"module.{name}")
    first, second = norms("ddp", Quantity.GRADIENT, f"module.{name}")
    assert first == second
    assert local[0] != local[1]
    assert norms("fsdp", Quantity.LOCAL_GRADIENT, name) == pytest.approx(local, rel=1e-4)
    assert np.hypot(*norms("fsdp", Quantity.GRADIENT, name)) == pytest.approx(first, rel=1e-4)


def test_a_missing_rank_is_no_pass(runs, tmp_path):
    shutil.copytree(runs / "ddp", tmp_path / "part", ignore=shutil.ignore_patterns("rank1.*"))
    result = result_of("health", tmp_path / "part")
    assert result["verdict"] == "inconclusive"
    assert "such as rank 1" in result["warnings"][0]


def test_the_shards_of_a_distributed_checkpoint_are_joined(runs, tmp_path):
    weights = Decoder().state_dict()
    torch.save(weights, tmp_path / "whole.pt")
    result = result_of("compare", runs / "checkpoint", tmp_path / "whole.pt")
    assert (result["verdict"], result["counts"]["matched"]) == ("identical", len(weights))
